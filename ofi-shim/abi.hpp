// What libfabric added or renamed after 1.17. One binary serves every release, so it cannot rely on
// the headers that it happens to be built against.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstdint>

namespace braid::ofi::abi {

/// Capabilities from API 2.0. Earlier, these bits meant something else.
inline constexpr std::uint64_t tagged_directed_recv = 1ULL << 45;
inline constexpr std::uint64_t tagged_multi_recv = 1ULL << 46;

/// The getinfo flag with which a utility provider looks for a core provider to stack on.
inline constexpr std::uint64_t core_providers_only = 1ULL << 59;

inline constexpr std::uint64_t mr_dmabuf = 1ULL << 40;
inline constexpr std::uint64_t async_registration = 1ULL << 59;  // FI_REG_MR
inline constexpr int mr_basic = 1 << 0;
inline constexpr int mr_scalable = 1 << 1;
inline constexpr int progress_control_unified = 3;
inline constexpr std::uint32_t sockaddr_ip = 17;
inline constexpr std::size_t av_auth_key = SIZE_MAX;

/// Endpoint options. The eight sizes are consecutive.
enum Option : int {
    cuda_api_permitted = 10,
    shared_memory_permitted,
    max_msg_size,
    max_tagged_size,
    max_rma_size,
    max_atomic_size,
    inject_msg_size,
    inject_tagged_size,
    inject_rma_size,
    inject_atomic_size,
    firewall_addr,
};

/// The efa provider's endpoint options.
enum EfaOption : int {
    efa_rnr_retry = -(0xefa << 16),
    efa_emulated_read,
    efa_emulated_write,
    efa_emulated_atomics,
    efa_use_device_rdma,
    efa_sendrecv_in_order_aligned_128_bytes,
    efa_write_in_order_aligned_128_bytes,
    efa_homogeneous_peers,
    efa_use_unsolicited_write_recv,
};

/// FI_EFA_FEATURE_OPS, and the table that fi_open_ops gives for it.
inline constexpr const char* efa_feature_ops = "efa feature ops";
struct EfaFeatureOps {
    bool (*query)(const char* feature);
};

/// The fields that follow `tclass` in fi_domain_attr.
struct DomainTail {
    std::size_t max_ep_auth_key;       // from 1.20
    std::uint32_t max_group_id;        // from 2.0
    std::uint64_t max_cntr_value;      // from 2.5
    std::uint64_t max_err_cntr_value;  // from 2.5
};

inline DomainTail& tail_of(fi_domain_attr& attr) {
    constexpr std::size_t offset = offsetof(fi_domain_attr, tclass) + sizeof(std::uint64_t);
    return *reinterpret_cast<DomainTail*>(reinterpret_cast<std::byte*>(&attr) + offset);
}

/// fi_mr_dmabuf, from 1.20.
struct MrDmaBuf {
    int fd;
    std::uint64_t offset;
    std::size_t len;
    void* base_addr;
};

/// fi_mr_attr::dmabuf, which takes the place of mr_iov under FI_MR_DMABUF.
inline const MrDmaBuf& dmabuf_of(const fi_mr_attr& attr) {
    return *reinterpret_cast<const MrDmaBuf*>(attr.mr_iov);
}

/// fi_cq_err_entry::src_addr, which exists from API 1.20.
inline fi_addr_t& source_of(fi_cq_err_entry& entry) {
    constexpr std::size_t offset = offsetof(fi_cq_err_entry, err_data_size) + sizeof(std::size_t);
    return *reinterpret_cast<fi_addr_t*>(reinterpret_cast<std::byte*>(&entry) + offset);
}

}  // namespace braid::ofi::abi
