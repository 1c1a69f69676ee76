// What each kind of device offers to discovery. drivers.cpp, at the top, lists the drivers of this build.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <braid/device.hpp>

#include "driver/link.hpp"
#include "driver/port_sharing.hpp"
#include "driver/transport.hpp"

namespace braid::driver {

/// One entry of BRAID_DEVICES: `kind[:name][+option=value]...`, such as "udp:eth0+mtu=1400".
struct DeviceSpec {
    std::string kind{};                            ///< In lower case.
    std::string name{};                            ///< As typed, less spaces around it. It may hold colons.
    std::map<std::string, std::string> options{};  ///< In lower case.
};

/// What the first endpoint to use a link asks of it.
struct LinkRequest {
    std::optional<Locator> listen{};       ///< For a link of Family::ip. Zeros mean any.
    std::optional<PortSharing> sharing{};  ///< Of that port. Only with LinkChoice::can_share_port.
};

class Driver {
public:
    virtual ~Driver() = default;

    /// The part of a device's name before the first colon.
    virtual std::string_view kind() const = 0;

    /// The options that a DeviceSpec may carry. Others are refused before describe() or open().
    virtual std::vector<std::string_view> option_names() const { return {}; }

    /// This host's devices, best first, unusable ones too. Cheap, and loads nothing heavy. The reason of a
    /// usable one may say why it is worse than the first.
    virtual std::vector<Device> discover() const = 0;

    /// If the name stands for something else, as a subnet does for an interface and an address: the name and
    /// the options that say so directly. Throws Error.
    virtual DeviceSpec resolve(DeviceSpec spec) const { return spec; }

    /// The device of that name, if there is one. By default it is looked up in discover(), ignoring case.
    /// Throws Error for an option value that is wrong.
    virtual std::optional<Device> describe(const DeviceSpec& spec) const;

    // A driver has one of these two. They throw Error, with the cause and the remedy.

    /// `spec.name` is spelled as describe() gave it.
    virtual std::unique_ptr<Link> open(const DeviceSpec& /*spec*/, const LinkRequest& /*request*/) const {
        return nullptr;
    }

    /// For the kind "shm". `id` is random within local_transport_mask, and never zero.
    virtual std::unique_ptr<LocalTransport> open_local(std::uint64_t /*id*/) const { return nullptr; }
};

using Drivers = std::span<const Driver* const>;

/// The drivers of this build.
Drivers all_drivers();

}  // namespace braid::driver
