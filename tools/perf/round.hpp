// One run of one test at one size: its buffers, and its data check.
#pragma once

#include <chrono>
#include <vector>

#include "tools/perf/channel.hpp"
#include "tools/perf/pattern.hpp"
#include "tools/perf/workspace.hpp"

namespace braid::tools::perf {

using Clock = std::chrono::steady_clock;

inline constexpr std::uint64_t max_size = std::uint64_t{8} << 30;

/// One run of one test at one size, as the client asks it of the server.
struct Plan {
    std::uint32_t test;  ///< Its index in all_tests(), or end_of_tests.
    Check check;
    std::uint64_t size;
    std::uint64_t count;
    std::uint64_t window;        ///< Slots: operations under way at once, in all directions.
    std::uint64_t first_number;  ///< Numbers go on from round to round, so an old message never passes.
};
inline constexpr std::uint32_t end_of_tests = UINT32_MAX;

/// In a stream among ranks, the sender is the client.
enum class Role : std::uint8_t { client, server };

/// One side's state during a plan.
class Round {
public:
    Round(Channel& its_channel, const Plan& its_plan, Workspace& workspace, Role role);

    /// Message i has slot i % window, for its buffer and its request.
    std::uint64_t offset(std::uint64_t i) const { return i % plan.window * stride_; }
    Bytes buffer(std::uint64_t i) const { return memory_.subspan(offset(i), plan.size); }
    Request& request(std::uint64_t i) { return requests_[i % plan.window]; }
    Bytes memory() const { return memory_; }

    void fill(Bytes message, std::uint64_t i) const {
        if (plan.check != Check::untimed) workspace_.fill(message, pattern(i));
    }
    void check(ConstBytes message, std::uint64_t i) {
        if (message.size() != plan.size) {
            ++damaged;
        } else if (plan.check == Check::untimed) {
            arrivals_[i % plan.window] = message;
        } else {
            damaged += !workspace_.holds(message, pattern(i));
        }
    }
    /// A server first says that it is ready, with the start of its memory where the test needs one.
    void announce_ready(Place memory = {}) { channel.tell(memory); }
    Place await_server() {
        const auto memory = channel.hear<Place>();
        start = Clock::now();
        return memory;
    }

    /// Waits for everything under way.
    void drain();
    /// Makes the checks that Check::untimed has put off. Call it when the clock has stopped.
    std::uint64_t count_damaged_slots();

    Channel& channel;
    const Plan plan;
    std::uint64_t damaged = 0;
    /// When the client began to send. The round ends when the server reports.
    Clock::time_point start;
    std::vector<Clock::duration> round_trips;

private:
    Pattern pattern(std::uint64_t i) const { return {plan.first_number + i, plan.check}; }
    Pattern pattern_of_slot(std::uint64_t slot, Role owner) const;

    Workspace& workspace_;
    Role role_;
    std::size_t stride_;
    Bytes memory_;
    std::vector<Request> requests_;
    std::vector<ConstBytes> arrivals_;  ///< For Check::untimed: the last message from each slot of the peer.
};

}  // namespace braid::tools::perf
