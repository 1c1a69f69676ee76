#pragma once

#include <algorithm>
#include <vector>

#include "driver/dpdk/neighbours.hpp"
#include "driver/link.hpp"

namespace braid::driver::dpdk {

/// What has arrived for one link. Only its Port looks inside.
class Inbox {
public:
    static constexpr std::size_t capacity = 1024;

    /// The bell is an eventfd, or -1 for a link that only naps.
    explicit Inbox(std::uint16_t udp_port, int bell = -1) : udp_port_(udp_port), bell_(bell) {}

private:
    friend class Port;

    struct Letter {
        Frame frame{};
        Incoming datagram{};
    };

    std::uint16_t udp_port_;
    int bell_;
    bool armed_ = false;  ///< The next letter rings the bell.

    std::vector<Letter> queue_{capacity};  ///< A ring: fetched while another link polled.
    std::size_t first_ = 0;
    std::size_t queued_ = 0;

    std::size_t lent_ = 0;  ///< To the datapath, until the next poll.
    std::array<Frame, max_burst> frames_{};
    std::array<Incoming, max_burst> datagrams_{};
};

struct Destination {
    Neighbour* next_hop = nullptr;
    Ipv4 address{};
    std::uint16_t udp_port = 0;
};

/// One Nic with one address, shared by any number of links on any threads. Whichever link polls sorts the
/// frames for all of them, by UDP port.
class Port {
public:
    /// The frames that all inboxes together may queue, so that idle links cannot drain the Nic's pool.
    static constexpr std::size_t max_backlog = 2 * Inbox::capacity;
    /// With room for the bursts that some dozens of links have on loan.
    static constexpr std::size_t max_kept_frames = max_backlog + Neighbours::max_waiting + 56 * max_burst;

    /// `mtu` is the largest datagram.
    Port(std::unique_ptr<Nic> nic, const Ipv4& address, std::uint32_t mtu, bool wants_checksums);

    const NicTraits& nic_traits() const { return nic_->traits(); }

    void attach(Inbox& inbox);
    void detach(Inbox& inbox) noexcept;

    /// It lasts until release(). Null if memory is short.
    Neighbour* neighbour(const Ipv4& address) noexcept;
    void release(Neighbour& neighbour) noexcept;

    /// As Link::send() and Link::poll().
    std::size_t send(const Inbox& from, const Destination& to, std::span<const Outgoing> batch) noexcept;
    std::span<const Incoming> poll(Inbox& inbox) noexcept;

    /// Quiets the inbox's bell until something is queued for it. Returns the time that ARP can wait.
    Duration arm(Inbox& inbox) noexcept;

    std::map<std::string, std::uint64_t> counters() const;

private:
    std::size_t send_burst(Envelope& envelope, std::uint16_t udp_port, Neighbour& next_hop,
                           std::span<const Outgoing> burst) noexcept;
    void sort(const Frame& frame, Inbox* polling) noexcept;
    bool deliver(const Frame& frame, const Datagram& datagram, Inbox* polling) noexcept;
    void count(Rejection rejection) noexcept;
    void lend_queued(Inbox& inbox) noexcept;
    Inbox* inbox_of(std::uint16_t udp_port) const noexcept;

    std::unique_ptr<Nic> nic_;
    Station self_;
    std::uint32_t mtu_;
    Checksum checksum_;
    Neighbours neighbours_;
    std::vector<Inbox*> inboxes_;
    std::size_t backlog_ = 0;

    std::uint64_t foreign_ = 0;
    std::uint64_t malformed_ = 0;
    std::uint64_t bad_checksums_ = 0;
    std::uint64_t overflows_ = 0;
    bool warned_of_offload_ = false;
};

}  // namespace braid::driver::dpdk
