#include "ofi-shim/location.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <unistd.h>

// After netinet/in.h, so that it leaves out what that declares.
#include <linux/in6.h>

#include <algorithm>
#include <vector>

#include "ofi-shim/device_list.hpp"
#include "ofi-shim/errors.hpp"
#include "ofi-shim/nic_choice.hpp"

namespace braid::ofi {
namespace {

/// An IP address and port of either family.
union Socket {
    sockaddr_storage storage{};
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;

    static Socket wildcard(int family) {
        return {sockaddr_storage{.ss_family = static_cast<sa_family_t>(family)}};
    }

    int family() const { return any.sa_family; }
    in_port_t& port() { return family() == AF_INET6 ? v6.sin6_port : v4.sin_port; }
    bool is_wildcard() const {
        return family() == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr) : v4.sin_addr.s_addr == 0;
    }
    std::string ip() const {
        char text[INET6_ADDRSTRLEN] = "";
        inet_ntop(family(), family() == AF_INET6 ? static_cast<const void*>(&v6.sin6_addr) : &v4.sin_addr,
                  text, sizeof text);
        return text;
    }
};

/// A udp device's address.
Socket socket_on(const Device& interface) {
    return {socket_of(resolve(interface.address.c_str(), nullptr, FI_NUMERICHOST, AF_UNSPEC))};
}

/// The local address by which the kernel would reach a peer. Connecting a UDP socket sends nothing.
Socket route_to(Socket peer) {
    if (peer.port() == 0) peer.port() = 1;
    Socket local;
    socklen_t length = sizeof local;
    const int probe = socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const int not_temporary = IPV6_PREFER_SRC_PUBLIC;
    if (peer.family() == AF_INET6)
        setsockopt(probe, SOL_IPV6, IPV6_ADDR_PREFERENCES, &not_temporary, sizeof not_temporary);
    const bool routed =
        connect(probe, &peer.any, sizeof peer) == 0 && getsockname(probe, &local.any, &length) == 0;
    close(probe);
    require(routed, FI_ENODATA, "there is no route to the destination address");
    return local;
}

Device owner_of(const Socket& source, const Survey& survey) {
    const std::string ip = source.ip();
    for (const Device& device : survey.devices) {
        if (device.usable && kind_of(device) == "udp" && device.address == ip) return device;
    }
    if (const std::optional<Device> owner = device_for("udp:" + single_host(ip), survey.settings))
        return *owner;
    throw Refusal(FI_ENODATA, "the source address " + ip +
                                  " belongs to no usable interface of this host; see `braid info`");
}

/// The interfaces that may give an address, best first. The one that the program names comes before all.
std::vector<Device> candidate_interfaces(const std::string& domain, const Survey& survey) {
    std::vector<Device> candidates = survey.devices;
    std::erase_if(candidates, [&](const Device& device) {
        const bool is_allowed = survey.restriction.interfaces.empty() || survey.allows(device);
        return !device.usable || kind_of(device) != "udp" || !is_allowed;
    });
    const auto named = std::ranges::find(candidates, domain, short_name);
    if (named != candidates.end()) std::rotate(candidates.begin(), named, named + 1);
    return candidates;
}

/// The interface, with its best address of that family.
std::optional<Device> with_family(const Device& interface, int family, const Settings& settings) {
    if (socket_on(interface).family() == family) return interface;
    return device_for(interface.name + (family == AF_INET ? "+ip=4" : "+ip=6"), settings);
}

/// The best interface, with an address of the `preferred` family if it has a routable one.
Device best_interface(const std::string& domain, int preferred, const Survey& survey) {
    const std::vector<Device> candidates = candidate_interfaces(domain, survey);
    require(!candidates.empty(), FI_ENODATA, "no interface has an IP address; see `braid info`");
    if (preferred == AF_UNSPEC) return candidates.front();
    const std::optional<Device> found = with_family(candidates.front(), preferred, survey.settings);
    return found && !is_link_local(*found) ? *found : candidates.front();
}

/// An interface with only a link-local address of that family ranks just above loopback, unless the program
/// names it.
Device best_interface_of_family(const std::string& domain, int family, const Survey& survey) {
    std::optional<Device> link_local;
    for (const Device& candidate : candidate_interfaces(domain, survey)) {
        const bool is_named = short_name(candidate) == domain;
        // Its best address is link-local, so it has no better one to look up.
        if (link_local && is_link_local(candidate)) continue;
        const std::optional<Device> found = with_family(candidate, family, survey.settings);
        if (!found) continue;
        if (link_local && candidate.name == "udp:lo") break;
        if (is_named || !is_link_local(*found)) return *found;
        if (!link_local) link_local = found;
    }
    if (link_local) return *link_local;
    const std::string& variables = survey.restriction.variables;
    throw Refusal(FI_ENODATA, "no interface has an address of the family asked for" +
                                  (variables.empty() ? "" : ", with " + variables));
}

/// The name of the interface that goes with a domain's device. Empty if there is none.
std::string interface_name(const Device* named, const Survey& survey) {
    if (named != nullptr && kind_of(*named) != "udp") named = survey.interface_of(*named);
    return named != nullptr ? short_name(*named) : "";
}

/// Gives the source an IP address, and returns its interface. `named` is the domain's device, or null.
Device complete_source(Location& place, const Device* named, AddressFormat format, const Survey& survey) {
    Socket source{place.source ? socket_of(*place.source) : sockaddr_storage{}};
    const in_port_t port = source.port();
    const std::string preferred = interface_name(named, survey);
    const bool names_interface = named != nullptr && kind_of(*named) == "udp";
    const bool is_confined = names_interface || !survey.restriction.interfaces.empty();
    if (source.is_wildcard() && place.destination) {
        const Socket peer{socket_of(*place.destination)};
        if (peer.family() != AF_UNSPEC && !is_confined) source = route_to(peer);
        if (source.is_wildcard() && peer.family() != AF_UNSPEC) source = Socket::wildcard(peer.family());
    }

    Device interface;
    if (source.is_wildcard()) {
        interface = format.family() != AF_UNSPEC
                        ? best_interface_of_family(preferred, format.family(), survey)
                        : best_interface(preferred, source.family(), survey);
        source = socket_on(interface);
        // A server that gives only its port is to be reached through any interface.
        if (port != 0 && !is_confined) source = Socket::wildcard(source.family());
    } else {
        interface = owner_of(source, survey);
    }
    source.port() = port;
    place.source = address_of(source.storage);
    return interface;
}

const Device* named_device(const std::string& domain, const Survey& survey) {
    if (domain.empty() || domain == all_rails) return nullptr;
    const Device* device = survey.find(domain);
    if (device == nullptr) {
        throw Refusal(FI_ENODATA, "domain_attr->name is \"" + domain +
                                      "\", and there is no such device; `braid info` lists them");
    }
    return device;
}

}  // namespace

