#pragma once

#include <sys/socket.h>

#include <array>
#include <vector>

#include <braid/device.hpp>

#include "driver/link.hpp"
#include "driver/packet_pool.hpp"
#include "driver/udp/socket.hpp"

namespace braid::driver::udp {

/// The one socket on which a link receives, whichever port its peers send from.
class Receiver {
public:
    /// Throws Error.
    Receiver(const SocketAddress& address, const Device& device, bool coalescing);

    std::uint16_t port() const { return port_of(socket_); }
    /// The payload that the socket's queue holds.
    std::uint32_t capacity() const { return capacity_; }
    int descriptor() const { return socket_.get(); }

    /// One system call. The datagrams are valid until the next.
    std::span<const Incoming> receive() noexcept;

    std::map<std::string, std::uint64_t> counters() const;

private:
    static constexpr std::size_t slots = 16;

    /// Room for what the kernel adds to a datagram: its ECN bits, and the size of its segments.
    struct alignas(cmsghdr) Control {
        std::array<std::byte, 2 * CMSG_SPACE(sizeof(int))> bytes;
    };

    std::size_t read() noexcept;
    void unpack(mmsghdr& message) noexcept;

    Descriptor socket_;
    std::uint32_t mtu_;
    std::uint32_t capacity_;
    std::size_t depth_ = 1;  ///< How many slots the next system call offers.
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
