#pragma once

#include <sys/epoll.h>

#include <span>
#include <unordered_map>

#include "driver/descriptor.hpp"
#include "driver/udp/socket.hpp"

namespace braid::driver::udp {

/// A link's receiving sockets, one for each UDP port, and the epoll that tells which have datagrams.
class PortSet {
public:
    struct Entry {
        Socket socket;
        std::uint16_t port = 0;
    };

    /// Throws Error.
    PortSet();

    /// Takes a bound socket, and returns its port. Throws Error.
    std::uint16_t add(Socket socket);
    void remove(std::uint16_t port) noexcept;

    /// Readable while any socket is, but for one that unwatch_only() has taken out.
    int descriptor() const { return epoll_.get(); }

    /// Takes only() out of the epoll. While it is in, the kernel takes the epoll's lock for each datagram.
    void unwatch_only() noexcept;
    /// Puts it back. False if the kernel refuses.
    bool watch_all() noexcept;

    /// Null unless there is exactly one socket, which is cheaper to read directly than through the epoll.
    const Entry* only() const { return only_; }

    /// To send from. -1 if there is none.
    int any_socket() const { return entries_.empty() ? -1 : entries_.begin()->second.socket.get(); }

    /// Returns an event for each readable socket. If they do not all fit, they take turns.
    std::span<const epoll_event> find_readable(std::span<epoll_event> events) const noexcept;
    static const Entry& entry_of(const epoll_event& event) { return *static_cast<Entry*>(event.data.ptr); }

    /// Datagrams that found a socket's queue full, on closed ports too.
    std::uint64_t drops() const;

private:
    bool watch(Entry& entry) noexcept;
    void update_only();

    Birthplace birthplace_;
    Descriptor epoll_;
    std::unordered_map<std::uint16_t, Entry> entries_;
    Entry* only_ = nullptr;
    bool is_only_watched_ = true;
    std::uint64_t closed_drops_ = 0;
};

}  // namespace braid::driver::udp
