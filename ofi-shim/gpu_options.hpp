// Chooses the GpuPath. libfabric sets its options for each endpoint, but Braid has one path for a domain.
#pragma once

#include <rdma/fi_endpoint.h>

#include <atomic>
#include <mutex>

#include <braid/domain.hpp>

#include "ofi-shim/shards.hpp"

namespace braid::ofi {

/// Whether the program has loaded the CUDA driver. It loads nothing.
bool is_cuda_loaded() noexcept;

/// The GpuPath of a libfabric domain, which is that of its main braid::Domain and of all its shards.
class GpuPolicy {
public:
    GpuPolicy(const Settings& settings, braid::Domain& main, Shards& shards);

    /// For an fi_info with FI_HMEM. Throws Refusal if FI_HMEM_DISABLE_P2P is wrong.
    void enable();
    bool is_enabled() const noexcept { return is_enabled_; }

    /// Changes the path that one endpoint needs; `automatic` means any. Returns why it cannot, or else null.
    const char* replace_need(GpuPath before, GpuPath after);

private:
    void apply(GpuPath path);

    braid::Domain& main_;
    Shards& shards_;
    std::mutex mutex_;
    std::atomic<bool> is_enabled_ = false;
    /// What the environment says.
    GpuPath configured_;
    GpuPath current_;
    /// The endpoints that need `current_`.
    int needs_ = 0;
};

/// FI_OPT_CUDA_API_PERMITTED and FI_OPT_FI_HMEM_P2P of one endpoint. They constrain its domain until it
/// closes.
class GpuOptions {
public:
    struct Values {
        bool permits_cuda_calls = true;
        int peer_to_peer = FI_HMEM_P2P_ENABLED;

        bool needs_nic() const noexcept {
            return !permits_cuda_calls || peer_to_peer == FI_HMEM_P2P_REQUIRED;
        }
    };

    /// `policy` is null for an endpoint without FI_HMEM.
    explicit GpuOptions(GpuPolicy* policy) : policy_(policy) {}
    GpuOptions(const GpuOptions&) = delete;
    GpuOptions& operator=(const GpuOptions&) = delete;
    ~GpuOptions();

    bool has_device_memory() const noexcept { return policy_ != nullptr; }
    const Values& values() const noexcept { return values_; }
    /// Returns why they are declined, or else null.
    const char* set(const Values& wanted);

private:
    GpuPolicy* policy_;
    Values values_;
};

}  // namespace braid::ofi
