// Properties, each against a simple reference model. RapidCheck prints the case that breaks one.

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <list>
#include <map>
#include <random>
#include <set>

#include "datapath/message/engine.hpp"
#include "datapath/packet/reassembly.hpp"
#include "tests/unit/sender_rig.hpp"

namespace braid {
namespace {

using wire::Serial;

std::vector<std::byte> ack_of(const packet::Receiver& receiver) {
    std::vector<std::byte> bytes(receiver.ack_size());
    wire::Writer writer(bytes);
    receiver.write_ack(writer);
    return bytes;
}

/// Matching compares peers by identity alone, so their engine is never used.
struct TwoPeers {
    message::Peer& operator[](std::size_t index) { return peers[index]; }

    test::SenderRig rig;
    message::AddressBook book{[](PeerId /*reused*/) {}};
    memory::Regions regions;
    memory::Handles handles{regions, nullptr, {}};
    memory::Staging staging{GpuPath::automatic};
    memory::DeviceBuffers devices{regions.on_devices(), staging};
    Timers timers;
    message::CompletionRing completions;
    message::QueueBindings bindings{.transmit = &completions, .receive = &completions};
    message::Engine engine{
        {}, bindings, {book, nullptr, regions, handles, devices, rig.clock, timers, nullptr, {}}};
    std::array<message::Peer, 2> peers{{{engine, {}}, {engine, {}}}};
};

TEST(Property, SerialsCompareAcrossTheWrap) {
    EXPECT_TRUE(rc::check([](Serial start) {
        const auto step = *rc::gen::inRange<std::uint32_t>(1, 1U << 31);
        RC_ASSERT(wire::precedes(start, start + step));
        RC_ASSERT(!wire::precedes(start + step, start));
        RC_ASSERT(!wire::precedes(start, start));
    }));
}

TEST(Property, SerialsBehaveAsTheWideCountersThatTheyAreCutFrom) {
    EXPECT_TRUE(rc::check([](std::uint8_t laps, std::int16_t from_wrap, std::int32_t step) {
        const std::int64_t first = (std::int64_t{laps} << 32) + from_wrap;
        const std::int64_t second = first + step;
        RC_ASSERT(wire::distance(static_cast<Serial>(first), static_cast<Serial>(second)) == step);
        RC_ASSERT(wire::precedes(static_cast<Serial>(first), static_cast<Serial>(second)) ==
                  (first < second));
    }));
}

TEST(Property, AnAckNamesExactlyThePacketsThatArrivedAndTheyAreHandedOverInOrder) {
    EXPECT_TRUE(rc::check([](const std::vector<std::uint16_t>& arrivals, std::uint8_t spread) {
        test::SenderRig rig;
        test::RecordingHandler handler;
        std::set<std::uint32_t> seen;
        const std::uint32_t range = 1 + 16U * spread;
        for (const std::uint16_t arrival : arrivals) {
            // Some fill the first gap, or the cumulative ack would seldom move.
            const std::uint32_t gap = rig.receiver.first_unhandled() - wire::first_serial;
            const std::uint32_t number = arrival % 3 == 0 ? gap : arrival % range;
            const ConstBytes payload = std::as_bytes(std::span(&number, 1));
            const auto verdict = rig.receiver.admit(wire::first_serial + number, payload, handler);
            RC_ASSERT((verdict == packet::Receiver::Verdict::fresh) == seen.insert(number).second);
        }
        const std::vector<std::byte> bytes = ack_of(rig.receiver);
        wire::Reader reader(bytes);
        const auto ack = reader.get<wire::Ack>();

        std::set<std::uint32_t> acked;
        const std::uint32_t first = ack.cumulative - wire::first_serial;
        for (std::uint32_t i = 0; i < first; ++i) acked.insert(i);
        for (std::uint32_t word = 0; word < ack.words; ++word) {
            const auto bits = reader.get<std::uint64_t>();
            for (std::uint32_t bit = 0; bit < 64; ++bit) {
                if ((bits >> bit & 1) != 0) acked.insert(first + 64 * word + bit);
            }
        }
        RC_ASSERT(acked == seen);

        wire::Reader handed_over(handler.bytes);
        for (std::uint32_t i = 0; i < first; ++i) RC_ASSERT(handed_over.get<std::uint32_t>() == i);
        RC_ASSERT(handed_over.ok() && handed_over.remaining() == 0U);
    }));
}

TEST(Property, AcksInAnyOrderRetireExactlyThePacketsThatArrived) {
    EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::uint16_t, std::uint8_t>>& arrivals) {
        const auto sent = *rc::gen::inRange<std::uint32_t>(1, packet::SendQueue::max_span);
        test::SenderRig rig;
        std::set<Serial> missing;
        for (std::uint32_t i = 0; i < sent; ++i) {
            missing.insert(rig.sender.queue.next_sequence());
            rig.add(1);
        }
        rig.transmit();
        // The congestion window holds back the rest.
        const std::size_t in_flight = rig.link.sent.size();

        // Each arrival makes an ack, and a random rank says when that reaches the sender.
        test::RecordingHandler handler;
        std::multimap<std::uint8_t, std::vector<std::byte>> acks;
        for (const auto& [number, rank] : arrivals) {
            const Serial sequence =
                number % 2 == 0 ? rig.receiver.first_unhandled() : rig.link.sent[number % in_flight];
            if (sequence == rig.sender.queue.first_fresh() || missing.erase(sequence) == 0) continue;
            rig.receiver.admit(sequence, std::as_bytes(std::span(&rank, 1)), handler);
            acks.emplace(rank, ack_of(rig.receiver));
        }
        for (const auto& [rank, bytes] : acks) {
            wire::Reader reader(bytes);
            const auto ack = reader.get<wire::Ack>();
            rig.sender.on_ack(ack, reader.rest());
        }

        std::set<Serial> kept;
        for (const packet::Record& record : rig.sender.queue.records()) kept.insert(record.sequence);
        const bool agree = kept == missing && rig.sender.acknowledged == rig.receiver.first_unhandled();
        RC_ASSERT(agree);
    }));
}

