#pragma once

#include <sys/stat.h>
#include <sys/utsname.h>

#include <cstdio>
#include <utility>

namespace braid::driver {

inline bool kernel_is_at_least(int major, int minor) {
    utsname system{};
    uname(&system);
    std::pair version(0, 0);
    return std::sscanf(system.release, "%d.%d", &version.first, &version.second) == 2 &&
           version >= std::pair(major, minor);
}

/// Identifies the calling thread's network namespace, which other threads need not share. Zero if unknown.
inline ino_t network_namespace() {
    struct stat status{};
    return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

}  // namespace braid::driver
