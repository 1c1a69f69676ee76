#include "driver/shm/shared.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace braid::driver::shm {

PrivateDescriptor create_memory(const char* label, std::size_t size) {
    // Above this limit ftruncate raises SIGXFSZ, which would end the program.
    rlimit file_size{};
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < size) {
        errno = EFBIG;
        return {};
    }
    PrivateDescriptor memory([&] { return memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
    if (!memory || ftruncate(memory.get(), size) != 0) return {};
    if (fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) return {};
    return memory;
}

std::shared_ptr<void> map_memory(int fd, std::size_t size) {
    const int seals = fcntl(fd, F_GET_SEALS);
    const bool is_sealed = seals >= 0 && (seals & F_SEAL_SHRINK) != 0;
    // Otherwise mmap would fail at every try, and the hello would hold up all later ones.
    const bool is_writable =
        (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) == 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
    struct stat status{};
    if (!is_sealed || !is_writable || fstat(fd, &status) != 0 ||
        static_cast<std::size_t>(status.st_size) != size) {
        errno = EPROTO;
        return nullptr;
    }
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED) return nullptr;
    madvise(start, size, MADV_DONTFORK);
    // A core dump would fault in every unused page.
    madvise(start, size, MADV_DONTDUMP);
    return {start, [size, birthplace = Birthplace()](void* mapping) {
                if (birthplace.is_here()) munmap(mapping, size);
            }};
}

}  // namespace braid::driver::shm
