#include "driver/dpdk/driver.hpp"

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "driver/dpdk/ethernet_port.hpp"
#include "driver/dpdk/link.hpp"
#include "driver/dpdk/pci.hpp"
#include "driver/options.hpp"
#include "driver/text.hpp"

namespace braid::driver::dpdk {
namespace {

constexpr std::uint32_t least_mtu = min_mtu + ip::header_size(4);
constexpr std::uint32_t ethernet_mtu = 1500;
constexpr std::uint32_t jumbo_mtu = 9216;
/// An XDP frame, its headroom and its mbuf share one page.
constexpr std::uint32_t xdp_mtu = 3500;
/// Autonegotiation takes several seconds on fast links.
constexpr std::uint32_t default_link_wait_seconds = 10;
constexpr std::uint32_t max_link_wait_seconds = 600;
constexpr std::string_view driver_argument_prefix = "pmd.";

/// A port, as a device's name points to it.
struct Target {
    Kind kind = Kind::pci;
    std::string name{};
    std::optional<ip::Interface> interface{};  ///< The kernel's view of the same port.
};

struct Config {
    Device device{};
    PortConfig port{};
    LinkOptions link{};
};

constexpr std::string_view prefix_of(Kind kind) {
    constexpr std::array<std::string_view, 4> prefixes = {"", "af_packet:", "af_xdp:", "memif:"};
    return prefixes[static_cast<std::size_t>(kind)];
}

Target pci_target(const std::string& address, const std::vector<ip::Interface>& interfaces) {
    const auto interface = std::ranges::find(interfaces, address, &ip::Interface::pci_address);
    return {Kind::pci, address, interface == interfaces.end() ? std::nullopt : std::optional(*interface)};
}

/// Up to and with the first colon, in lower case; and what follows.
std::pair<std::string, std::string> split_name(std::string_view name) {
    const std::size_t colon = name.find(':');
    const std::string_view rest = colon == std::string_view::npos ? "" : trim(name.substr(colon + 1));
    return {fold(name.substr(0, colon)) + ':', std::string(rest)};
}

std::optional<Target> find_target(std::string_view name) {
    const auto [prefix, rest] = split_name(name);
    if (prefix == prefix_of(Kind::memif) && !rest.empty()) return Target{Kind::memif, rest};
    for (const Kind kind : {Kind::af_packet, Kind::af_xdp}) {
        if (prefix != prefix_of(kind)) continue;
        const std::optional<ip::Interface> interface = ip::interface_named(rest);
        return interface ? std::optional(Target{kind, interface->name, interface}) : std::nullopt;
    }
    const std::optional<std::string> address = find_pci_ethernet(name);
    return address ? std::optional(pci_target(*address, ip::interfaces())) : std::nullopt;
}

bool has_capability(unsigned capability) {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    syscall(SYS_capget, &header, sets.data());
    return (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) != 0;
}

/// Why the port cannot be opened, its address aside; empty if it can.
std::string obstacle(const Target& target) {
    if (target.kind == Kind::pci) return pci_obstacle(target.name, target.interface.has_value());
    if (target.kind == Kind::memif) return "";

    const ip::Interface& interface = *target.interface;
    if (!interface.mac) return "it is not an Ethernet interface; use udp:" + interface.name;
    if (!interface.carrier) return ip::device_of(interface).reason;
    if (target.kind == Kind::af_packet) {
        if (has_capability(CAP_NET_RAW)) return "";
        return "af_packet needs CAP_NET_RAW; run as root, or `setcap cap_net_raw,cap_ipc_lock+ep PROGRAM`";
    }
    if (!has_capability(CAP_NET_RAW) || !has_capability(CAP_NET_ADMIN) || !has_capability(CAP_SYS_ADMIN)) {
        return "af_xdp needs CAP_NET_RAW, CAP_NET_ADMIN and CAP_SYS_ADMIN; run as root";
    }
    if (interface.mtu <= xdp_mtu) return "";
    return fmt::format("af_xdp takes no MTU above {0}; run `ip link set {1} mtu {0}`", xdp_mtu,
                       interface.name);
}

std::optional<ip::Subnet> choose_address(const Target& target, const DeviceSpec& spec) {
    if (spec.options.contains("ip")) {
        const std::vector<std::string_view> parts = split(spec.options.at("ip"), '/');
        const ip::Host host = ip::parse_host(parts[0]).value_or(ip::Host{});
        const std::uint64_t prefix = parts.size() == 2 ? parse_number(parts[1]).value_or(0) : 0;
        if (host.version != 4 || !host.is_unicast() || host.is_loopback() || prefix < 1 || prefix > 32) {
            refuse_option(spec, "ip", "an IPv4 address with its prefix length, such as 10.0.0.5/24");
        }
        return ip::Subnet{host, static_cast<unsigned>(prefix)};
    }
    return target.interface ? target.interface->address_of_version(4) : std::nullopt;
}

std::optional<ip::Host> choose_gateway(const Target& target, const DeviceSpec& spec, const ip::Subnet& own) {
    if (!spec.options.contains("gateway")) return target.interface ? target.interface->gateway : std::nullopt;
    const ip::Host gateway = ip::parse_host(spec.options.at("gateway")).value_or(ip::Host{});
    if (!own.contains(gateway) || gateway == own.host) {
        refuse_option(spec, "gateway", fmt::format("a neighbour of {}/{}", to_string(own.host), own.prefix));
    }
    return gateway;
}

MemifRole choose_role(const Target& target, const DeviceSpec& spec) {
    if (!spec.options.contains("role")) return MemifRole::either;
    if (target.kind != Kind::memif) refuse_option(spec, "role", "left out, as only memif has roles");
    return switch_option(spec, "role", "server", "client") == true ? MemifRole::server : MemifRole::client;
}

std::uint32_t choose_mtu(const Target& target, const DeviceSpec& spec) {
    const std::uint32_t most = target.interface ? std::min(target.interface->mtu, jumbo_mtu) : jumbo_mtu;
    return number_option(spec, "mtu", least_mtu, most).value_or(target.interface ? most : ethernet_mtu);
}

std::chrono::seconds choose_link_wait(const Target& target, const DeviceSpec& spec) {
    const std::optional<std::uint32_t> seconds = number_option(spec, "link_wait", 0, max_link_wait_seconds);
    if (seconds && target.kind != Kind::pci) {
        refuse_option(spec, "link_wait", "left out, as only a PCI port waits for its link");
    }
    return std::chrono::seconds(seconds.value_or(default_link_wait_seconds));
}

/// DPDK gets them as one list, which it splits at commas and equals signs outside brackets.
std::map<std::string, std::string> choose_driver_arguments(const DeviceSpec& spec) {
    std::map<std::string, std::string> arguments;
    for (const auto& [option, value] : spec.options) {
        if (!option.starts_with(driver_argument_prefix)) continue;
        const std::string name = option.substr(driver_argument_prefix.size());
        if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
            refuse_option(spec, option, "given a name of letters, digits, '_' and '-'");
        }
        if (value.find('=') != std::string::npos) {
            refuse_option(spec, option, "one value; give each driver argument its own +pmd.NAME=VALUE");
        }
        if (std::ranges::count(value, '[') != std::ranges::count(value, ']')) {
            refuse_option(spec, option, "a value whose brackets are closed");
        }
        arguments[name] = value;
    }
    return arguments;
}

/// A usable PCI port has a kernel interface only if it is bifurcated.
std::optional<KernelInterface> kernel_side_of(const Target& target) {
    if (target.kind != Kind::pci || !target.interface) return std::nullopt;
    return KernelInterface{target.interface->index, target.interface->mtu};
}

std::string detail_of(Kind kind) {
    switch (kind) {
    case Kind::pci: return "DPDK poll-mode driver, checksum offload where the port has it";
    case Kind::af_packet: return "DPDK over a packet socket, beside the kernel's own traffic";
    case Kind::af_xdp: return "DPDK over an XDP socket, which takes all of receive queue 0 from the kernel";
    case Kind::memif: return "DPDK over shared memory";
    }
    return "";
}

Config configure(const Target& target, const DeviceSpec& spec) {
    Config config{.device = target.interface ? ip::device_of(*target.interface) : Device{}};
    Device& device = config.device;
    device.name = fmt::format("dpdk:{}{}", prefix_of(target.kind), target.name);
    device.detail = detail_of(target.kind);
    if (target.kind == Kind::pci) {
        device.pci_address = target.name;
        device.numa_node = ip::numa_node_of(target.name);
    }

    config.link.checks_payload = switch_option(spec, "crc").value_or(false);
    config.link.paths = number_option(spec, "paths", 1, max_paths)
                            .value_or(target.kind == Kind::memif ? 1 : ip::default_paths);
    config.port.nic = {.device = device.name,
                       .kind = target.kind,
                       .target = target.name,
                       .role = choose_role(target, spec),
                       .mtu = choose_mtu(target, spec),
                       .kept_frames = EthernetPort::max_kept_frames,
                       .driver_arguments = choose_driver_arguments(spec),
                       .link_wait = choose_link_wait(target, spec),
                       .bifurcated = kernel_side_of(target)};
    device.reason = obstacle(target);

    const auto object = [&](const std::string& reason) {
        if (device.reason.empty()) device.reason = reason;
    };
    if (const std::optional<ip::Subnet> address = choose_address(target, spec)) {
        config.port.address = *address;
        config.port.gateway = choose_gateway(target, spec, *address);
        device.address = to_string(address->host);
    } else {
        object(fmt::format("it has no IPv4 address; give it one, as in {}+ip=10.0.0.5/24", device.name));
    }
    if (config.port.nic.mtu >= least_mtu) {
        device.mtu = config.port.nic.mtu - ip::header_size(4);
    } else {
        object(fmt::format("its MTU is {}; raise it to {} or more", config.port.nic.mtu, least_mtu));
    }
    device.usable = device.reason.empty();
    return config;
}

class DpdkDriver final : public Driver {
public:
    std::string_view kind() const override { return "dpdk"; }

