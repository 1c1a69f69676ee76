// The options that programs probe on other providers: for GPU memory, shared memory, and efa's own.
#pragma once

#include <rdma/fi_endpoint.h>

#include <memory>
#include <string>
#include <string_view>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/gpu_options.hpp"

namespace braid::ofi {

class Domain;

/// An endpoint's options of level FI_OPT_ENDPOINT. A value is accepted only if Braid does what it says.
class ProviderOptions {
public:
    ProviderOptions(Domain& domain, const fi_info& info);

    /// These return what fi_getopt and fi_setopt do, -FI_ENOPROTOOPT for an unknown name. They throw
    /// Refusal for a wrong argument.
    int get(int name, void* value, std::size_t* length) const;
    int set(int name, const void* value, std::size_t length, bool is_enabled);

    /// FI_OPT_SHARED_MEMORY_PERMITTED. Where only a NIC may reach GPU memory, shm would add copies.
    bool permits_shared_memory() const noexcept {
        return permits_shared_memory_ && !gpu_->values().needs_nic();
    }
    /// FI_HMEM.
    bool has_device_memory() const noexcept { return gpu_->has_device_memory(); }

private:
    struct Rdma {
        bool reads = false;
        bool writes = false;
        bool reaches_gpus = false;
    };

    /// What all of the domain's network devices can do.
    Rdma device_rdma() const;
    int set_gpu(const GpuOptions::Values& wanted);
    int get_efa(int name, void* value, std::size_t* length) const;
    int set_efa(int name, const void* value, std::size_t length) const;

    std::string devices_;
    bool is_efa_;
    bool is_efa_direct_;
    bool has_one_sided_regions_;
    bool has_datagrams_;
    bool permits_shared_memory_ = true;
    /// Shared with the endpoint's aliases.
    std::shared_ptr<GpuOptions> gpu_;
};

/// fi_open_ops on a fabric.
int open_fabric_ops(std::string_view provider, const char* name, void** ops);

}  // namespace braid::ofi
