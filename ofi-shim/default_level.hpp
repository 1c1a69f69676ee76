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

inline bool runs_open_mpi() noexcept {
    void* library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
    if (library != nullptr) dlclose(library);
    return library != nullptr;
}

/// Two MPIs get the level that libfabric's tcp gives them.
/// - Intel MPI 2021.17 loses an MPI_Get, and hangs in MPI_Win_free, if the reply arrives before the send
///   of the request has completed. At Braid's usual level a reply can overtake the ack.
/// - Open MPI's tagged endpoint needs only its buffer back, and would wait a round trip in each MPI_Send.
inline std::uint64_t with_default_level(std::uint64_t flags, std::uint64_t caps) noexcept {
    constexpr std::uint64_t levels = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
    if ((flags & levels) != 0) return flags;
    const bool is_only_tagged = (caps & (FI_TAGGED | FI_RMA | FI_ATOMIC)) == FI_TAGGED;
    return runs_intel_mpi() || (is_only_tagged && runs_open_mpi()) ? flags | FI_INJECT_COMPLETE : flags;
}

}  // namespace braid::ofi
