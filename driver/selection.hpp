// From BRAID_DEVICES to the devices of an endpoint.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "driver/driver.hpp"
#include "driver/placement.hpp"

namespace braid::driver {

class Routing;

/// Whether the devices of this kind are RDMA NICs, of which Braid chooses several as rails.
bool is_rdma_kind(std::string_view kind);

/// Every device of these drivers, the chosen ones first. Throws Error, naming the valid choices, if
/// `devices` is malformed or names a device that is missing or unusable.
std::vector<Device> survey(Drivers drivers, std::string_view devices,
                           const Placement& placement = this_process());

/// A network device that an endpoint is to use.
struct LinkChoice {
    std::string key{};  ///< Endpoints whose choices have equal keys can share one link.
    /// If Braid chose a NIC that does not open, this tries the spare NICs. Throws Error.
    std::function<std::unique_ptr<Link>(const LinkRequest&)> open{};
    bool is_optional = false;  ///< Braid chose it, and the endpoint can do without it.
    std::string group{};       ///< Its kind, if BRAID_DEVICES asks for that; otherwise empty.
    bool can_share_port = false;
};

struct Selection {
    /// The first one's locator becomes Address::home. It is the link that serves `listen` (a udp link is
    /// added if need be), else the best. With no link, Address::home is shm's.
    std::vector<LinkChoice> links{};
    /// As Driver::open_local(). Empty if shm is not chosen.
    std::function<std::unique_ptr<LocalTransport>(std::uint64_t id)> open_local{};
    /// Null if the kernel's routes say nothing of these links, as with dpdk.
    std::shared_ptr<const Routing> routing{};
};

/// Chooses an endpoint's devices, and opens nothing. Throws Error.
Selection select_devices(Drivers drivers, std::string_view devices, const std::optional<Locator>& listen,
                         const Placement& placement = this_process());

/// A LinkChoice::key. A link has one IP address, so endpoints that ask for different ones cannot share it.
std::string sharing_key(const std::string& device, const DeviceSpec& spec,
                        const std::optional<Locator>& listen);

}  // namespace braid::driver
