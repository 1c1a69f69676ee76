// fi_getinfo: what the provider offers, and whether that meets a caller's hints.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <braid/device.hpp>

namespace braid::ofi {

struct FreeInfo {
    void operator()(fi_info* info) const noexcept { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

/// Throws std::bad_alloc.
Info copy_of(const fi_info& info);

struct Request {
    std::uint32_t version = 0;
    const char* node = nullptr;
    const char* service = nullptr;
    std::uint64_t flags = 0;
    const fi_info* hints = nullptr;
    /// The name under which Braid is asked, and whether ";ofi_rxm" follows it.
    std::string_view provider{};
    bool layered = false;
    /// The request names no provider, so Braid answers under its own name as well as under `provider`.
    bool is_beside_own_name = false;
};

/// This host's devices, listed at first use. Listing opens every NIC, so the answers to one request share it.
class HostDevices {
public:
    const std::vector<Device>& get();

private:
    std::optional<std::vector<Device>> devices_;
};

/// MPI and OpenSHMEM are known by a launcher's variables, and by what they ask for.
bool is_parallel_runtime(const fi_info& hints);

/// The entries that answer a request, best first. Throws Refusal, naming the hint that cannot be met.
std::vector<Info> make_entries(const Request& request, HostDevices& devices);

/// The most that an error entry holds in err_data.
inline constexpr std::size_t max_error_data = 512;
/// Completion levels beyond delivery.
inline constexpr std::uint64_t unsupported_levels = FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;

}  // namespace braid::ofi
