#include "driver/ip/route.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

// After netinet/in.h, so that it leaves out what that declares.
#include <linux/in6.h>

#include <cerrno>

#include "driver/descriptor.hpp"

namespace braid::driver::ip {
namespace {

constexpr std::uint16_t discard_port = 9;

bool is_shortage(int error) {
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM || error == EAGAIN;
}

}  // namespace

// Connecting a UDP socket only picks its route and its source address.
RouteLookup look_up_route(const Host& peer, unsigned scope) noexcept {
    if (!peer.is_unicast()) return {};
    sockaddr_storage address{};
    socklen_t length = to_socket(make_locator(peer, discard_port), address);
    const Descriptor socket(::socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (socket && peer.version == 6) {
        if (peer.is_link_local()) reinterpret_cast<sockaddr_in6&>(address).sin6_scope_id = scope;
        // A temporary address expires, and would take its connections with it.
        const int preference = IPV6_PREFER_SRC_PUBLIC;
        setsockopt(socket.get(), SOL_IPV6, IPV6_ADDR_PREFERENCES, &preference, sizeof preference);
    }
    auto& generic = reinterpret_cast<sockaddr&>(address);
    if (!socket || connect(socket.get(), &generic, length) != 0 ||
        getsockname(socket.get(), &generic, &length) != 0) {
        return {.may_work_later = is_shortage(errno)};
    }
    const Host source = host_of(ip_locator(generic).value_or(Locator{}));
    return {.source = source.is_unicast() ? source : Host{}};
}

}  // namespace braid::driver::ip
