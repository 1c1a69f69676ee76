#include "driver/udp/driver.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "driver/ip/ranking.hpp"
#include "driver/options.hpp"
#include "driver/udp/link.hpp"
#include "driver/udp/socket.hpp"

namespace braid::driver::udp {
namespace {

std::optional<ip::Subnet> address_equal_to(const ip::Interface& interface, const ip::Host& host) {
    for (const ip::Subnet& own : interface.addresses) {
        if (own.host == host || (interface.loopback && own.contains(host)))
            return ip::Subnet{host, own.prefix};
    }
    return std::nullopt;
}

/// The address to listen on comes first, then the option `ip`, then the interface's best address.
std::optional<ip::Subnet> choose_address(const ip::Interface& interface, const DeviceSpec& spec,
                                         const ip::Host& listen) {
    if (!listen.is_any()) return address_equal_to(interface, listen);
    if (spec.options.contains("ip")) {
        const std::string& wanted = spec.options.at("ip");
        if (wanted == "4" || wanted == "6") return interface.address_of_version(wanted == "4" ? 4 : 6);
        const std::optional<ip::Host> host = ip::parse_host(wanted);
        const std::optional<ip::Subnet> own = host ? address_equal_to(interface, *host) : std::nullopt;
        if (!own) refuse_option(spec, "ip", "4, 6 or its address among " + ip::list_addresses());
        return own;
    }
    if (const auto own = interface.address_of_version(listen.version)) return own;
    return interface.addresses.empty() ? std::nullopt
                                       : std::optional<ip::Subnet>(interface.addresses.front());
}

std::string why_no_address(const ip::Interface& interface) {
    if (!interface.addresses.empty()) return "it has no such IP address; add one with `ip address add`";
    if (interface.stacking.master != 0) return "it is a port of a bridge or a bond; use that instead";
    if (interface.tentative.empty()) return "it has no IP address; add one with `ip address add`";
    const auto& [host, is_duplicate] = interface.tentative.front();
    return fmt::format("its address {} {}", to_string(host),
                       is_duplicate ? "is in use on another host; give it another"
                                    : "is still tentative; wait for duplicate address detection");
}

std::string describe_offloads(const Config& config) {
    const Offloads offloads = config.offload ? probe_offloads() : Offloads{};
    const std::uint32_t paths = std::max(spare_ports(config.ports, config.paths), 1U);
    return fmt::format("kernel sockets, {} source port{}, segmentation offload {}, receive offload {}", paths,
                       paths == 1 ? "" : "s", offloads.segmentation ? "on" : "off",
                       offloads.coalescing ? "on" : "off");
}

Config configure(const ip::Interface& interface, const DeviceSpec& spec, const Locator& listen) {
    Config config{
        .device = ip::device_of(interface),
        .interface_index = interface.index,
        .listen = listen,
        .paths =
            number_option(spec, "paths", 1, max_paths).value_or(interface.loopback ? 1 : ip::default_paths),
        .ports = port_range(spec),
        .offload = switch_option(spec, "offload").value_or(true),
        .checks_payload = switch_option(spec, "crc").value_or(false)};
    Device& device = config.device;
    device.name = "udp:" + interface.name;
    device.detail = describe_offloads(config);
    const auto unusable = [&](const std::string& reason) {
        if (std::exchange(device.usable, false)) device.reason = reason;
        return config;
    };

    const std::optional<ip::Subnet> address = choose_address(interface, spec, ip::host_of(listen));
    if (!address) return unusable(why_no_address(interface));
    config.address = *address;
    device.address = to_string(address->host);

    const std::uint32_t headers = ip::header_size(address->host.version);
    if (interface.mtu < min_mtu + headers) {
        return unusable(
            fmt::format("its MTU is {}; raise it to {} or more", interface.mtu, min_mtu + headers));
    }
    const auto mtu = number_option(spec, "mtu", min_mtu + headers, interface.mtu).value_or(interface.mtu);
    device.mtu = std::min(mtu - headers, max_mtu);
    return config;
}

class UdpDriver final : public Driver {
public:
    std::string_view kind() const override { return "udp"; }

    std::vector<std::string_view> option_names() const override {
        return {"crc", "ip", "mtu", "offload", "paths", "ports"};
    }

    std::vector<Device> discover() const override {
        std::vector<Device> devices;
        std::optional<ip::Interface> best;
        for (const ip::Interface& interface : ip::interfaces()) {
            Device& device = devices.emplace_back(configure(interface, {}, {}).device);
            if (!device.usable) continue;
            if (best) {
                device.reason = ip::why_it_loses(interface, *best);
            } else {
                best = interface;
            }
        }
        return devices;
    }

    DeviceSpec resolve(DeviceSpec spec) const override {
        const std::optional<ip::Attachment> found = ip::attachment_named(spec.name);
        if (!found) return spec;
        imply_option(spec, "ip", to_string(found->address.host));
        spec.name = found->interface.name;
        return spec;
    }

    std::optional<Device> describe(const DeviceSpec& spec) const override {
        const std::optional<ip::Interface> interface = ip::interface_named(spec.name);
        if (!interface) return std::nullopt;
        return configure(*interface, spec, {}).device;
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& request) const override {
        const std::optional<ip::Interface> interface = ip::interface_named(spec.name);
        if (!interface) {
            throw Error(Status::device_error, fmt::format("the interface {} is gone", spec.name));
        }
        Config config = configure(*interface, spec, request.listen.value_or(Locator{}));
        ip::require_usable(config.device);
        config.sharing = request.sharing;
        return open_link(config);
    }
};

}  // namespace

const Driver& driver() {
    static const UdpDriver instance;
    return instance;
}

}  // namespace braid::driver::udp
