#pragma once

#include <sys/socket.h>

#include <array>
#include <vector>

#include "driver/link.hpp"
#include "driver/slots.hpp"
#include "driver/udp/port_set.hpp"

namespace braid::driver::udp {

/// The sockets from which a link sends: one for each path, so that ECMP sees separate flows.
class Sender {
public:
    /// Without sockets of its own it has one path, and sends from a receiving port.
    Sender(std::vector<Socket> sockets, const PortSet& receiving, bool segmentation);

    std::uint32_t paths() const { return paths_.size(); }

    /// The most bytes of one GSO batch, in datagrams of this size.
    static std::uint32_t largest_gso_batch(std::uint32_t size);

    Status add_route(const SocketAddress& destination, Route& route) noexcept;
    void remove_route(Route route) noexcept;

    /// As Link::send(). Only a full queue refuses a datagram; any other failure loses it.
    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept;

    std::map<std::string, std::uint64_t> counters() const;

private:
    using Batch = std::span<const Outgoing>;

    static constexpr Route no_route = UINT32_MAX;
    static constexpr std::size_t max_messages = 64;
    static constexpr std::size_t max_datagrams = 256;
    /// With its headers a GSO batch must stay under 64 KiB, or the kernel segments it in software.
    static constexpr std::size_t max_gso_bytes = 65'400;

    struct Path {
        Socket socket;
        Route connected = no_route;
        Route latest = no_route;
        std::uint32_t streak = 0;  ///< Sends in a row to `latest`.
    };

    /// A socket, and the address to give it; none if it is connected there.
    struct Target {
        int socket;
        const sockaddr* address;
        socklen_t address_size;
    };

    /// Datagrams that cross the kernel as one message, and the control message with their size.
    struct GsoBatch {
        alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(std::uint16_t))> control;
        std::size_t count;
    };

    static std::size_t gso_batch_length(Batch batch);
    Target target_for(Path& path, Route route) noexcept;
    std::size_t send_together(const Target& target, Batch batch) noexcept;
    std::size_t prepare(const Target& target, Batch batch) noexcept;
    iovec join(Batch batch) noexcept;
    std::size_t send_singly(const Target& target, Batch batch) noexcept;
    bool transmit(const Target& target, const Outgoing& datagram) noexcept;

    std::vector<Path> paths_;
    const PortSet& receiving_;
    Slots<SocketAddress> routes_;
    bool segmentation_;

    std::array<mmsghdr, max_messages> messages_{};
    std::array<GsoBatch, max_messages> gso_batches_{};
    std::array<iovec, 2 * max_datagrams> vectors_{};

    std::uint64_t segmented_ = 0;
    std::uint64_t errors_ = 0;
    std::uint64_t refusals_ = 0;
    int logged_error_ = 0;

    std::array<std::byte, max_gso_bytes> joined_;  ///< Its pages are touched only as far as it is used.
};

}  // namespace braid::driver::udp