Location locate(Location wanted, AddressFormat format, const Survey& survey) {
    const Device* named = named_device(wanted.domain, survey);
    wanted.device = named != nullptr ? *named : survey.best();

    // Only a udp link can be reached by a bare address, or reach one.
    const bool is_to_bare_address =
        wanted.destination && bare_address(*wanted.destination) == wanted.destination;
    bool is_sources_interface = false;
    if (wanted.source || wanted.needs_source || format.is_socket() || is_to_bare_address) {
        const Device interface = complete_source(wanted, named, format, survey);
        is_sources_interface = named == nullptr || named->name == interface.name;
        if (is_sources_interface) wanted.device = interface;
    }
    if (!is_sources_interface && !survey.allows(wanted.device)) {
        throw Refusal(FI_ENODATA, "domain_attr->name is \"" + wanted.domain + "\", which is ruled out by " +
                                      survey.restriction.variables);
    }
    if (wanted.domain.empty()) wanted.domain = short_name(wanted.device);
    return wanted;
}

std::string ip_of(const Address& address) {
    const Socket socket{socket_of(address)};
    return socket.is_wildcard() ? "" : socket.ip();
}

Address without_port(const Address& address) {
    Socket socket{socket_of(address)};
    socket.port() = 0;
    return address_of(socket.storage);
}

std::string devices_for(const Location& place, std::string_view provider, const Settings& settings) {
    const bool is_named = !place.domain.empty() && place.domain != all_rails;
    const bool has_nic_domains = !traits_of(provider).nic_kind.empty();
    std::vector<std::string> picked;
    if (is_named && (has_nic_domains || (settings.devices.empty() && !place.source))) {
        const Survey survey(provider, settings, list_devices(settings));
        if (const Device* device = survey.find(place.domain)) {
            const std::string narrowed = has_nic_domains ? without_other_nics(*device, survey) : "";
            if (!narrowed.empty()) return narrowed;
            if (!device->chosen) picked = {device->name};
        }
    }

    if (!settings.devices.empty()) return settings.devices;
    const Restriction restriction = read_restriction(provider, settings);
    std::vector<std::string> entries = restriction.devices;
    if (place.source) {
        // The source address's interface adds a link, so leave room for it.
        entries.resize(std::min(entries.size(), max_links - 1));
    } else if (entries.empty()) {
        entries = picked;
    }
    return restricted_devices(restriction, std::move(entries), settings);
}

}  // namespace braid::ofi
