// Sleeping, the progress thread, and the program's threads.

#include <poll.h>

#include <thread>

#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {
namespace {

using namespace std::chrono_literals;

/// Each side in turn does `first` while the other does `second`, on endpoints that have no connection yet.
void take_turns(Side& side, void (*first)(Side&), void (*second)(Side&)) {
    (side.leads() ? first : second)(side);
    side.reopen();
    (side.leads() ? second : first)(side);
}

// The sleeper has no connection, no timer and no progress thread: only the device can wake it.
void wake_the_sleeper(Side& side) {
    const Buffer message = side.source(8, 0);
    side.hear();
    side.linger();
    side.send(message.bytes());
    side.flush();
}

void sleep_in_a_call(Side& side) {
    Buffer sink(8);
    side.receive(sink);
    side.tell();
    const Status status = side.queue.wait(side.time_left());
    side.expect(status == Status::ok && side.time_left() > 0s, "a message did not end the wait");
    side.complete();
    side.expect_from_peer(sink, 0);
}

void sleep_on_the_descriptor(Side& side) {
    Buffer sink(8);
    side.receive(sink);
    pollfd watched{.fd = side.queue.descriptor(), .events = POLLIN};
    side.tell();
    while (side.queue.wait(0s) != Status::ok) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(side.time_left());
        side.expect(left > 0s, "the descriptor was readable, but no message came");
        if (side.queue.prepare_wait() != Status::ok) continue;
        side.expect(poll(&watched, 1, left.count()) != 0, "a message did not make the descriptor readable");
    }
    side.complete();
    side.expect_from_peer(sink, 0);
}

void compute(Side& side) {
    Buffer source = side.source(mib, 0);
    const MemoryRegion region(side.domain, source.bytes(), {.remote_read = true});
    side.tell(region.key());
    side.hear_without_polling();
}

void read_from_the_busy(Side& side) {
    Buffer sink(mib);
    const RemoteMemory source{side.hear()};
    side.linger();
    side.post([&] { return side.endpoint.read(side.peer, sink.bytes(), source); });
    side.complete();
    side.expect_from_peer(sink, 0);
    side.tell();
}

constexpr std::size_t piece = 8 * kib;
constexpr std::size_t pieces = 500;

void receive_late(Side& side) {
    side.exchange(8, 0);
    side.meet();
    side.hear_without_polling();
    Buffer sink(pieces * piece);
    for (std::size_t i = 0; i < pieces; ++i)
        side.post([&] { return side.endpoint.receive(sink.bytes().subspan(i * piece, piece)); });
    for (std::size_t i = 0; i < pieces; ++i) side.complete();
    side.expect_from_peer(sink, 1);
}

void send_to_the_stalled(Side& side) {
    side.exchange(8, 0);
    side.meet();
    const Buffer messages = side.source(pieces * piece, 1);
    for (std::size_t i = 0; i < pieces; ++i) side.send(messages.bytes().subspan(i * piece, piece));
    side.linger();
    side.tell();
    side.flush();
}

/// Writes, flushes and reads back, again and again. Returns what went wrong, if anything did.
std::string write_and_read_back(Side& side, RemoteMemory place, Buffer& source, Buffer& sink) {
    const auto flushed = [&](Status posted) {
        return posted == Status::ok ? side.endpoint.flush(side.time_left()) : posted;
    };
    for (std::uint64_t round = 0; round < 10; ++round) {
        source = side.source(source.size(), place.offset + round);
        Status status = flushed(side.endpoint.write(side.peer, source.bytes(), place, {.quiet = true}));
        if (status == Status::ok)
            status = flushed(side.endpoint.read(side.peer, sink.bytes(), place, {.quiet = true}));
        if (status != Status::ok) return describe(status);
        if (std::string difference = sink.difference_from(source.bytes()); !difference.empty())
            return difference;
    }
    return {};
}

void threads(Side& side) {
    constexpr std::size_t size = 100 * kib;
    struct Lane {
        Buffer source{size};
        Buffer sink{size};
        std::string failure;
        std::jthread thread;
    };
    std::array<Lane, 4> lanes;
    Buffer target(lanes.size() * size);
    const MemoryRegion region(side.domain, target.bytes(), {.remote_read = true, .remote_write = true});
    RemoteMemory place{side.meet(region.key())};
    for (Lane& lane : lanes) {
        lane.thread = std::jthread([&side, &lane, place] {
            lane.failure = write_and_read_back(side, place, lane.source, lane.sink);
        });
        place.offset += size;
    }
    for (Lane& lane : lanes) {
        lane.thread.join();
        if (!lane.failure.empty()) side.fail(lane.failure);
    }
    side.meet();
}

}  // namespace

std::vector<Check> progress_checks() {
    return {
        {.name = "wait",
         .promise = "A message ends a blocking wait",
         .body = [](Side& side) { take_turns(side, sleep_in_a_call, wake_the_sleeper); },
         .has_progress_thread = false},
        {.name = "descriptor",
         .promise = "A message makes the queue's descriptor readable",
         .body = [](Side& side) { take_turns(side, sleep_on_the_descriptor, wake_the_sleeper); },
         .has_progress_thread = false},
        {.name = "keeper",
         .promise = "A program that computes still serves RMA",
         .body = [](Side& side) { take_turns(side, compute, read_from_the_busy); }},
        {.name = "stall",
         .promise = "A receiver that stops polling is back-pressure, not an error",
         .body = [](Side& side) { take_turns(side, receive_late, send_to_the_stalled); },
         .has_progress_thread = false},
        {.name = "threads",
         .promise = "Flush is exact among four threads",
         .body = threads,
         .has_threads = true},
    };
}

}  // namespace braid::tools::selftest
