// The meanings are those of fi_endpoint(3) and fi_efa(7) in libfabric 2.6.
#include "ofi-shim/provider_options.hpp"

#include <cstring>
#include <utility>

#include <braid/device.hpp>
#include <braid/log.hpp>

#include "ofi-shim/device_list.hpp"
#include "ofi-shim/domain.hpp"
#include "ofi-shim/errors.hpp"
#include "ofi-shim/option_value.hpp"
#include "ofi-shim/provider_traits.hpp"

namespace braid::ofi {
namespace {

/// The value of FI_OPT_EFA_RNR_RETRY that means no limit.
constexpr std::size_t endless_retries = 7;

bool take_flag(const void* value, std::size_t length) {
    static_assert(sizeof(bool) == sizeof(unsigned char));
    return read_option<unsigned char>(value, length) != 0;
}

/// Programs probe these options and go on without them, so a refusal is no warning.
int accept_if(bool is_met, const char* otherwise) {
    if (is_met) return 0;
    log(LogLevel::info, std::string("fi_setopt declined: ") + otherwise);
    return -FI_EOPNOTSUPP;
}

bool pins_regions(const fi_info& info) {
    const int mode = info.domain_attr != nullptr ? info.domain_attr->mr_mode : 0;
    return mode == abi::mr_basic || (mode & FI_MR_ALLOCATED) != 0;
}

/// A list may always have both host and device buffers. But aws-ofi-nccl then sends eager messages, which it
/// gets wrong under manual progress.
bool has_efa_feature(const char* name) noexcept try {
    return name != nullptr && std::strcmp(name, "mixed_hmem_iov") == 0 &&
           Settings::from_environment().progress == Progress::automatic;
} catch (...) {
    report_exception();
    return false;
}

}  // namespace

ProviderOptions::ProviderOptions(Domain& domain, const fi_info& info)
    : devices_(domain.settings.devices),
      is_efa_(same_name(domain.fabric->provider, "efa")),
      is_efa_direct_(info.fabric_attr != nullptr && info.fabric_attr->name != nullptr &&
                     same_name(info.fabric_attr->name, efa_direct)),
      has_one_sided_regions_(pins_regions(info)),
      has_datagrams_(info.ep_attr->type == FI_EP_DGRAM),
      gpu_(std::make_shared<GpuOptions>((info.caps & FI_HMEM) != 0 ? &domain.gpu : nullptr)) {}

ProviderOptions::Rdma ProviderOptions::device_rdma() const {
    Rdma all{.reads = true, .writes = true, .reaches_gpus = true};
    bool has_nic = false;
    for (const Device& device : list_devices({.devices = devices_})) {
        if (!device.chosen || !mentions("efa,verbs", kind_of(device))) continue;
        const auto says = [&](const char* words) { return device.detail.find(words) != std::string::npos; };
        const bool has_both = says("RDMA read and write") || says("RDMA on up to");
        all.reads &= has_both || says(", RDMA read");
        all.writes &= has_both || says(", RDMA write");
        all.reaches_gpus &= device.reaches_gpus;
        has_nic = true;
    }
    return has_nic ? all : Rdma();
}

int ProviderOptions::get(int name, void* value, std::size_t* length) const {
    if (name == FI_OPT_FI_HMEM_P2P) return write_option(gpu_->values().peer_to_peer, value, length);
    // Whether fi_av_insert takes FI_FIREWALL_ADDR.
    if (name == abi::firewall_addr) return write_option(false, value, length);
    return is_efa_ ? get_efa(name, value, length) : -FI_ENOPROTOOPT;
}

int ProviderOptions::get_efa(int name, void* value, std::size_t* length) const {
    switch (name) {
    case abi::efa_rnr_retry: return write_option(endless_retries, value, length);
    // Without one-sided regions, the target's software takes part in every access.
    case abi::efa_emulated_read:
        return write_option(!has_one_sided_regions_ || !device_rdma().reads, value, length);
    case abi::efa_emulated_write:
        return write_option(!has_one_sided_regions_ || !device_rdma().writes, value, length);
    case abi::efa_emulated_atomics: return write_option(true, value, length);
    default: return -FI_ENOPROTOOPT;
    }
}

int ProviderOptions::set(int name, const void* value, std::size_t length, bool is_enabled) {
    switch (name) {
    case FI_OPT_FI_HMEM_P2P: {
        const int mode = read_option<int>(value, length);
        require(mode >= FI_HMEM_P2P_ENABLED && mode <= FI_HMEM_P2P_DISABLED, FI_EINVAL,
                "FI_OPT_FI_HMEM_P2P takes one of the FI_HMEM_P2P_ values");
        return set_gpu({gpu_->values().permits_cuda_calls, mode});
    }
    case abi::cuda_api_permitted: {
        const bool is_permitted = take_flag(value, length);
        require(!has_device_memory() || is_cuda_loaded() || !list_gpus().empty(), FI_EINVAL,
                "FI_OPT_CUDA_API_PERMITTED needs an NVIDIA GPU, and this host has none");
        return set_gpu({is_permitted, gpu_->values().peer_to_peer});
    }
    case abi::shared_memory_permitted:
        require(!is_enabled, FI_EOPBADSTATE, "set FI_OPT_SHARED_MEMORY_PERMITTED before fi_enable");
        permits_shared_memory_ = take_flag(value, length);
        return 0;
    default: return is_efa_ ? set_efa(name, value, length) : -FI_ENOPROTOOPT;
    }
}

int ProviderOptions::set_gpu(const GpuOptions::Values& wanted) {
    if (wanted.needs_nic() && has_datagrams_)
        return accept_if(false, "only CUDA can copy a datagram from GPU memory");
    // Programs take success to mean that GPUDirect RDMA works.
    if (wanted.needs_nic() && has_device_memory() && !device_rdma().reaches_gpus) {
        return accept_if(
            false, "the domain's devices cannot reach GPU memory, so Braid has to stage it by CUDA calls");
    }
    const char* obstacle = gpu_->set(wanted);
    return accept_if(obstacle == nullptr, obstacle);
}

int ProviderOptions::set_efa(int name, const void* value, std::size_t length) const {
    switch (name) {
    case abi::efa_rnr_retry:
        return accept_if(read_option<std::size_t>(value, length) == endless_retries,
                         "Braid never gives up on a receiver that is not ready: FI_OPT_EFA_RNR_RETRY is 7");
    case abi::efa_use_device_rdma: {
        const Rdma rdma = device_rdma();
        if (take_flag(value, length)) return accept_if(rdma.reads, "the domain's devices have no RDMA read");
        return accept_if(!rdma.reads && !rdma.writes,
                         "RDMA is a setting of the whole domain: BRAID_DEVICES=shm,efa+rdma=off");
    }
    case abi::efa_sendrecv_in_order_aligned_128_bytes:
    case abi::efa_write_in_order_aligned_128_bytes:
        return accept_if(!take_flag(value, length), "Braid places the bytes of a transfer in any order");
    case abi::efa_homogeneous_peers:
        // The program promises that all peers are alike. Braid does not need that.
        take_flag(value, length);
        return 0;
    case abi::efa_use_unsolicited_write_recv:
        // Only on efa-direct would the program see false: each write with data would take one of its
        // receives.
        return accept_if(take_flag(value, length) || !is_efa_direct_, "a write with data takes no receive");
    default: return -FI_ENOPROTOOPT;
    }
}

int open_fabric_ops(std::string_view provider, const char* name, void** ops) {
    require(name != nullptr && ops != nullptr, FI_EINVAL, "a null argument to fi_open_ops");
    if (!same_name(provider, "efa") || std::strcmp(name, abi::efa_feature_ops) != 0) return -FI_ENOSYS;
    static abi::EfaFeatureOps features{.query = has_efa_feature};
    *ops = &features;
    return 0;
}

}  // namespace braid::ofi
