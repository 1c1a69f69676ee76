// Device memory through libfabric, on the GPU stand-in.
#pragma once

#include "tests/gpu/stand_in.hpp"
#include "tests/ofi/options.hpp"

namespace braid::test {

// These are as in libfabric 2.6's headers.
inline constexpr std::uint64_t mr_dmabuf = 1ULL << 40;
struct MrDmaBuf {
    int fd;
    std::uint64_t offset;
    std::size_t len;
    void* base_addr;
};

inline constexpr std::uint64_t local_access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
inline constexpr std::uint64_t any_access = local_access | FI_REMOTE_READ | FI_REMOTE_WRITE;

inline Plan with_hmem(const std::function<void(fid_ep*)>& before_enable = {}) {
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_HMEM,
            .adjust_hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_HMEM | FI_MR_ALLOCATED; },
            .before_enable = before_enable};
}

struct Registration {
    fi_hmem_iface iface = FI_HMEM_CUDA;
    int device = 0;
    std::uint64_t access = local_access;
    std::uint64_t key = 1;
    std::uint64_t flags = 0;
    /// It takes the place of the memory.
    const MrDmaBuf* dmabuf = nullptr;
};

/// What fi_mr_regattr returns. The station closes the region.
inline int register_memory(Station& station, std::span<std::byte> memory, const Registration& how = {}) {
    const iovec whole{memory.data(), memory.size()};
    fi_mr_attr attributes{
        .mr_iov = how.dmabuf != nullptr ? reinterpret_cast<const iovec*>(how.dmabuf) : &whole,
        .iov_count = 1,
        .access = how.access,
        .requested_key = how.key,
        .iface = how.iface};
    attributes.device.cuda = how.device;
    fid_mr* region = nullptr;
    const std::uint64_t flags = how.flags | (how.dmabuf != nullptr ? mr_dmabuf : 0);
    const int result = fi_mr_regattr(station.domain, &attributes, flags, &region);
    if (result == 0) station.adopt(&region->fid);
    return result;
}

}  // namespace braid::test
