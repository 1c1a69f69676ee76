#include "tools/perf/tests.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace braid::tools::perf {
namespace {

/// Waits for the receive in slot `slot`, and checks that it holds message `i`.
void check_received(Round& round, std::uint64_t slot, std::uint64_t i) {
    round.channel.wait(round.request(slot));
    round.check(round.buffer(slot).first(round.request(slot).length), i);
}

// Round trips use two slots. Even messages go out from the client, and odd ones come back.
constexpr std::uint64_t outgoing = 0;
constexpr std::uint64_t incoming = 1;

void send_one(Round& round, std::uint64_t slot, std::uint64_t i) {
    round.channel.wait(round.request(slot));
    round.fill(round.buffer(slot), i);
    round.channel.send_alone(Lane::data, round.buffer(slot), round.request(slot));
}

void expect_one(Round& round, std::uint64_t slot) {
    round.channel.receive(Lane::data, round.buffer(slot), round.request(slot));
}

/// Calls `step` for each iteration, and keeps the time that it took.
template <class Step>
void time_each(Round& round, Step step) {
    Clock::time_point before = round.start;
    for (std::uint64_t i = 0; i < round.plan.count; ++i) {
        step(i);
        const Clock::time_point now = Clock::now();
        round.round_trips[i] = now - before;
        before = now;
    }
}

void ping(Round& round) {
    round.round_trips.resize(round.plan.count);
    round.await_server();
    time_each(round, [&](std::uint64_t i) {
        send_one(round, outgoing, 2 * i);
        expect_one(round, incoming);
        check_received(round, incoming, 2 * i + 1);
    });
}

void pong(Round& round) {
    expect_one(round, outgoing);
    round.announce_ready();
    for (std::uint64_t i = 0; i < round.plan.count; ++i) {
        check_received(round, outgoing, 2 * i);
        send_one(round, incoming, 2 * i + 1);
        if (i + 1 < round.plan.count) expect_one(round, outgoing);
    }
}

[[gnu::always_inline]] inline void send_in_turn(Round& round, std::uint64_t i) {
    round.channel.wait(round.request(i));
    round.fill(round.buffer(i), i);
    round.channel.send(Lane::data, round.buffer(i), round.request(i));
}

/// Posts a receive for message `i`, if it is one of the first `total`.
[[gnu::always_inline]] inline void expect_in_turn(Round& round, std::uint64_t i, std::uint64_t total) {
    if (i < total) round.channel.receive(Lane::data, round.buffer(i), round.request(i));
}

void stream_out(Round& round) {
    round.await_server();
    for (std::uint64_t i = 0; i < round.plan.count; ++i) send_in_turn(round, i);
}

void stream_in(Round& round) {
    const Plan& plan = round.plan;
    for (std::uint64_t i = 0; i < plan.window; ++i) expect_in_turn(round, i, plan.count);
    round.announce_ready();
    for (std::uint64_t i = 0; i < plan.count; ++i) {
        check_received(round, i, i);
        expect_in_turn(round, i + plan.window, plan.count);
    }
}

/// The client sends the even messages, and the server the odd ones.
template <std::uint64_t own>
void stream_both_ways(Round& round) {
    constexpr std::uint64_t other = 1 - own;
    const std::uint64_t slots = round.plan.window;
    const std::uint64_t total = 2 * round.plan.count;
    for (std::uint64_t i = other; i < slots; i += 2) expect_in_turn(round, i, total);
    if (own == outgoing) round.await_server();
    if (own == incoming) round.announce_ready();

    // Sends run a window ahead of receives, and no further, so the two sides cannot deadlock.
    std::uint64_t next_out = own;
    for (std::uint64_t next_in = other; next_in < total; next_in += 2) {
        const std::uint64_t limit = std::min(next_in - other + slots, total);
        for (; next_out < limit; next_out += 2) send_in_turn(round, next_out);
        check_received(round, next_in, next_in);
        expect_in_turn(round, next_in + slots, total);
    }
}

// One-sided operations. For each kind, the server calls prepare() before the round and inspect() after it,
// and the client calls post() for each operation and check() when that has ended.

class Writes {
public:
    explicit Writes(Round& round) : round_(round) {}

    void prepare() {}
    void post(std::uint64_t i, Place target) {
        round_.fill(round_.buffer(i), i);
        round_.channel.write(round_.buffer(i), target, round_.request(i));
    }
    void check(std::uint64_t) {}
    void inspect() {
        const Plan& plan = round_.plan;
        for (std::uint64_t i = plan.count - std::min(plan.window, plan.count); i < plan.count; ++i) {
            round_.check(round_.buffer(i), i);
        }
    }

private:
    Round& round_;
};

class Reads {
public:
    explicit Reads(Round& round) : round_(round) {}

    void prepare() {
        for (std::uint64_t slot = 0; slot < round_.plan.window; ++slot)
            round_.fill(round_.buffer(slot), slot);
    }
    void post(std::uint64_t i, Place source) {
        // Overwrites what the slot's last read left, which would pass the check again.
        round_.fill(round_.buffer(i), i % round_.plan.window + 1);
        round_.channel.read(round_.buffer(i), source, round_.request(i));
    }
    void check(std::uint64_t i) { round_.check(round_.buffer(i), i % round_.plan.window); }
    void inspect() {}

private:
    Round& round_;
};

/// Each slot has a word at the server, which each operation moves on by one step. So every fetched value is
/// known in advance, even if the transport does not order atomics, and one that is lost or repeated shows.
template <AtomicKind kind>
class Atomics {
public:
    explicit Atomics(Round& round) : round_(round), words_(round.plan.window) {}

