#include "driver/udp/socket.hpp"

#include <fmt/core.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <cstring>

#include <braid/status.hpp>

#include "driver/ip/address.hpp"

namespace braid::driver::udp {
namespace {

[[noreturn]] void refuse(const SocketAddress& address, int error) {
    const auto fail = [&](Status status, std::string_view remedy) {
        return Error(status, fmt::format("cannot open a UDP socket on {}: {}; {}",
                                         to_string(address.locator()), strerror(error), remedy));
    };
    switch (error) {
    case EADDRINUSE: throw fail(Status::address_in_use, "choose another port; `ss -ulpn` shows who has it");
    case EACCES: throw fail(Status::access_denied, "choose a port from 1024 up");
    case EMFILE:
    case ENFILE: throw fail(Status::device_error, "raise ulimit -n, or lower the device's option +paths");
    default: throw fail(Status::device_error, "check the interface with `ip address`");
    }
}

Socket datagram_socket(int family) {
    return Socket([family] { return ::socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

}  // namespace

Socket new_socket(const SocketAddress& address) {
    Socket socket = datagram_socket(address.get()->sa_family);
    if (!socket) refuse(address, errno);
    if (address.is_v6()) set_option(socket, SOL_IPV6, IPV6_V6ONLY, 1);
    return socket;
}

bool try_bind(const Socket& socket, const SocketAddress& address) {
    if (bind(socket.get(), address.get(), address.size()) == 0) return true;
    if (errno != EADDRINUSE) refuse(address, errno);
    return false;
}

Socket bind_to(Socket socket, const SocketAddress& address) {
    if (!try_bind(socket, address)) refuse(address, EADDRINUSE);
    return socket;
}

SocketAddress::SocketAddress(const Locator& locator, unsigned interface_index) {
    sockaddr_storage socket{};
    const std::size_t length = to_socket(locator, socket);
    std::memcpy(&storage_, &socket, length);
    if (is_v6() && ip::host_of(locator).is_link_local()) storage_.sin6_scope_id = interface_index;
}

// The port lies at the same offset in both kinds of address.
SocketAddress SocketAddress::with_port(std::uint16_t port) const {
    SocketAddress address = *this;
    address.storage_.sin6_port = htons(port);
    return address;
}

Offloads probe_offloads() {
    const Socket socket = datagram_socket(AF_INET);
    return {.segmentation = set_option(socket, SOL_UDP, UDP_SEGMENT, 0),
            .coalescing = set_option(socket, SOL_UDP, UDP_GRO, 1)};
}

Socket bound_socket(const SocketAddress& address) {
    return bind_to(new_socket(address), address);
}

Socket reserve(const SocketAddress& address) {
    Socket socket = new_socket(address);
    set_option(socket, SOL_IP, IP_FREEBIND, 1);
    set_option(socket, SOL_SOCKET, SO_RCVBUF, 0);
    return bind_to(std::move(socket), address);
}

std::uint16_t port_of(const Socket& socket) {
    sockaddr_storage address{};
    socklen_t length = sizeof address;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
    return ip::port_of(*ip_locator(reinterpret_cast<const sockaddr&>(address)));
}

bool set_option(const Socket& socket, int level, int name, int value) {
    return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

// PMTUDISC_PROBE forbids fragments and ignores ICMP, which anyone can forge: the datapath finds the path's
// MTU. The kernel refuses or ignores the options of the other IP version.
void prepare_to_send(const Socket& socket) {
    set_option(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    set_option(socket, SOL_IPV6, IPV6_DONTFRAG, 1);
    set_option(socket, SOL_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
    set_option(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
    set_option(socket, SOL_IP, IP_TOS, IPTOS_ECN_ECT0);
    enlarge_queue(socket, Direction::send);
}

std::uint32_t enlarge_queue(const Socket& socket, Direction direction) {
    constexpr int wanted = 4 << 20;
    const bool sending = direction == Direction::send;
    const int capped_by_sysctl = sending ? SO_SNDBUF : SO_RCVBUF;
    const int privileged = sending ? SO_SNDBUFFORCE : SO_RCVBUFFORCE;
    if (!set_option(socket, SOL_SOCKET, privileged, wanted)) {
        set_option(socket, SOL_SOCKET, capped_by_sysctl, wanted);
    }
    int granted = 0;
    socklen_t length = sizeof granted;
    getsockopt(socket.get(), SOL_SOCKET, capped_by_sysctl, &granted, &length);
    return granted;
}

}  // namespace braid::driver::udp
