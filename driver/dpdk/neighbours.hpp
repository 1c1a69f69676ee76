#pragma once

#include <map>
#include <vector>

#include "driver/dpdk/frames.hpp"
#include "driver/dpdk/nic.hpp"
#include "driver/time.hpp"

namespace braid::driver::dpdk {

struct Neighbour {
    Station station{};
    bool known = false;  ///< Whether `station.mac` is known.
    Time ask_at{};       ///< A send after this time also sends an ARP request.
    std::uint32_t users = 0;
};

/// A port's ARP: asks, answers, and keeps frames until their next hop is known. Needs the Nic's lock.
class Neighbours {
public:
    static constexpr std::size_t max_waiting = 256;
    static constexpr Duration ask_again_after = std::chrono::milliseconds(20);

    Neighbours(Nic& nic, const Station& self);
    Neighbours(const Neighbours&) = delete;
    Neighbours& operator=(const Neighbours&) = delete;
    ~Neighbours();

    /// The entry lasts at least until release(). Null if memory is short.
    Neighbour* find_or_add(const Ipv4& address) noexcept;
    void release(Neighbour& neighbour) noexcept;
    std::size_t size() const { return table_.size(); }

    /// To be called before sending through a neighbour.
    void use(Neighbour& neighbour, Time now) noexcept {
        if (now >= neighbour.ask_at) ask(neighbour, now);
    }

    /// Takes frames for a neighbour that is not known yet. They go out when it answers, or are lost.
    void hold(Neighbour& neighbour, std::span<const Frame> frames, Time now) noexcept;

    void hear(const Arp& arp, Time now) noexcept;

    /// Takes a new MAC for the port, and tells the neighbours (RFC 5227, section 3).
    void announce(const Mac& mac) noexcept;

    bool waiting() const { return !waiting_.empty(); }
    /// Asks again for those that frames wait for, and gives up on old frames.
    void tick(Time now) noexcept;

    std::uint64_t lost() const { return lost_; }

private:
    struct Waiting {
        Frame frame;
        Neighbour* neighbour;
        Time give_up_at;
    };

    void forget_unused() noexcept;
    void ask(Neighbour& neighbour, Time now) noexcept;
    void send(const Arp& arp) noexcept;
    void lose(std::span<const Frame> frames) noexcept;

    Nic& nic_;
    Station self_;
    std::map<Ipv4, Neighbour> table_;
    std::size_t forget_at_;  ///< The table size at which unused entries are dropped.
    std::vector<Waiting> waiting_;
    Time ticked_at_{};
    std::uint64_t lost_ = 0;
};

}  // namespace braid::driver::dpdk
