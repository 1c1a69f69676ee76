#pragma once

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

}  // namespace braid::driver
