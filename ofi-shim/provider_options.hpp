// The options that programs probe on other providers: for GPU memory, shared memory, and efa's own.
#pragma once

#include <rdma/fi_endpoint.h>

#include <string>
#include <string_view>

#include "ofi-shim/abi.hpp"

namespace braid::ofi {

/// An endpoint's options of level FI_OPT_ENDPOINT. A value is accepted only if Braid does what it says.
class ProviderOptions {
public:
    /// `devices` is the domain's Settings::devices.
    ProviderOptions(std::string_view provider, std::string devices, const fi_info& info);

    /// These return what fi_getopt and fi_setopt do, -FI_ENOPROTOOPT for an unknown name. They throw
    /// Refusal for a wrong argument.
    int get(int name, void* value, std::size_t* length) const;
    int set(int name, const void* value, std::size_t length, bool is_enabled);

    /// FI_OPT_SHARED_MEMORY_PERMITTED.
    bool permits_shared_memory() const noexcept { return permits_shared_memory_; }

private:
    struct Rdma {
        bool reads = false;
        bool writes = false;
    };

    /// What all of the domain's network devices can do.
    Rdma device_rdma() const;
    int get_efa(int name, void* value, std::size_t* length) const;
    int set_efa(int name, const void* value, std::size_t length) const;

    std::string devices_;
    bool is_efa_;
    bool is_efa_direct_;
    bool has_one_sided_regions_;
    bool permits_shared_memory_ = true;
    int peer_to_peer_ = FI_HMEM_P2P_ENABLED;
};

/// fi_open_ops on a fabric.
int open_fabric_ops(std::string_view provider, const char* name, void** ops);

}  // namespace braid::ofi
