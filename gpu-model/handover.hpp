// How one process gets the memfd behind another's allocation.
#pragma once

#include "gpu-model/system.hpp"

namespace gpu_model {

/// What an IPC handle holds.
struct Export {
    /// Names the exporting process and its socket.
    std::uint64_t owner;
    /// Names the allocation. It is random, so only a holder of the handle can ask for the memory.
    std::uint64_t key;
    std::int32_t pid;
    std::int32_t fd;
    std::uint64_t file_system;
    std::uint64_t inode;
    /// Where the allocation is in the file.
    std::uint64_t offset;
    std::uint64_t size;
    /// Of the fields above, so that an invalid handle is refused before any process is contacted.
    std::uint64_t checksum;
};
static_assert(sizeof(Export) == sizeof(IpcHandle));

/// Answers requests on a thread of its own, with what `find` gives for a key. Returns the socket.
File serve_descriptors(std::uint64_t owner, std::function<File(std::uint64_t key)> find);

/// Tries /proc, which crosses network namespaces and works while the owner is stopped. Then tries the owner's
/// socket, which needs no right to inspect it. Empty if the memory is freed or out of reach.
File fetch_descriptor(const Export& exported);

}  // namespace gpu_model
