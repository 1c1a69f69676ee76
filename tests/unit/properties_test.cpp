// Properties, each against a model too simple to be wrong. RapidCheck prints the case that breaks one.

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <list>
#include <map>
#include <set>

#include "datapath/message/matcher.hpp"
#include "datapath/srd/reassembly.hpp"
#include "datapath/srd/receiver.hpp"
#include "datapath/srd/sender.hpp"

namespace braid {
namespace {

using wire::Serial;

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

TEST(Property, AnAckNamesExactlyThePacketsThatArrived) {
    EXPECT_TRUE(rc::check([](const std::vector<std::uint16_t>& arrivals, std::uint8_t spread) {
        BufferPool buffers;
        srd::Receiver receiver;
        std::set<std::uint32_t> seen;
        const std::uint32_t range = 1 + 16U * spread;
        for (const std::uint16_t arrival : arrivals) {
            const auto verdict = receiver.admit(wire::first_serial + arrival % range, buffers);
            RC_ASSERT((verdict == srd::Receiver::Verdict::fresh) == seen.insert(arrival % range).second);
        }
        std::vector<std::byte> bytes(receiver.ack_size());
        wire::Writer writer(bytes);
        receiver.write_ack(writer, {});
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
    }));
}

TEST(Property, AcksInAnyOrderRetireExactlyThePacketsThatArrived) {
    EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::uint16_t, std::uint8_t>>& arrivals) {
        const auto sent = *rc::gen::inRange<std::uint32_t>(1, srd::Sender::max_span);
        BufferPool buffers;
        srd::Records records;
        srd::Sender sender;
        std::set<Serial> missing;
        for (std::uint32_t i = 0; i < sent; ++i) {
            missing.insert(sender.next_sequence());
            sender.add(*records.create());
        }

        // Each arrival makes an ack, and a random rank says when that reaches the sender.
        srd::Receiver receiver;
        std::multimap<std::uint8_t, std::vector<std::byte>> acks;
        for (const auto& [number, rank] : arrivals) {
            const Serial sequence =
                number % 2 == 0 ? receiver.first_missing() : wire::first_serial + number % sent;
            if (missing.erase(sequence) == 0) continue;
            receiver.admit(sequence, buffers);
            wire::Writer writer(acks.emplace(rank, receiver.ack_size())->second);
            receiver.write_ack(writer, {});
        }
        for (const auto& [rank, bytes] : acks) {
            wire::Reader reader(bytes);
            const auto ack = reader.get<wire::Ack>();
            RC_ASSERT(sender.on_ack(ack, reader.rest(), records, {}));
        }

        std::set<Serial> kept;
        for (const srd::Record& record : sender.records()) kept.insert(record.numbers.sequence);
        const bool agree = kept == missing && sender.landed() == receiver.first_missing();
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
        const srd::Receiver receiver;
        srd::Reassembly reassembly;
        while (!missing.empty()) {
            // It overlaps earlier ones at either end, and brings something new.
            const std::size_t fresh = *rc::gen::elementOf(missing);
            const std::size_t start = fresh - std::min(fresh, unit * *rc::gen::inRange(0, 8));
            const std::size_t end = std::min(original.size(), fresh + unit * *rc::gen::inRange(1, 40));
            missing.erase(missing.lower_bound(start), missing.lower_bound(end));

            const wire::Packet packet{
                .numbers = {.sequence = wire::first_serial},
                .fragment = {static_cast<std::uint16_t>(start), static_cast<std::uint16_t>(original.size())},
                .payload = ConstBytes(original).subspan(start, end - start)};
            RC_ASSERT(srd::Reassembly::is_valid(packet));
            const Buffer whole = reassembly.add(packet, receiver, buffers);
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
        std::vector<std::byte> gathered(original.size());
        for (std::size_t offset = 0; offset < original.size(); offset += segment_size) {
            const std::size_t size = std::min<std::size_t>(segment_size, original.size() - offset);
            parts.scatter(offset, ConstBytes(original).subspan(offset, size));
            parts.gather(offset, Bytes(gathered).subspan(offset, size));
        }
        std::vector<std::byte> joined;
        for (const auto& part : storage) joined.insert(joined.end(), part.begin(), part.end());
        const bool intact = joined == original && gathered == original;
        RC_ASSERT(intact);
    }));
}

TEST(Property, AMessageMatchesTheFirstReceivePostedForIt) {
    EXPECT_TRUE(rc::check([](const std::vector<std::uint16_t>& steps) {
        std::array<message::Peer, 2> peers;
        std::list<message::Op> model;
        message::PostedReceives posted;
        std::uint64_t ticket = 0;
        for (const std::uint16_t step : steps) {
            const std::uint64_t tag = step & 7;
            message::Peer& peer = peers[step >> 3 & 1];
            if (step % 3 != 0) {
                message::Op& op = model.emplace_back();
                op.tag = tag;
                op.ignore = step % 5 == 0 ? 3 : 0;
                op.peer = step % 7 < 3 ? &peer : nullptr;
                op.ticket = ticket++;
                posted.add(op);
                continue;
            }
            const auto first = std::ranges::find_if(model, [&](const message::Op& op) {
                return (op.tag | op.ignore) == (tag | op.ignore) && (op.peer == nullptr || op.peer == &peer);
            });
            const bool agree = posted.find(tag, peer) == (first == model.end() ? nullptr : &*first);
            RC_ASSERT(agree);
            if (first == model.end()) continue;
            posted.remove(*first);
            model.erase(first);
        }
    }));
}

TEST(Property, AReceiveMatchesTheFirstMessageThatArrivedForIt) {
    EXPECT_TRUE(rc::check([](const std::vector<std::uint16_t>& steps) {
        std::array<message::Peer, 2> peers;
        std::list<message::Unexpected> model;
        message::UnexpectedMessages waiting;
        for (const std::uint16_t step : steps) {
            const std::uint64_t tag = step & 7;
            message::Peer& peer = peers[step >> 3 & 1];
            if (step % 3 != 0) {
                message::Unexpected& arrived = model.emplace_back();
                arrived.tag = tag;
                arrived.peer = &peer;
                RC_ASSERT(waiting.add(arrived));
                continue;
            }
            const std::uint64_t ignore = step % 5 == 0 ? 3 : 0;
            const message::Peer* source = step % 7 < 3 ? &peer : nullptr;
            const auto first = std::ranges::find_if(model, [&](const message::Unexpected& held) {
                return (held.tag | ignore) == (tag | ignore) && (source == nullptr || source == held.peer);
            });
            const bool agree =
                waiting.find({{tag, source}, ignore}) == (first == model.end() ? nullptr : &*first);
            RC_ASSERT(agree);
            if (first == model.end()) continue;
            waiting.remove(*first);
            model.erase(first);
        }
    }));
}

TEST(Property, CreditUpdatesMayArriveInAnyOrder) {
    EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::uint8_t, bool>>& updates) {
        session::Allowance allowance(0);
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
