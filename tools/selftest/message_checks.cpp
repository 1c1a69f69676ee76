// Sends and receives.

#include <algorithm>

#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {
namespace {

std::size_t agree_on_mtu(Side& side) {
    std::size_t mtu = 0;
    for (const PeerStatistics& peer : side.endpoint.peer_statistics()) {
        for (const RailStatistics& rail : peer.rails) {
            if (rail.in_use) mtu = std::max<std::size_t>(mtu, rail.mtu);
        }
    }
    side.expect(mtu > 0, "the connection has no rail in use");
    return std::min<std::size_t>(mtu, side.meet(mtu));
}

// The boundaries: what fits in a descriptor, in a packet with its headers, and in each protocol.
void sizes(Side& side) {
    constexpr std::size_t past_any_descriptor = 260;
    constexpr std::size_t past_any_headers = 80;
    for (std::size_t size = 0; size <= past_any_descriptor; ++size) side.exchange(size, size);
    const std::size_t mtu = agree_on_mtu(side);
    for (std::size_t size = mtu - past_any_headers; size <= mtu + 1; ++size) side.exchange(size, size);
    for (std::size_t power = 512; power <= 2 * mib; power *= 2) {
        for (const std::size_t size : {power - 1, power, power + 1}) side.exchange(size, size);
    }
}

/// Cuts the bytes into as many parts as a list may have, each `1 / divisor` of what is left.
template <class Span>
std::array<Span, max_parts> cut(Span whole, std::size_t divisor) {
    std::array<Span, max_parts> parts;
    for (Span& part : parts) {
        part = &part == &parts.back() ? whole : whole.first(whole.size() / divisor);
        whole = whole.subspan(part.size());
    }
    return parts;
}

void scatter(Side& side) {
    for (const std::size_t size : {std::size_t{30}, 20 * kib, mib}) {
        const Buffer message = side.source(size, size);
        Buffer sink(size);
        const auto sink_parts = cut(sink.bytes(), 3);
        const auto parts = cut(message.bytes(), 5);
        side.post([&] { return side.endpoint.receive(sink_parts); });
        side.post([&] { return side.endpoint.send(side.peer, parts, {.data = ~size, .quiet = true}); });
        const Completion received = side.complete();
        side.expect(received.has_data && received.data == ~size, "the remote data is wrong");
        side.expect_from_peer(sink, size);
        side.flush();
    }
}

// Enough packets that the rings of a device wrap, and the connection's counters too.
void burst(Side& side) {
    constexpr std::array<std::size_t, 7> lengths = {0, 8, 24, 100, 700, 3000, 9000};
    constexpr std::size_t count = 2100;
    for (std::uint64_t first = 0; first < 4 * count; first += count) {
        std::deque<Buffer> sinks;
        std::deque<Buffer> messages;
        for (std::size_t i = 0; i < count; ++i) {
            Buffer& sink = sinks.emplace_back(lengths[i % lengths.size()]);
            side.receive(sink, {.context = &sink});
            messages.push_back(side.source(sink.size(), first + i));
        }
        side.meet();
        for (std::size_t i = 0; i < count; ++i) side.send(messages[i].bytes(), {.data = i});
        for (std::size_t i = 0; i < count; ++i) {
            const Completion received = side.complete();
            const bool is_in_order = received.data < count && received.context == &sinks[received.data];
            side.expect(is_in_order, "a message matched out of order");
        }
        for (std::size_t i = 0; i < count; ++i) side.expect_from_peer(sinks[i], first + i);
        side.flush();
    }
}

void matching(Side& side) {
    const std::array messages = {side.source(100, 0), side.source(mib, 1), side.source(100, 2),
                                 side.source(100, 3)};
    side.send(messages[0].bytes(), {.tag = 0x10});
    side.send(messages[1].bytes(), {.tag = 0x21});
    side.send(messages[2].bytes(), {.tag = 0x22});
    side.send(messages[3].bytes());
    const auto expect_match = [&](const ReceiveOptions& options, std::size_t number,
                                  Where where = Where::current()) {
        Buffer sink(messages[number].size());
        side.receive(sink, options, where);
        side.complete(where);
        side.expect_from_peer(sink, number, where);
    };
    expect_match({}, 3);
    expect_match({.tag = 0x20, .ignore = 0xf, .from = side.peer}, 1);

    const std::optional<Arrival> claimed = side.endpoint.claim({.tag = 0x22});
    side.expect(claimed && claimed->length == 100, "a message that had arrived could not be claimed");
    Buffer sink(100);
    side.receive(sink, {.tag = 0x22, .context = &sink});
    side.expect_status(side.endpoint.cancel(&sink), Status::ok);
    side.expect_status(side.next().status, Status::cancelled);
    const std::array parts = {sink.bytes()};
    side.expect_status(side.outcome([&] { return side.endpoint.receive(claimed->claim, parts); }),
                       Status::ok);
    side.expect_from_peer(sink, 2);

    expect_match({.tag = 0x10}, 0);
    side.flush();
}

void truncation(Side& side) {
    for (const std::size_t size : {std::size_t{100}, 20 * kib, mib}) {
        const Buffer message = side.source(size, size);
        Buffer sink(size / 3);
        side.receive(sink);
        side.send(message.bytes());
        const Completion received = side.next();
        side.expect_status(received.status, Status::truncated);
        side.expect(received.cut_off == size - sink.size(), "the length that was cut off is wrong");
        side.expect_from_peer(sink, size);
        side.flush();
    }
}

void multi_receive(Side& side) {
    constexpr std::size_t count = 16;
    const Buffer messages = side.source(count * kib, 0);
    Buffer sink(messages.size());
    side.post([&] { return side.endpoint.receive_many(sink.bytes(), kib); });
    for (std::size_t i = 0; i < count; ++i) side.send(messages.bytes().subspan(i * kib, kib));
    std::size_t received = 0;
    for (bool released = false; !released;) {
        const Completion completion = side.complete();
        received += completion.operation == Operation::receive ? 1 : 0;
        released = completion.released;
    }
    side.expect(received == count, "the buffer came back before it was full");
    side.expect_from_peer(sink, 0);
    side.flush();
}

void unexpected(Side& side) {
    constexpr std::size_t size = 2 * kib;
    constexpr std::size_t count = 3 * Side::pool_size / size;
    constexpr std::size_t first_credit = 64 * kib;
    const Buffer messages = side.source(count * size, 0);
    for (std::size_t i = 0; i < count; ++i) side.send(messages.bytes().subspan(i * size, size), {.tag = i});
    side.send({});
    Buffer nothing(0);
    side.receive(nothing);
    side.complete();

    const Statistics held = side.endpoint.statistics();
    side.expect(held.unexpected_messages == count, "not all earlier messages are held");
    side.expect(held.unexpected_bytes <= Side::pool_size + first_credit, "the pool has outgrown its cap");
    Buffer sink(messages.size());
    for (std::size_t i = count; i-- > 0;)
        side.post([&] { return side.endpoint.receive(sink.bytes().subspan(i * size, size), {.tag = i}); });
    for (std::size_t i = 0; i < count; ++i) side.complete();
    side.expect_from_peer(sink, 0);
    side.flush();
}

}  // namespace

std::vector<Check> message_checks() {
    return {
        {"sizes", "Messages of every size around each boundary arrive whole", sizes},
        {"scatter", "Scatter/gather lists and remote data arrive whole", scatter},
        {"burst", "8,400 messages each way match once, in the order sent", burst},
        {"matching", "Tags, masks, claims and cancels pick the right message", matching},
        {"truncation", "A message that is too long fills its buffer, and no more", truncation},
        {"multi-receive", "One buffer takes many messages, and comes back once", multi_receive},
        {"unexpected", "Unexpected messages cost bounded memory, and block nothing", unexpected},
    };
}

}  // namespace braid::tools::selftest
