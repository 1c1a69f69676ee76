#pragma once

#include <netinet/in.h>

#include "driver/fork.hpp"
#include "driver/locator.hpp"

namespace braid::driver::udp {

/// A forked child closes it at once, so a port is free as soon as its owner closes it.
using Socket = PrivateDescriptor;

/// A sockaddr_in or a sockaddr_in6, in a quarter of the room of a sockaddr_storage.
class SocketAddress {
public:
    SocketAddress() = default;
    /// The interface gives a link-local IPv6 address its scope.
    SocketAddress(const Locator& locator, unsigned interface_index);

    SocketAddress with_port(std::uint16_t port) const;
    Locator locator() const { return *ip_locator(*get()); }
    bool is_v6() const { return storage_.sin6_family == AF_INET6; }
    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const { return is_v6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }

private:
    sockaddr_in6 storage_{};
};

struct Offloads {
    bool segmentation = false;  ///< UDP_SEGMENT, since Linux 4.18.
    bool coalescing = false;    ///< UDP_GRO, since Linux 5.0.
};

/// What this kernel offers.
Offloads probe_offloads();

/// A non-blocking UDP socket that can be bound to such an address. Throws Error.
Socket new_socket(const SocketAddress& address);

/// False if the port is taken. Throws Error for any other failure.
bool try_bind(const Socket& socket, const SocketAddress& address);

/// Throws Error if the port is taken, too.
Socket bind_to(Socket socket, const SocketAddress& address);

/// A new socket that is bound. Throws Error.
Socket bound_socket(const SocketAddress& address);

/// Binds a port only so that others cannot. The address need not be one of the kernel's. Throws Error.
Socket reserve(const SocketAddress& address);

std::uint16_t port_of(const Socket& socket);

bool set_option(const Socket& socket, int level, int name, int value);

/// Forbids fragments, marks packets as ECN-capable, and enlarges the send queue.
void prepare_to_send(const Socket& socket);

enum class Direction : std::uint8_t { send, receive };

/// Makes a socket's queue as long as is useful and allowed. Returns the size that the kernel reports.
std::uint32_t enlarge_queue(const Socket& socket, Direction direction);

}  // namespace braid::driver::udp
