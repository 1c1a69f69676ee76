#include "driver/ip/interfaces.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>
#include <fstream>
#include <memory>
#include <tuple>

#include <braid/status.hpp>

#include "driver/descriptor.hpp"
#include "driver/text.hpp"

namespace braid::driver::ip {
namespace {

const std::string pci_devices = "/sys/bus/pci/devices/";

void add_address(Interface& interface, const ifaddrs& entry) {
    if (entry.ifa_addr == nullptr) return;
    if (entry.ifa_addr->sa_family == AF_PACKET) {
        const auto& link = reinterpret_cast<const sockaddr_ll&>(*entry.ifa_addr);
        if (link.sll_hatype != ARPHRD_ETHER) return;
        std::copy_n(link.sll_addr, sizeof(Mac), interface.mac.emplace().begin());
        return;
    }
    const std::optional<Locator> address = ip_locator(*entry.ifa_addr);
    if (!address || entry.ifa_netmask == nullptr) return;
    Subnet subnet{.host = host_of(*address)};
    const Host mask = host_of(ip_locator(*entry.ifa_netmask).value_or(Locator{}));
    for (const std::uint8_t byte : mask.bytes) subnet.prefix += std::popcount(byte);
    const auto rank = [](const Subnet& own) { return std::pair(own.host.is_link_local(), own.host.version); };
    interface.addresses.insert(std::ranges::upper_bound(interface.addresses, rank(subnet), {}, rank), subnet);
}

// By ioctl, because sysfs shows the namespace that mounted it, which need not be this thread's.
void ask_driver(int socket, Interface& interface) {
    ifreq request{};
    interface.name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (ioctl(socket, SIOCGIFMTU, &request) == 0) interface.mtu = request.ifr_mtu;
    if (ioctl(socket, SIOCGIFINDEX, &request) == 0) interface.index = request.ifr_ifindex;

    ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
    request.ifr_data = reinterpret_cast<char*>(&driver);
    if (ioctl(socket, SIOCETHTOOL, &request) == 0 && driver.bus_info[0] != '\0' &&
        access((pci_devices + driver.bus_info).c_str(), F_OK) == 0) {
        interface.pci_address = driver.bus_info;
    }

    ethtool_cmd settings{.cmd = ETHTOOL_GSET};
    request.ifr_data = reinterpret_cast<char*>(&settings);
    if (interface.carrier && ioctl(socket, SIOCETHTOOL, &request) == 0) {
        const auto megabits = static_cast<std::int32_t>(ethtool_cmd_speed(&settings));
        if (megabits > 0) interface.bits_per_second = megabits * std::uint64_t{1'000'000};
    }
}

void find_gateways(std::vector<Interface>& all) {
    std::ifstream table("/proc/thread-self/net/route");
    for (std::string line; std::getline(table, line);) {
        // Interface, destination, gateway, four more, mask. Addresses are network-order words, in hex.
        const std::vector<std::string_view> fields = split(line, '\t');
        if (fields.size() < 8 || parse_number(fields[7], 16) != 0) continue;
        const auto interface = std::ranges::find(all, fields[0], &Interface::name);
        const auto word = static_cast<std::uint32_t>(parse_number(fields[2], 16).value_or(0));
        if (interface == all.end() || interface->gateway || word == 0) continue;
        std::memcpy(interface->gateway.emplace(Host{.version = 4}).bytes.data(), &word, sizeof word);
    }
}

// A container bridge reports 10 Gb/s, so speed counts only among PCI devices and default routes.
auto merit(const Interface& interface) {
    const bool routable = !interface.addresses.empty() && !interface.addresses[0].host.is_link_local();
    const bool leads_out = !interface.pci_address.empty() || interface.gateway.has_value();
    return std::tuple(!interface.loopback, interface.carrier, routable, leads_out, interface.bits_per_second,
                      interface.gateway.has_value(), UINT_MAX - interface.index);
}

}  // namespace

std::optional<Subnet> Interface::address_of_version(std::uint8_t version) const {
    const auto found =
        std::ranges::find(addresses, version, [](const Subnet& own) { return own.host.version; });
    return found == addresses.end() ? std::nullopt : std::optional(*found);
}

std::vector<Interface> interfaces() {
    ifaddrs* first = nullptr;
    const Descriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!socket || getifaddrs(&first) != 0) {
        throw Error(Status::device_error,
                    fmt::format("cannot list the network interfaces: {}; check ulimit -n", strerror(errno)));
    }
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

    std::vector<Interface> all;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const std::string_view name = split(entry->ifa_name, ':')[0];  // "eth0:1" labels an address of eth0.
        auto interface = std::ranges::find(all, name, &Interface::name);
        if (interface == all.end()) {
            interface = all.insert(all.end(), {.name = std::string(name),
                                               .up = (entry->ifa_flags & IFF_UP) != 0,
                                               .carrier = (entry->ifa_flags & IFF_RUNNING) != 0,
                                               .loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0});
        }
        add_address(*interface, *entry);
    }
    for (Interface& interface : all) ask_driver(socket.get(), interface);
    find_gateways(all);
    std::ranges::sort(all, std::greater{}, merit);
    return all;
}

std::optional<Interface> interface_named(std::string_view name) {
    std::optional<Interface> similar;
    for (Interface& interface : interfaces()) {
        if (interface.name == name) return std::move(interface);
        if (!similar && fold(interface.name) == fold(name)) similar = std::move(interface);
    }
    return similar;
}

std::optional<Interface> interface_with(const Host& address) {
    for (Interface& interface : interfaces()) {
        const bool has_it = std::ranges::any_of(interface.addresses, [&](const Subnet& own) {
            return interface.loopback ? own.contains(address) : own.host == address;
        });
        if (has_it) return std::move(interface);
    }
    return std::nullopt;
}

std::string list_addresses() {
    std::string text;
    for (const Interface& interface : interfaces()) {
        for (const Subnet& own : interface.addresses) {
            text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", to_string(own.host), interface.name);
        }
    }
    return text.empty() ? "none" : text;
}

Device device_of(const Interface& interface) {
    Device device{.pci_address = interface.pci_address,
                  .bits_per_second = interface.bits_per_second,
                  .numa_node = numa_node_of(interface.pci_address),
                  .usable = interface.carrier};
    if (!interface.up) {
        device.reason = fmt::format("it is down; run `ip link set {} up`", interface.name);
    } else if (!interface.carrier) {
        device.reason = "it has no carrier; check its cable or its other end";
    }
    return device;
}

void require_usable(const Device& device) {
    if (device.usable) return;
    throw Error(Status::device_error, fmt::format("{} cannot be used: {}", device.name, device.reason));
}

int numa_node_of(const std::string& pci_address) {
    int node = -1;
    return !pci_address.empty() && std::ifstream(pci_devices + pci_address + "/numa_node") >> node ? node
                                                                                                   : -1;
}

}  // namespace braid::driver::ip
