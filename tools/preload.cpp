#include "tools/preload.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <stdexcept>

#include <braid/types.hpp>

namespace braid::tools {
namespace {

std::string directory_of(const std::string& path) {
    return path.substr(0, path.rfind('/'));
}

std::string directory_of_libbraid() {
    Dl_info library{};
    char path[PATH_MAX];
    if (!dladdr(version(), &library) || !realpath(library.dli_fname, path)) {
        throw std::runtime_error("cannot tell where libbraid.so was loaded from");
    }
    return directory_of(path);
}

void append_to(const char* variable, const std::string& item) {
    const char* before = std::getenv(variable);
    const std::string value = before && *before ? fmt::format("{}:{}", before, item) : item;
    setenv(variable, value.c_str(), 1);
}

}  // namespace

std::string find_library(const std::string& file, const std::string& folder, const std::string& feature) {
    const std::string directory = directory_of_libbraid();
    for (const std::string& place : {directory, fmt::format("{}/{}", directory, folder)}) {
        std::string path = fmt::format("{}/{}", place, file);
        if (access(path.c_str(), R_OK) == 0) return path;
    }
    throw std::runtime_error(
        fmt::format("{} is not in {}; build Braid with -D{}=enabled", file, directory, feature));
}

void add_to_preload(const std::string& library) {
    if (library.find(':') != std::string::npos) {
        throw std::runtime_error(fmt::format("cannot preload {}: move it to a path with no colon", library));
    }
    if (library.find(' ') == std::string::npos) return append_to("LD_PRELOAD", library);
    // The loader splits LD_PRELOAD at spaces too, but not its search path.
    append_to("LD_LIBRARY_PATH", directory_of(library));
    append_to("LD_PRELOAD", library.substr(library.rfind('/') + 1));
}

}  // namespace braid::tools
