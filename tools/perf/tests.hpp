// The tests. To add one, write its two sides and give it a row in the table in tests.cpp.
#pragma once

#include <span>
#include <string_view>

#include "tools/perf/round.hpp"

namespace braid::tools::perf {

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
    /// Braid refuses atomics on GPU memory, and RPC has buffers of its own.
    bool takes_gpu_memory() const { return uses != Uses::atomics && name != "rpc"; }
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
