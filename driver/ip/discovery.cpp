// Asks the kernel for its interfaces. By netlink and ioctl, because sysfs shows the network namespace that
// mounted it, which need not be this thread's.

#include <fmt/core.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/if_bonding.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>

#include <braid/status.hpp>

#include "driver/ip/interfaces.hpp"
#include "driver/ip/netlink.hpp"
#include "driver/ip/ranking.hpp"

namespace braid::driver::ip {
namespace {

using netlink::attribute;
using netlink::read;
using netlink::read_text;
using netlink::skip;

const std::string pci_devices = "/sys/bus/pci/devices/";

Interface* find_index(std::vector<Interface>& all, unsigned index) {
    const auto found = std::ranges::find(all, index, &Interface::index);
    return found != all.end() ? &*found : nullptr;
}

Host read_host(std::uint8_t family, ConstBytes bytes) {
    if (bytes.empty() || (family != AF_INET && family != AF_INET6)) return {};
    return {static_cast<std::uint8_t>(family == AF_INET ? 4 : 6), read<decltype(Host::bytes)>(bytes)};
}

Stacking read_stacking(ConstBytes attributes) {
    const ConstBytes info = attribute(attributes, IFLA_LINKINFO);
    Stacking stacking{.kind = read_text(attribute(info, IFLA_INFO_KIND)),
                      .parent = read<std::uint32_t>(attribute(attributes, IFLA_LINK)),
                      .is_parent_elsewhere = !attribute(attributes, IFLA_LINK_NETNSID).empty()};
    const std::string master_kind = read_text(attribute(info, IFLA_INFO_SLAVE_KIND));
    // The members of a VRF keep their own addresses and traffic.
    if (master_kind != "vrf") stacking.master = read<std::uint32_t>(attribute(attributes, IFLA_MASTER));
    if (master_kind == "bond") {
        const ConstBytes state = attribute(attribute(info, IFLA_INFO_SLAVE_DATA), IFLA_BOND_SLAVE_STATE);
        stacking.is_standby = read<std::uint8_t>(state) == BOND_STATE_BACKUP;
    }
    return stacking;
}

Interface read_link(ConstBytes entry) {
    const auto link = read<ifinfomsg>(entry);
    const ConstBytes attributes = skip(entry, sizeof link);
    Interface interface;
    interface.name = read_text(attribute(attributes, IFLA_IFNAME));
    interface.index = link.ifi_index;
    interface.up = (link.ifi_flags & IFF_UP) != 0;
    interface.carrier = (link.ifi_flags & IFF_RUNNING) != 0;
    interface.loopback = (link.ifi_flags & IFF_LOOPBACK) != 0;
    if (link.ifi_type == ARPHRD_ETHER) interface.mac = read<Mac>(attribute(attributes, IFLA_ADDRESS));
    interface.mtu = read<std::uint32_t>(attribute(attributes, IFLA_MTU));
    interface.stacking = read_stacking(attributes);
    return interface;
}

Lifetime lifetime_of(const ifaddrmsg& address) {
    // RFC 4429 has an optimistic address treated as a deprecated one.
    if ((address.ifa_flags & (IFA_F_DEPRECATED | IFA_F_OPTIMISTIC)) != 0) return Lifetime::deprecated;
    // On IPv4 the same bit marks a secondary address.
    const bool is_temporary = address.ifa_family == AF_INET6 && (address.ifa_flags & IFA_F_TEMPORARY) != 0;
    return is_temporary ? Lifetime::temporary : Lifetime::stable;
}

void add_address(std::vector<Interface>& all, ConstBytes entry) {
    const auto address = read<ifaddrmsg>(entry);
    const ConstBytes attributes = skip(entry, sizeof address);
    // On a point-to-point link, IFA_ADDRESS is the other end's.
    const ConstBytes local = attribute(attributes, IFA_LOCAL);
    const Host host =
        read_host(address.ifa_family, local.empty() ? attribute(attributes, IFA_ADDRESS) : local);
    Interface* interface = find_index(all, address.ifa_index);
    if (interface == nullptr || host.version == 0) return;

    const bool is_tentative = (address.ifa_flags & (IFA_F_TENTATIVE | IFA_F_OPTIMISTIC)) == IFA_F_TENTATIVE;
    if (is_tentative) {
        interface->tentative.push_back({host, (address.ifa_flags & IFA_F_DADFAILED) != 0});
        return;
    }
    interface->addresses.push_back(
        {{host, address.ifa_prefixlen}, lifetime_of(address), read_text(attribute(attributes, IFA_LABEL))});
}

void add_default_route(std::vector<Interface>& all, ConstBytes entry) {
    const auto route = read<rtmsg>(entry);
    if (route.rtm_dst_len != 0 || route.rtm_table != RT_TABLE_MAIN || route.rtm_type != RTN_UNICAST) return;
    const ConstBytes attributes = skip(entry, sizeof route);
    const auto metric = read<std::uint32_t>(attribute(attributes, RTA_PRIORITY));
    const auto add_hop = [&](unsigned index, ConstBytes hop_attributes) {
        Interface* interface = find_index(all, index);
        if (interface == nullptr) return;
        interface->default_metric = std::min(metric, interface->default_metric.value_or(metric));
        const Host gateway = read_host(route.rtm_family, attribute(hop_attributes, RTA_GATEWAY));
        if (gateway.version == 4 && !interface->gateway) interface->gateway = gateway;
    };

    add_hop(read<std::uint32_t>(attribute(attributes, RTA_OIF)), attributes);
    for (ConstBytes hops = attribute(attributes, RTA_MULTIPATH);;) {
        const auto hop = read<rtnexthop>(hops);
        if (hop.rtnh_len < sizeof hop || hop.rtnh_len > hops.size()) return;
        add_hop(hop.rtnh_ifindex, skip(hops.first(hop.rtnh_len), sizeof hop));
        hops = skip(hops, hop.rtnh_len);
    }
}

void ask_driver(const Descriptor& socket, Interface& interface) {
    ifreq request{};
    interface.name.copy(request.ifr_name, IFNAMSIZ - 1);

    ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
    request.ifr_data = reinterpret_cast<char*>(&driver);
    if (ioctl(socket.get(), SIOCETHTOOL, &request) == 0 && driver.bus_info[0] != '\0' &&
        access((pci_devices + driver.bus_info).c_str(), F_OK) == 0) {
        interface.pci_address = driver.bus_info;
    }

    ethtool_cmd settings{.cmd = ETHTOOL_GSET};
    request.ifr_data = reinterpret_cast<char*>(&settings);
    if (interface.carrier && ioctl(socket.get(), SIOCETHTOOL, &request) == 0) {
        const auto megabits = static_cast<std::int32_t>(ethtool_cmd_speed(&settings));
        if (megabits > 0) interface.bits_per_second = megabits * std::uint64_t{1'000'000};
    }
}

}  // namespace

std::vector<Interface> interfaces() {
    std::vector<Interface> all;
    const Descriptor socket = netlink::open_socket();
    const auto on_link = [&](ConstBytes entry) { all.push_back(read_link(entry)); };
    const auto on_address = [&](ConstBytes entry) { add_address(all, entry); };
    if (!socket || !netlink::dump(socket, RTM_GETLINK, AF_UNSPEC, on_link) ||
        !netlink::dump(socket, RTM_GETADDR, AF_UNSPEC, on_address)) {
        throw Error(Status::device_error,
                    fmt::format("cannot list the network interfaces: {}; check ulimit -n", strerror(errno)));
    }
    // Routes only rank the interfaces, so it is no error if a kernel or a sandbox withholds them.
    for (const std::uint8_t family : {AF_INET, AF_INET6}) {
        netlink::dump(socket, RTM_GETROUTE, family, [&](ConstBytes entry) { add_default_route(all, entry); });
    }
    for (Interface& interface : all) ask_driver(socket, interface);
    rank(all);
    return all;
}

int numa_node_of(const std::string& pci_address) {
    int node = -1;
    return !pci_address.empty() && std::ifstream(pci_devices + pci_address + "/numa_node") >> node ? node
                                                                                                   : -1;
}

}  // namespace braid::driver::ip
