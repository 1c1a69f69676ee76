#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "driver/dpdk/neighbours.hpp"
#include "driver/link.hpp"
#include "driver/list.hpp"

namespace braid::driver::dpdk {

/// The frames that have arrived for one link. Its EthernetPort manages it, under the Nic's lock.
class LinkQueue : public Hook<LinkQueue> {
public:
    static constexpr std::size_t capacity = 1024;

    /// `wakeup` is an eventfd, or -1 for a link that sleeps on a timer.
    explicit LinkQueue(std::uint16_t source_port, int wakeup = -1)
        : source_port_(source_port), wakeup_(wakeup) {}

private:
    friend class EthernetPort;

    struct Queued {
        Frame frame{};
        Incoming datagram{};
    };

    Queued& at(std::size_t position) { return ring_[(first_ + position) % capacity]; }

    std::uint16_t source_port_;  ///< Of path 0.
    int wakeup_;
    bool armed_ = false;  ///< The next frame that is queued signals `wakeup_`.

    std::vector<Queued> ring_{capacity};  ///< Frames that were fetched while another link polled.
    std::size_t first_ = 0;
    std::size_t queued_ = 0;

    std::size_t lent_ = 0;  ///< Frames that the last poll returned, which the next one frees.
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
class EthernetPort {
public:
    /// The most frames in all queues together, so that idle links cannot drain the Nic's pool.
    static constexpr std::size_t max_backlog = 2 * LinkQueue::capacity;
    /// Includes one burst for each of 56 links, which holds it between two polls.
    static constexpr std::size_t max_kept_frames = max_backlog + Neighbours::max_waiting + 56 * max_burst;

    /// `mtu` is the largest datagram.
    EthernetPort(std::unique_ptr<Nic> nic, const Ipv4& address, std::uint32_t mtu, bool wants_checksums);

    const NicTraits& nic_traits() const { return nic_traits_; }

    /// Datagrams for this UDP port go to the queue, which may have any number of ports. Throws Error.
    void bind(std::uint16_t udp_port, LinkQueue& queue);
    /// Drops what is queued for the port, as closing a socket would.
    void unbind(std::uint16_t udp_port) noexcept;
    /// Forgets the queue and frees its frames. Its ports stay claimed unless they were unbound.
    void detach(LinkQueue& queue) noexcept;

    /// It lasts until release(). Null if memory is short.
    Neighbour* neighbour(const LinkQueue& of, const Ipv4& address) noexcept;
    void release(const LinkQueue& of, Neighbour& neighbour) noexcept;

    /// As Link::send() and Link::poll().
    std::size_t send(const LinkQueue& from, const Destination& to, std::span<const Outgoing> batch) noexcept;
    std::span<const Incoming> poll(LinkQueue& queue) noexcept;

    /// Clears the queue's wake-up descriptor until a frame is queued. Returns the time that ARP can wait.
    Duration arm(LinkQueue& queue) noexcept;

    std::map<std::string, std::uint64_t> counters() const;

private:
    std::size_t send_burst(Envelope& envelope, std::uint16_t udp_port, Neighbour& next_hop,
                           std::span<const Outgoing> burst) noexcept;
    void sort(const Frame& frame, LinkQueue* polling) noexcept;
    bool deliver(const Frame& frame, const Datagram& datagram, LinkQueue* polling) noexcept;
    void count(Rejection rejection) noexcept;
    void bias_lock() noexcept;
    void lend_queued(LinkQueue& queue) noexcept;
    LinkQueue* queue_of(std::uint16_t udp_port) const noexcept;

    std::unique_ptr<Nic> nic_;
    const NicTraits& nic_traits_;
    Station self_;
    std::uint32_t mtu_;
    Checksum checksum_;
    Neighbours neighbours_;
    std::unordered_map<std::uint16_t, LinkQueue*> queues_;  ///< By UDP port.
    List<LinkQueue, LinkQueue> links_;
    std::size_t backlog_ = 0;
    /// The time of a recent poll. It is exact enough for send() to tell that an ARP entry is old.
    Time recent_time_{};
    unsigned polls_ = 0;

    std::uint64_t foreign_ = 0;
    std::uint64_t malformed_ = 0;
    std::uint64_t bad_checksums_ = 0;
    std::uint64_t overflows_ = 0;
    bool warned_of_offload_ = false;
};

}  // namespace braid::driver::dpdk
