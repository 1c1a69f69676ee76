#include "tools/ping/icmp_probe.hpp"

#include <linux/errqueue.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <poll.h>

#include <cerrno>
#include <cstring>

#include "tools/descriptor.hpp"

namespace braid::tools::ping {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds interval = 250ms;
/// Linux looks for a neighbour for three seconds before it gives up.
constexpr Timeout min_timeout = 3500ms;

IcmpResult from_errno(int error) {
    switch (error) {
    case ECONNREFUSED: return IcmpResult::port_closed;
    case EPERM: return IcmpResult::blocked_here;
    case EACCES: return IcmpResult::prohibited;
    case ENETUNREACH: return IcmpResult::no_route;
    case EHOSTDOWN:
    case EHOSTUNREACH: return IcmpResult::no_host;
    default: return IcmpResult::silence;
    }
}

// IPv4 gives a firewall's refusal the same errno as a missing host.
IcmpResult read_error(const Descriptor& socket) {
    alignas(cmsghdr) std::array<char, 256> control{};
    msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
    if (recvmsg(socket.get(), &message, MSG_ERRQUEUE) < 0 || CMSG_FIRSTHDR(&message) == nullptr)
        return IcmpResult::silence;
    sock_extended_err error{};
    std::memcpy(&error, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof error);
    const bool is_filtered =
        error.ee_code == ICMP_NET_ANO || error.ee_code == ICMP_HOST_ANO || error.ee_code == ICMP_PKT_FILTERED;
    if (error.ee_origin == SO_EE_ORIGIN_ICMP && error.ee_type == ICMP_DEST_UNREACH && is_filtered)
        return IcmpResult::prohibited;
    return from_errno(static_cast<int>(error.ee_errno));
}

/// Empty if there is no route.
Descriptor connected_socket(const Address& address) {
    sockaddr_storage target{};
    const socklen_t length = address.to_socket(target);
    Descriptor socket(::socket(target.ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const bool is_v6 = target.ss_family == AF_INET6;
    const int on = 1;
    setsockopt(socket.get(), is_v6 ? SOL_IPV6 : SOL_IP, is_v6 ? IPV6_RECVERR : IP_RECVERR, &on, sizeof on);
    if (connect(socket.get(), reinterpret_cast<sockaddr*>(&target), length) != 0) return Descriptor(-1);
    return socket;
}

}  // namespace

bool has_route(const Address& address) {
    return connected_socket(address).get() >= 0;
}

IcmpResult probe_icmp(const Address& address, Timeout timeout) {
    const Descriptor socket = connected_socket(address);
    if (socket.get() < 0) return IcmpResult::no_route;

    for (Timeout waited{}; waited < std::max(timeout, min_timeout); waited += interval) {
        const IcmpResult refusal = send(socket.get(), "", 0, 0) < 0 ? from_errno(errno) : IcmpResult::silence;
        pollfd watched{.fd = socket.get()};
        if (refusal == IcmpResult::silence) poll(&watched, 1, interval.count());
        if (const IcmpResult reported = read_error(socket); reported != IcmpResult::silence) return reported;
        if (refusal != IcmpResult::silence) return refusal;
    }
    return IcmpResult::silence;
}

}  // namespace braid::tools::ping
