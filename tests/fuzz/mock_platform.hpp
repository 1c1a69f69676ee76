// A link and a platform on which nothing happens unless a fuzzer says so.
#pragma once

#include <deque>

#include "datapath/progress/platform.hpp"
#include "driver/rdma.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz {

/// What an endpoint's link has sent and is about to receive. It outlives the link.
struct LinkState {
    struct Sent {
        Buffer bytes;
        std::uint64_t cookie = 0;
        driver::Route route = 0;
    };

    /// The bits for set_conditions().
    static constexpr std::uint8_t marks = 1;
    static constexpr std::uint8_t full = 2;
    static constexpr std::uint8_t slow_copies = 4;
    static constexpr std::uint8_t failing_copies = 8;
    static constexpr std::uint8_t narrow = 16;
    static constexpr std::uint8_t broken_routes = 0xe0;  ///< Needs all three bits, so it is rare.

    void set_conditions(std::uint8_t bits);
    bool is_reliable() const { return traits.reliability == driver::Reliability::reliable; }
    bool passes(ConstBytes packet) const { return !is_narrow || packet.size() <= driver::min_mtu; }

    /// Takes a packet out of `sent`. A reliable link will report whether it was delivered.
    Buffer take(std::size_t index, bool delivered);

    driver::Traits traits;
    driver::RdmaTraits rdma;
    std::deque<Sent> sent;
    std::vector<Buffer> arriving;
    std::vector<Sent> delivered;
    std::vector<Sent> refused;

    bool congested = false;
    bool is_full = false;    ///< Sends, connections and copies are refused.
    bool is_narrow = false;  ///< Large packets vanish on their way here.
    bool copies_wait = false;
    bool copies_fail = false;
    bool routes_fail = false;  ///< For one poll.
};

/// Its links have these states, and its clock is `now`, which a sleep moves on.
std::unique_ptr<progress::Platform> mock_platform(std::span<LinkState> links, Time& now, std::uint64_t seed);

}  // namespace braid::fuzz
