// The tests. To add one, write its two sides and give it a row in the table in tests.cpp.
#pragma once

#include <chrono>
#include <span>
#include <string_view>
#include <vector>

#include "tools/perf/channel.hpp"
#include "tools/perf/pattern.hpp"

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

/// One side's state during a plan.
class Round {
public:
    /// `memory` grows as needed. Rounds share it, so that the warm-up takes its page faults.
    Round(Channel& its_channel, const Plan& its_plan, std::vector<std::byte>& memory);

    /// Message i has slot i % window, for its buffer and its request.
    std::uint64_t offset(std::uint64_t i) const { return i % plan.window * stride_; }
    Bytes buffer(std::uint64_t i) const { return memory_.subspan(offset(i), plan.size); }
    Request& request(std::uint64_t i) { return requests_[i % plan.window]; }
    Bytes memory() const { return memory_; }

    void fill(Bytes message, std::uint64_t i) const { pattern(i).fill(message); }
    void check(ConstBytes message, std::uint64_t i) {
        damaged += message.size() != plan.size || !pattern(i).is_in(message);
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

    Channel& channel;
    const Plan plan;
    std::uint64_t damaged = 0;
    /// When the client began to send. The round ends when the server reports.
    Clock::time_point start;
    std::vector<Clock::duration> round_trips;

private:
    Pattern pattern(std::uint64_t i) const { return {plan.first_number + i, plan.check}; }

    std::size_t stride_;
    Bytes memory_;
    std::vector<Request> requests_;
};

enum class Kind : std::uint8_t {
    ping_pong,      ///< Times each round trip, and reports half of it.
    one_at_a_time,  ///< Times each operation, from post to completion.
    stream,
    two_streams,  ///< One each way.
    incast,       ///< Among the ranks of a job, as is the next.
    all_to_all,
};

enum class Uses : std::uint8_t { messages, rma, atomics, braid_alone };

struct Test {
    std::string_view name;
    std::string_view title;
    Kind kind;
    Uses uses;
    std::string_view default_sizes;
    std::uint64_t default_window;  ///< For each stream.
    void (*client)(Round&) = nullptr;
    void (*server)(Round&) = nullptr;

    bool is_latency() const { return kind == Kind::ping_pong || kind == Kind::one_at_a_time; }
    bool needs_launcher() const { return kind == Kind::incast || kind == Kind::all_to_all; }
    /// In how many directions a pair sends. Each has its own slots.
    std::uint64_t directions() const { return kind == Kind::ping_pong || kind == Kind::two_streams ? 2 : 1; }
    std::uint32_t index() const;
};

std::span<const Test> all_tests();

// Those that only Braid can run, in braid_tests.cpp.
void make_calls(Round& round);
void serve_calls(Round& round);
void write_pages(Round& round);
void take_pages(Round& round);

/// Throws, listing the names.
const Test& find_test(std::string_view name);

}  // namespace braid::tools::perf