TEST(Property, FragmentsOfAnyCutsYieldThePacketOnceAllOfItHasCome) {
    EXPECT_TRUE(rc::check([] {
        constexpr std::size_t unit = wire::Fragment::unit;
        std::vector<std::byte> original(*rc::gen::inRange<std::size_t>(1, driver::max_mtu));
        for (std::size_t i = 0; i < original.size(); ++i)
            original[i] = static_cast<std::byte>(i * 7 + i / 256);
        std::set<std::size_t> missing;
        for (std::size_t offset = 0; offset < original.size(); offset += unit) missing.insert(offset);

        BufferPool buffers;
        test::SenderRig rig;
        packet::Reassembly reassembly;
        while (!missing.empty()) {
            // It overlaps earlier ones at either end, and brings something new.
            const std::size_t fresh = *rc::gen::elementOf(missing);
            const std::size_t start = fresh - std::min(fresh, unit * *rc::gen::inRange(0, 8));
            const std::size_t end = std::min(original.size(), fresh + unit * *rc::gen::inRange(1, 40));
            missing.erase(missing.lower_bound(start), missing.lower_bound(end));

            const wire::Packet fragment{
                .header = {.sequence = wire::first_serial},
                .fragment = {static_cast<std::uint16_t>(start), static_cast<std::uint16_t>(original.size())},
                .payload = ConstBytes(original).subspan(start, end - start)};
            RC_ASSERT(packet::Reassembly::is_valid(fragment));
            const Buffer whole = reassembly.add(fragment, rig.receiver, buffers);
            const bool is_right = missing.empty() ? std::ranges::equal(whole.bytes(), original) : !whole;
            RC_ASSERT(is_right);
        }
        RC_ASSERT(buffers.bytes_in_use() == 0U);
    }));
}

TEST(Property, BytesSurviveAnyPartsAndAnySegmentSize) {
    EXPECT_TRUE(rc::check([](const std::vector<std::uint8_t>& sizes, std::uint8_t segment_size) {
        RC_PRE(!sizes.empty() && segment_size > 0);
        std::vector<std::vector<std::byte>> storage(sizes.begin(), sizes.end());
        const std::vector<Bytes> list(storage.begin(), storage.end());
        BufferPool buffers;
        message::Parts parts;
        RC_ASSERT(parts.assign(std::span(list), buffers));

        std::vector<std::byte> original(message::total_size(std::span(list)));
        for (std::size_t i = 0; i < original.size(); ++i)
            original[i] = static_cast<std::byte>(i * 7 + i / 256);
        for (std::size_t offset = 0; offset < original.size(); offset += segment_size) {
            const std::size_t size = std::min<std::size_t>(segment_size, original.size() - offset);
            parts.scatter(offset, ConstBytes(original).subspan(offset, size));
        }
        std::vector<std::byte> gathered;
        while (gathered.size() < original.size()) {
            const Bytes next = parts.run_at(gathered.size());
            RC_ASSERT(!next.empty());
            std::ranges::copy(next.first(std::min<std::size_t>(next.size(), segment_size)),
                              std::back_inserter(gathered));
        }
        std::vector<std::byte> joined;
        for (const auto& part : storage) joined.insert(joined.end(), part.begin(), part.end());
        const bool intact = joined == original && gathered == original;
        RC_ASSERT(intact);
    }));
}