    void prepare() {
        for (std::uint64_t slot = 0; slot < words_.size(); ++slot) word_of(slot) = value_before(slot);
    }
    void post(std::uint64_t i, Place target) {
        const std::uint64_t before = value_before(i);
        const std::uint64_t after = value_before(i + words_.size());
        AtomicWords& words = words_[i % words_.size()];
        words.operand = kind == AtomicKind::fetch_add ? after - before : after;
        words.compare = before;
        words.fetched = ~before;
        round_.channel.atomic(kind, words, target, round_.request(i));
    }
    void check(std::uint64_t i) { round_.damaged += words_[i % words_.size()].fetched != value_before(i); }
    void inspect() {
        const Plan& plan = round_.plan;
        for (std::uint64_t i = plan.count; i < plan.count + plan.window; ++i) {
            round_.damaged += word_of(i) != value_before(i);
        }
    }

private:
    /// Spread over all 64 bits, so that carries count.
    std::uint64_t value_before(std::uint64_t i) const { return scatter(round_.plan.first_number + i); }
    std::uint64_t& word_of(std::uint64_t i) {
        return *reinterpret_cast<std::uint64_t*>(&round_.memory()[round_.offset(i)]);
    }

    Round& round_;
    std::vector<AtomicWords> words_;
};

using Adds = Atomics<AtomicKind::fetch_add>;
using Swaps = Atomics<AtomicKind::compare_swap>;

/// The server takes no part: it waits to hear that the client has finished.
template <class Operations>
void serve_memory(Round& round) {
    Operations operations(round);
    operations.prepare();
    round.announce_ready(round.channel.expose(round.memory()));
    round.channel.hear<bool>();
    round.channel.expose({});
    operations.inspect();
}

template <class Operations>
void in_a_stream(Round& round) {
    const Plan& plan = round.plan;
    Operations operations(round);
    const Place memory = round.await_server();
    for (std::uint64_t i = 0; i < plan.count + plan.window; ++i) {
        round.channel.wait(round.request(i));
        if (i >= plan.window) operations.check(i - plan.window);
        if (i < plan.count) operations.post(i, memory + round.offset(i));
    }
    round.channel.tell(true);
}

template <class Operations>
void singly(Round& round) {
    Operations operations(round);
    round.round_trips.resize(round.plan.count);
    const Place memory = round.await_server();
    time_each(round, [&](std::uint64_t i) {
        operations.post(i, memory + round.offset(i));
        round.channel.wait(round.request(i));
        operations.check(i);
    });
    round.channel.tell(true);
}

constexpr std::string_view latency_sizes = "8,64,512,4k,32k,256k";
constexpr std::string_view bulk_sizes = "4k,16k,64k,256k,1m,4m";
constexpr std::string_view job_sizes = "4k,64k,1m";

using enum Kind;
using enum Uses;

// clang-format off
constexpr Test tests[] = {
    {"latency", "Latency, as half a round trip",
     ping_pong, messages, latency_sizes, 1, ping, pong},
    {"rate", "Message rate",
     stream, messages, "8,64,512", 256, stream_out, stream_in},
    {"bandwidth", "Bandwidth",
     stream, messages, bulk_sizes, 64, stream_out, stream_in},
    {"bidirectional", "Bandwidth, as the sum of both directions",
     two_streams, messages, bulk_sizes, 64, stream_both_ways<outgoing>, stream_both_ways<incoming>},
    {"write", "RMA writes",
     stream, rma, bulk_sizes, 64, in_a_stream<Writes>, serve_memory<Writes>},
    {"read", "RMA reads",
     stream, rma, bulk_sizes, 64, in_a_stream<Reads>, serve_memory<Reads>},
    {"write-latency", "RMA write latency, as a whole round trip",
     one_at_a_time, rma, latency_sizes, 1, singly<Writes>, serve_memory<Writes>},
    {"read-latency", "RMA read latency, as a whole round trip",
     one_at_a_time, rma, latency_sizes, 1, singly<Reads>, serve_memory<Reads>},
    {"atomic-latency", "Fetch-and-add latency, as a whole round trip",
     one_at_a_time, atomics, "8", 1, singly<Adds>, serve_memory<Adds>},
    {"swap-latency", "Compare-and-swap latency, as a whole round trip",
     one_at_a_time, atomics, "8", 1, singly<Swaps>, serve_memory<Swaps>},
    {"atomic-rate", "Fetch-and-add rate",
     stream, atomics, "8", 256, in_a_stream<Adds>, serve_memory<Adds>},
    {"incast", "Incast, from every other rank to rank 0",
     incast, messages, job_sizes, 16},
    {"all-to-all", "All-to-all, from every rank to every other",
     all_to_all, messages, job_sizes, 16},
    {"rpc", "RPC latency, as a whole round trip",
     one_at_a_time, braid_alone, "32,512,4k,32k,256k", 1, make_calls, serve_calls},
    {"pages", "Pages, written in batches of one window",
     stream, braid_alone, "4k,32k,256k", 1024, write_pages, take_pages},
};
// clang-format on

}  // namespace

std::uint32_t Test::index() const {
    return static_cast<std::uint32_t>(this - tests);
}

std::span<const Test> all_tests() {
    return tests;
}

const Test& find_test(std::string_view name) {
    std::string names;
    for (const Test& test : tests) {
        if (test.name == name) return test;
        names += fmt::format("{}{}", names.empty() ? "" : ", ", test.name);
    }
    throw std::runtime_error(fmt::format("there is no test '{}'; choose from {}", name, names));
}

}  // namespace braid::tools::perf