    std::vector<std::string_view> option_names() const override {
        return {"crc", "gateway", "ip", "link_wait", "mtu", "paths", "pmd.NAME", "role"};
    }

    // af_packet comes before af_xdp, which would cut the host off from its interface.
    std::vector<Device> discover() const override {
        const std::vector<ip::Interface> interfaces = ip::interfaces();
        std::vector<Device> devices;
        for (const std::string& address : pci_ethernet_addresses()) {
            devices.push_back(configure(pci_target(address, interfaces), {}).device);
        }
        for (const Kind kind : {Kind::af_packet, Kind::af_xdp}) {
            for (const ip::Interface& interface : interfaces) {
                if (!interface.mac || !interface.up) continue;
                devices.push_back(configure({kind, interface.name, interface}, {}).device);
            }
        }
        return devices;
    }

    DeviceSpec resolve(DeviceSpec spec) const override {
        const auto [prefix, rest] = split_name(spec.name);
        if (prefix != prefix_of(Kind::af_packet) && prefix != prefix_of(Kind::af_xdp)) return spec;
        const std::optional<ip::Attachment> found = ip::attachment_named(rest);
        if (!found) return spec;
        imply_option(spec, "ip", to_string(found->address));
        spec.name = prefix + found->interface.name;
        return spec;
    }

    std::optional<Device> describe(const DeviceSpec& spec) const override {
        const std::optional<Target> target = find_target(spec.name);
        return target ? std::optional(configure(*target, spec).device) : std::nullopt;
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& request) const override {
        const std::optional<Target> target = find_target(spec.name);
        if (!target) throw Error(Status::device_error, fmt::format("dpdk:{} is gone", spec.name));
        const Config config = configure(*target, spec);
        ip::require_usable(config.device);
        return open_link(config.port, config.link, ip::port_of(request.listen.value_or(Locator{})));
    }
};

}  // namespace

const Driver& driver() {
    static const DpdkDriver instance;
    return instance;
}

}  // namespace braid::driver::dpdk
