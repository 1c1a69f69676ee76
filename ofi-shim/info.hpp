// fi_getinfo: what the provider offers, and whether that meets a caller's hints.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string_view>

namespace braid::ofi {

struct FreeInfo {
    void operator()(fi_info* info) const noexcept { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

struct Request {
    std::uint32_t version = 0;
    const char* node = nullptr;
    const char* service = nullptr;
    std::uint64_t flags = 0;
    const fi_info* hints = nullptr;
    /// The name under which Braid is asked, and whether ";ofi_rxm" follows it.
    std::string_view provider{};
    bool layered = false;
};

/// The one description that answers a request. Throws Refusal, naming the hint that cannot be met.
Info make_info(const Request& request);

/// The most that an error entry holds in err_data.
inline constexpr std::size_t max_error_data = 512;
/// Completion levels beyond delivery.
inline constexpr std::uint64_t unsupported_levels = FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;

}  // namespace braid::ofi
