#include "efa-model/dmabuf.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cinttypes>
#include <cstdio>
#include <fstream>

#include "efa-model/system.hpp"

namespace efa_model {

Extent extent_of_dmabuf(int fd) {
    struct stat status{};
    require(fd >= 0 && fstat(fd, &status) == 0, EBADF);
    const bool is_memory = fcntl(fd, F_GET_SEALS) >= 0;
    require(is_memory, EINVAL);

    // F_OFD_GETLK shows only the locks of others.
    std::ifstream details("/proc/self/fdinfo/" + std::to_string(fd));
    for (std::string line; std::getline(details, line);) {
        std::uint64_t first = 0;
        std::uint64_t last = 0;
        const char* format = "lock: %*s OFDLCK ADVISORY READ %*s %*s %" SCNu64 " %" SCNu64;
        if (std::sscanf(line.c_str(), format, &first, &last) == 2) return {first, last + 1 - first};
    }
    return {0, static_cast<std::uint64_t>(status.st_size)};
}

}  // namespace efa_model
