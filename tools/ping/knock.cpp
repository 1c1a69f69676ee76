#include "tools/ping/knock.hpp"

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
constexpr Timeout least_patience = 3500ms;

Knock from_errno(int error) {
    switch (error) {
    case ECONNREFUSED: return Knock::port_closed;
    case EPERM: return Knock::blocked_here;
    case EACCES: return Knock::prohibited;
    case ENETUNREACH: return Knock::no_route;
    case EHOSTDOWN:
    case EHOSTUNREACH: return Knock::no_host;
    default: return Knock::silence;
    }
}

// IPv4 gives a firewall's refusal the same errno as a missing host.
Knock read_error(const Descriptor& socket) {
    alignas(cmsghdr) std::array<char, 256> control{};
    msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
    if (recvmsg(socket.get(), &message, MSG_ERRQUEUE) < 0 || CMSG_FIRSTHDR(&message) == nullptr)
        return Knock::silence;
    sock_extended_err error{};
    std::memcpy(&error, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof error);
    const bool is_filtered =
        error.ee_code == ICMP_NET_ANO || error.ee_code == ICMP_HOST_ANO || error.ee_code == ICMP_PKT_FILTERED;
    if (error.ee_origin == SO_EE_ORIGIN_ICMP && error.ee_type == ICMP_DEST_UNREACH && is_filtered)
        return Knock::prohibited;
    return from_errno(static_cast<int>(error.ee_errno));
}

}  // namespace

Knock knock(const Address& address, Timeout patience) {
    sockaddr_storage target{};
    const socklen_t length = address.to_socket(target);
    const Descriptor socket(::socket(target.ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const bool is_v6 = target.ss_family == AF_INET6;
    const int on = 1;
    setsockopt(socket.get(), is_v6 ? SOL_IPV6 : SOL_IP, is_v6 ? IPV6_RECVERR : IP_RECVERR, &on, sizeof on);
    if (connect(socket.get(), reinterpret_cast<sockaddr*>(&target), length) != 0) return Knock::no_route;

    for (Timeout waited{}; waited < std::max(patience, least_patience); waited += interval) {
        const Knock refusal = send(socket.get(), "", 0, 0) < 0 ? from_errno(errno) : Knock::silence;
        pollfd watched{.fd = socket.get()};
        if (refusal == Knock::silence) poll(&watched, 1, interval.count());
        if (const Knock reported = read_error(socket); reported != Knock::silence) return reported;
        if (refusal != Knock::silence) return refusal;
    }
    return Knock::silence;
}

}  // namespace braid::tools::ping
