// What the CUDA driver tells of a pointer.
#pragma once

#include <braid/types.hpp>

#include "driver/cuda/library.hpp"

namespace braid::driver::cuda {

/// Device or managed memory. For memory from the VMM calls, it is one mapping.
struct Allocation {
    Bytes range{};
    std::uint64_t id = 0;  ///< The buffer id. Addresses are reused, and ids are not.
    ContextHandle context = nullptr;
    int ordinal = 0;
    bool is_managed = false;
    bool has_ipc = false;
    bool syncs_memops = false;
};

/// Empty for host memory, pinned or not, and for an address that is not allocated.
std::optional<Allocation> find_allocation(const Library& cu, const std::byte* byte) noexcept;

/// Sets SYNC_MEMOPS, so that the program's synchronous copies have finished when they return. Otherwise a NIC
/// could overtake them. It may block the first time. The context must be current.
Result order_with_copies(const Allocation& allocation) noexcept;

}  // namespace braid::driver::cuda