// Queues are indexed only after many searches, so these take long runs, in which the queue grows and shrinks.
constexpr int matching_steps = 1500;
constexpr std::array<std::uint64_t, 6> masks{0, 0, 0, 3, 3, 12};

bool grows_at(int step, std::minstd_rand& random) {
    return random() % 4 < (step / 250 % 2 == 0 ? 3U : 1U);
}

TEST(Property, AMessageOrACancelFindsTheFirstReceivePostedForIt) {
    EXPECT_TRUE(rc::check([](std::uint32_t seed) {
        std::minstd_rand random(seed);
        TwoPeers peers;
        std::list<message::Op> model;
        message::PostedReceives<message::Op> posted;
        std::array<char, 64> contexts{};
        for (int step = 0; step < matching_steps; ++step) {
            const std::uint64_t tag = random() % 32;
            message::Peer& peer = peers[random() % 2];
            void* const context = &contexts[random() % contexts.size()];
            if (grows_at(step, random)) {
                message::Op& op = model.emplace_back();
                op.tag = tag;
                op.ignore = masks[random() % masks.size()];
                op.peer = random() % 2 == 0 ? &peer : nullptr;
                op.context = context;
                op.ticket = step;
                posted.add(op);
                continue;
            }
            const bool cancels = random() % 4 == 0;
            const auto first = std::ranges::find_if(model, [&](const message::Op& op) {
                if (cancels) return op.context == context;
                return (op.tag | op.ignore) == (tag | op.ignore) && (op.peer == nullptr || op.peer == &peer);
            });
            const message::Op* found = cancels ? posted.find(context) : posted.find(tag, &peer);
            const bool agree = found == (first == model.end() ? nullptr : &*first);
            RC_ASSERT(agree);
            if (first == model.end()) continue;
            posted.remove(*first);
            model.erase(first);
        }
    }));
}

TEST(Property, AReceiveMatchesTheFirstMessageThatArrivedForIt) {
    std::size_t found_in_tables = 0;
    EXPECT_TRUE(rc::check([&](std::uint32_t seed) {
        std::minstd_rand random(seed);
        TwoPeers peers;
        std::list<message::Unexpected> model;
        message::UnexpectedMessages waiting;
        for (int step = 0; step < matching_steps; ++step) {
            const std::uint64_t tag = random() % 32;
            message::Peer& peer = peers[random() % 2];
            if (grows_at(step, random)) {
                message::Unexpected& arrived = model.emplace_back();
                arrived.tag = tag;
                arrived.peer = &peer;
                waiting.add(arrived);
                continue;
            }
            const std::uint64_t ignore = masks[random() % masks.size()];
            const message::Peer* source = random() % 2 == 0 ? &peer : nullptr;
            const auto first = std::ranges::find_if(model, [&](const message::Unexpected& held) {
                return (held.tag | ignore) == (tag | ignore) && (source == nullptr || source == held.peer);
            });
            const bool agree =
                waiting.find({{tag, source}, ignore}) == (first == model.end() ? nullptr : &*first);
            RC_ASSERT(agree);
            if (first == model.end()) continue;
            found_in_tables += linked<message::ByTag>(*first) ? 1 : 0;
            waiting.remove(*first);
            model.erase(first);
        }
    }));
    EXPECT_GT(found_in_tables, 0U);
}

TEST(Property, CreditUpdatesMayArriveInAnyOrder) {
    EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::uint8_t, bool>>& updates) {
        message::Allowance allowance(0);
        std::pair<std::uint8_t, bool> newest{0, false};
        for (const auto& update : updates) {
            allowance.update(wire::first_serial + update.first, update.second);
            newest = std::max(newest, update);
        }
        RC_ASSERT(allowance.is_denied() == newest.second);
        int left = 0;
        for (; allowance.is_left(); ++left) allowance.spend(1);
        RC_ASSERT(left == newest.first);
    }));
}

}  // namespace
}  // namespace braid
