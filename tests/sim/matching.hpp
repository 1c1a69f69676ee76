// The reference model of message matching. It needs no arrival order: taken in the order of their posting,
// each receive gets its sender's oldest message that it accepts and no earlier receive has got.
#pragma once

#include <optional>
#include <vector>

#include <braid/endpoint.hpp>

#include "tests/sim/buffer.hpp"

namespace braid::sim {

/// Its payload is pattern(id).
struct Message {
    std::uint64_t id = 0;
    PeerId from = any_peer;
    std::optional<std::uint64_t> tag{};
    std::optional<std::uint64_t> data{};
    std::uint64_t length = 0;
    bool must_arrive = false;
    bool must_not_arrive = false;
};

/// What one receive got.
struct Match {
    std::uint64_t receive = 0;  ///< Its id. Ids rise in the order of posting.
    std::size_t offset = 0;     ///< In a multi-receive buffer.
    ReceiveOptions wanted;
    Arrival arrival;
    Buffer bytes;  ///< As many as fitted.
};

bool accepts(const ReceiveOptions& wanted, PeerId from, std::optional<std::uint64_t> tag);

/// Checks all that one endpoint received against all that was sent to it, which is in the order of sending:
/// each message arrives at most once, intact, in order if `ordered`, and for certain if it must.
void check_matches(const std::vector<Message>& sent, std::vector<Match> matches, bool ordered);

}  // namespace braid::sim
