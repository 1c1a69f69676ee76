// The completion level of an endpoint whose program names none. libfabric leaves that to the provider.
#pragma once

#include <dlfcn.h>
#include <rdma/fabric.h>

#include <cstdint>

namespace braid::ofi {

/// MPICH's library has the same name, but not this function.
inline bool runs_intel_mpi() noexcept {
    void* library = dlopen("libmpi.so.12", RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return false;
    const bool is_intels = dlsym(library, "I_MPI_Check_image_status") != nullptr;
    dlclose(library);
    return is_intels;
}

/// Intel MPI 2021.17 loses an MPI_Get, and hangs in MPI_Win_free, if the reply arrives before the send of the
/// request has completed. At Braid's usual level a reply can overtake the ack. So Intel MPI gets the level
/// that libfabric's tcp gives it.
inline std::uint64_t with_default_level(std::uint64_t flags) noexcept {
    constexpr std::uint64_t levels = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
    return (flags & levels) == 0 && runs_intel_mpi() ? flags | FI_INJECT_COMPLETE : flags;
}

}  // namespace braid::ofi
