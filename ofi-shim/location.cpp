#include "ofi-shim/location.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "ofi-shim/errors.hpp"
#include "ofi-shim/nic.hpp"

namespace braid::ofi {
namespace {

/// An IP address and port of either family.
union Socket {
    sockaddr_storage storage{};
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;

    int family() const { return any.sa_family; }
    in_port_t& port() { return family() == AF_INET6 ? v6.sin6_port : v4.sin_port; }
    bool is_wildcard() const {
        return family() == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr) : v4.sin_addr.s_addr == 0;
    }
    bool same_host(const Socket& other) const {
        if (family() != other.family()) return false;
        if (family() == AF_INET6) return IN6_ARE_ADDR_EQUAL(&v6.sin6_addr, &other.v6.sin6_addr);
        const auto is_loopback = [](in_addr ip) { return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET; };
        return v4.sin_addr.s_addr == other.v4.sin_addr.s_addr ||
               (is_loopback(v4.sin_addr) && is_loopback(other.v4.sin_addr));
    }
};

struct Interface {
    std::string name;
    Socket socket;
};

/// One for each address, except link-local ones, which mean nothing to a peer without their scope.
std::vector<Interface> list_interfaces() {
    ifaddrs* first = nullptr;
    require(getifaddrs(&first) == 0, FI_ENODATA, "the network interfaces cannot be listed");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, freeifaddrs);

    std::vector<Interface> interfaces;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6) continue;
        Socket socket;
        std::memcpy(&socket.storage, entry->ifa_addr,
                    family == AF_INET ? sizeof socket.v4 : sizeof socket.v6);
        if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&socket.v6.sin6_addr)) continue;
        interfaces.push_back({entry->ifa_name, socket});
    }
    return interfaces;
}

/// The local address by which the kernel would reach a peer. Connecting a UDP socket sends nothing.
Socket route_to(Socket peer) {
    if (peer.port() == 0) peer.port() = 1;
    Socket local;
    socklen_t length = sizeof local;
    const int probe = socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool routed =
        connect(probe, &peer.any, sizeof peer) == 0 && getsockname(probe, &local.any, &length) == 0;
    close(probe);
    require(routed, FI_ENODATA, "there is no route to the destination address");
    return local;
}

const Device* find_device(const std::vector<Device>& devices, const std::string& domain) {
    const auto found = std::ranges::find_if(devices, [&](const Device& device) {
        // libfabric's efa provider names its domains DEVICE-rdm.
        return device.usable && (short_name(device) == domain || short_name(device) + "-rdm" == domain);
    });
    return found != devices.end() ? &*found : nullptr;
}

/// The interface that has the source's IP address, else the one named, else the best.
Interface choose_interface(const Socket& source, const std::string& domain,
                           const std::vector<Device>& devices) {
    const std::vector<Interface> interfaces = list_interfaces();
    if (!source.is_wildcard()) {
        for (const Interface& interface : interfaces) {
            if (interface.socket.same_host(source)) return {interface.name, source};
        }
        throw Refusal(FI_ENODATA, "the source address belongs to no interface of this host");
    }

    std::vector<std::string> candidates{domain};
    for (const Device& device : devices) {
        if (device.usable && device.name.starts_with("udp:")) candidates.push_back(short_name(device));
    }
    for (const std::string& name : candidates) {
        for (const Interface& interface : interfaces) {
            if (interface.name == name && interface.socket.family() == source.family()) return interface;
        }
    }
    throw Refusal(FI_ENODATA, "no interface has an address of the family asked for");
}

/// Gives the source an IP address, and returns the name of its interface.
std::string complete_source(Location& place, AddressFormat format, const std::vector<Device>& devices) {
    Socket source{place.source ? socket_of(*place.source) : sockaddr_storage{}};
    const in_port_t port = source.port();
    if (source.is_wildcard() && place.destination && place.domain.empty()) {
        const Socket peer{socket_of(*place.destination)};
        if (peer.family() != AF_UNSPEC) source = route_to(peer);
    }
    if (source.family() == AF_UNSPEC) source.any.sa_family = format.family() == AF_INET6 ? AF_INET6 : AF_INET;

    Interface interface = choose_interface(source, place.domain, devices);
    interface.socket.port() = port;
    // A server that gives only its port is to be reached through any interface.
    const bool everywhere = source.is_wildcard() && port != 0 && place.domain.empty();
    if (!everywhere) place.source = address_of(interface.socket.storage);
    return interface.name;
}

}  // namespace

Location locate(Location wanted, AddressFormat format, const Settings& settings) {
    const std::vector<Device> devices = list_devices(settings);
    require(!devices.empty() && devices.front().chosen, FI_ENODATA, "no device is usable; see `braid info`");
    const auto network = std::ranges::find_if(
        devices, [](const Device& device) { return device.chosen && device.name != "shm"; });
    const Device& best = network != devices.end() ? *network : devices.front();

    // Only a udp link can be reached by a bare address, or reach one.
    const bool is_to_bare_address =
        wanted.destination && bare_address(*wanted.destination) == wanted.destination;
    if (wanted.source || format.is_socket() || is_to_bare_address) {
        const std::string interface = complete_source(wanted, format, devices);
        if (wanted.domain.empty() || wanted.domain == interface) {
            wanted.domain = interface;
            const Device* device = find_device(devices, interface);
            wanted.device = device != nullptr ? *device : best;
            return wanted;
        }
    }

    if (wanted.domain.empty()) wanted.domain = short_name(best);
    const Device* device = find_device(devices, wanted.domain);
    if (device == nullptr) {
        throw Refusal(FI_ENODATA, "domain_attr->name is \"" + wanted.domain +
                                      "\", and there is no such device; `braid info` lists them");
    }
    wanted.device = *device;
    return wanted;
}

Address without_port(const Address& address) {
    Socket socket{socket_of(address)};
    socket.port() = 0;
    return address_of(socket.storage);
}

std::string devices_for(const std::string& domain, const Settings& settings) {
    if (!settings.devices.empty()) return settings.devices;
    const std::vector<Device> devices = list_devices(settings);
    const Device* device = find_device(devices, domain);
    return device == nullptr || device->chosen ? "" : "shm," + device->name;
}

}  // namespace braid::ofi
