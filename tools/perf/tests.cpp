#include "tools/perf/tests.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace braid::tools::perf {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t page = 4096;

// A server first says that it is ready, with the start of its memory where the test needs one.
Place await_server(Round& round) {
    const auto memory = round.channel.hear<Place>();
    round.start = Clock::now();
    return memory;
}

void announce_ready(Round& round, Place memory = {}) {
    round.channel.tell(memory);
}

/// Waits for the receive in slot `slot`, and checks that it holds message `i`.
void check_received(Round& round, std::uint64_t slot, std::uint64_t i) {
    round.channel.wait(round.request(slot));
    round.check(round.buffer(slot).first(round.request(slot).length), i);
}

// Round trips use two slots. Even messages go out, and odd ones come back.
constexpr std::uint64_t outgoing = 0;
constexpr std::uint64_t incoming = 1;

void send_one(Round& round, std::uint64_t i) {
    round.channel.wait(round.request(outgoing));
    round.fill(round.buffer(outgoing), i);
    round.channel.send_alone(Lane::data, round.buffer(outgoing), round.request(outgoing));
}

void expect_one(Round& round) {
    round.channel.receive(Lane::data, round.buffer(incoming), round.request(incoming));
}

void ping(Round& round) {
    round.round_trips.resize(round.plan.count);
    await_server(round);
    Clock::time_point before = round.start;
    for (std::uint64_t i = 0; i < round.plan.count; ++i) {
        send_one(round, 2 * i);
        expect_one(round);
        check_received(round, incoming, 2 * i + 1);
        const Clock::time_point now = Clock::now();
        round.round_trips[i] = now - before;
        before = now;
    }
}

void pong(Round& round) {
    expect_one(round);
    announce_ready(round);
    for (std::uint64_t i = 0; i < round.plan.count; ++i) {
        check_received(round, incoming, 2 * i);
        send_one(round, 2 * i + 1);
        if (i + 1 < round.plan.count) expect_one(round);
    }
}

void stream_out(Round& round) {
    await_server(round);
    for (std::uint64_t i = 0; i < round.plan.count; ++i) {
        round.channel.wait(round.request(i));
        round.fill(round.buffer(i), i);
        round.channel.send(Lane::data, round.buffer(i), round.request(i));
    }
}

void stream_in(Round& round) {
    const Plan& plan = round.plan;
    for (std::uint64_t i = 0; i < std::min(plan.window, plan.count); ++i) {
        round.channel.receive(Lane::data, round.buffer(i), round.request(i));
    }
    announce_ready(round);
    for (std::uint64_t i = 0; i < plan.count; ++i) {
        check_received(round, i, i);
        if (i + plan.window < plan.count)
            round.channel.receive(Lane::data, round.buffer(i), round.request(i));
    }
}

/// The server takes no part in RMA: it waits to hear that the client has finished.
void lend_memory(Round& round) {
    announce_ready(round, round.channel.expose(round.memory()));
    round.channel.hear<bool>();
    round.channel.expose({});
}

void write_out(Round& round) {
    const Place memory = await_server(round);
    for (std::uint64_t i = 0; i < round.plan.count; ++i) {
        round.channel.wait(round.request(i));
        round.fill(round.buffer(i), i);
        round.channel.write(round.buffer(i), memory + round.offset(i), round.request(i));
    }
    round.drain();
    round.channel.tell(true);
}

void be_written(Round& round) {
    lend_memory(round);
    const Plan& plan = round.plan;
    for (std::uint64_t i = plan.count - std::min(plan.window, plan.count); i < plan.count; ++i) {
        round.check(round.buffer(i), i);
    }
}

void read_in(Round& round) {
    const Place memory = await_server(round);
    const Plan& plan = round.plan;
    for (std::uint64_t i = 0; i < plan.count + plan.window; ++i) {
        round.channel.wait(round.request(i));
        if (i >= plan.window) round.check(round.buffer(i), i % plan.window);
        if (i >= plan.count) continue;
        // Overwrites what the slot's last read left, which would pass the check again.
        round.fill(round.buffer(i), i % plan.window + 1);
        round.channel.read(round.buffer(i), memory + round.offset(i), round.request(i));
    }
    round.channel.tell(true);
}

void be_read(Round& round) {
    for (std::uint64_t slot = 0; slot < round.plan.window; ++slot) round.fill(round.buffer(slot), slot);
    lend_memory(round);
}

constexpr std::string_view bulk_sizes = "4k,16k,64k,256k,1m,4m";

constexpr Test tests[] = {
    {"latency", "Latency, as half a round trip", "8,64,512,4k,32k,256k", 0, ping, pong},
    {"rate", "Message rate", "8,64,512", 256, stream_out, stream_in},
    {"bandwidth", "Bandwidth", bulk_sizes, 64, stream_out, stream_in},
    {"write", "RMA writes", bulk_sizes, 64, write_out, be_written, true},
    {"read", "RMA reads", bulk_sizes, 64, read_in, be_read, true},
};

}  // namespace

Round::Round(Channel& its_channel, const Plan& its_plan, std::vector<std::byte>& memory)
    : channel(its_channel),
      plan(its_plan),
      stride_(std::max<std::size_t>((plan.size + cache_line - 1) / cache_line, 1) * cache_line),
      requests_(plan.window) {
    const std::size_t bytes = stride_ * plan.window;
    if (memory.size() < bytes + page) memory.resize(bytes + page);
    void* first = memory.data();
    std::size_t room = memory.size();
    memory_ = {static_cast<std::byte*>(std::align(page, bytes, first, room)), bytes};
}

void Round::drain() {
    for (Request& pending : requests_) channel.wait(pending);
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
