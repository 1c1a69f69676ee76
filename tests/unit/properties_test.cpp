// Properties, each against a model too simple to be wrong. RapidCheck prints the case that breaks one.

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <list>
#include <set>

#include "datapath/message/matcher.hpp"
#include "datapath/srd/receiver.hpp"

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
