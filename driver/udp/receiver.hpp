#pragma once

#include <sys/socket.h>

#include <array>
#include <vector>

#include <braid/device.hpp>

#include "driver/link.hpp"
#include "driver/packet_pool.hpp"
#include "driver/socket_watcher.hpp"
#include "driver/udp/port_set.hpp"

namespace braid::driver::udp {

/// Reads all of a link's ports into one set of buffers.
class Receiver {
public:
    /// Throws Error.
    Receiver(const Device& device, bool coalescing);

    /// Takes a bound socket, and returns its port. Throws Error.
    std::uint16_t add_port(Socket socket, bool is_v6);
    void close_port(std::uint16_t port) noexcept { ports_.remove(port); }
    const PortSet& ports() const { return ports_; }

    /// The payload that a port's queue holds. Known once a port is open.
    std::uint32_t capacity() const { return capacity_; }
    /// False if descriptor() may miss a datagram.
    bool arm() noexcept;
    /// As Link::watch().
    const SocketWatcher* watch() noexcept;
    int descriptor() const { return ports_.descriptor(); }

    /// With one port, one system call. With more, one for the epoll and one for each port that has datagrams.
    /// The datagrams are valid until the next receive().
    std::span<const Incoming> receive() noexcept;

    std::map<std::string, std::uint64_t> counters() const;

private:
    /// After this many reads without a sleep, the program is polling, and needs no epoll.
    static constexpr std::uint64_t reads_until_unwatched = 256;
    static constexpr std::size_t slots = 16;

    /// Room for what the kernel adds to a datagram: its ECN bits, and the size of its segments.
    struct alignas(cmsghdr) Control {
        std::array<std::byte, 2 * CMSG_SPACE(sizeof(int))> bytes;
    };

    std::size_t read_readable() noexcept;
    std::size_t read(const PortSet::Entry& from, std::span<mmsghdr> messages) noexcept;
    void unpack(mmsghdr& message, std::uint16_t port) noexcept;

    PortSet ports_;
    SocketWatcher watcher_;
    bool can_watch_ = true;
    std::uint64_t reads_since_arm_ = 0;
    bool coalescing_;
    std::uint32_t mtu_;
    std::uint32_t capacity_ = 0;
    std::size_t depth_ = 1;  ///< How many slots the next receive() offers to the kernel.
    PacketPool buffers_;
    std::array<mmsghdr, slots> messages_{};
    std::array<iovec, slots> vectors_{};
    std::array<Control, slots> controls_{};
    std::vector<Incoming> datagrams_;

    std::uint64_t coalesced_ = 0;
    std::uint64_t marked_ = 0;
    std::uint64_t oversized_ = 0;
};

}  // namespace braid::driver::udp
