// Memory that has no name: it is handed over as a descriptor, and goes when its last user does.
#pragma once

#include <cstddef>
#include <memory>

#include "driver/fork.hpp"

namespace braid::driver::shm {

/// A zeroed memfd whose size can never change. Invalid on failure, with errno set.
PrivateDescriptor create_memory(const char* label, std::size_t size);

/// Null, with errno set, on failure; EPROTO if `fd` is not what create_memory() makes. Memory that could
/// shrink would let a peer kill this process with SIGBUS. A forked child does not inherit the mapping.
std::shared_ptr<void> map_memory(int fd, std::size_t size);

template <class T>
std::shared_ptr<T> map_as(int fd) {
    return std::static_pointer_cast<T>(map_memory(fd, sizeof(T)));
}

}  // namespace braid::driver::shm
