// Matching. An exact tag is found in O(1) however much is queued; only a receive that ignores tag bits
// scans. Tickets keep the order of posting across the tables.
#pragma once

#include "datapath/base/keyed_queues.hpp"
#include "datapath/message/peer.hpp"

namespace braid::message {

struct MatchKey {
    std::uint64_t tag = 0;
    const Peer* source = nullptr;  ///< Null for anyone.

    std::uint64_t hash() const { return spread(tag + reinterpret_cast<std::uintptr_t>(source) * 0x10001); }
    bool operator==(const MatchKey&) const = default;
};

/// What a receive wants.
struct Pattern : MatchKey {
    std::uint64_t ignore = 0;

    bool matches(std::uint64_t other_tag, const Peer* from) const {
        return ((tag ^ other_tag) & ~ignore) == 0 && (source == nullptr || source == from);
    }
};

/// Receives that wait for a message. Most programs receive in the order in which messages come, so a receive
/// goes into a table only once a second message has passed it by.
class PostedReceives {
public:
    void add(Op& op) { fresh_.push_back(op); }

    void remove(Op& op) {
        if (linked<AsPosted>(op)) [[unlikely]]
            return remove_indexed(op);
        op.Hook<Queued>::leave_list();
    }

    /// The first to be posted of those that match.
    Op* find(std::uint64_t tag, const Peer& from);

    /// What find() gives if that is the oldest receive of all, and in no table. Otherwise null.
    [[gnu::always_inline]] Op* oldest_if_it_wants(std::uint64_t tag, const Peer& from) const {
        return indexed_.empty() && !fresh_.empty() && wants(fresh_.front(), tag, from) ? &fresh_.front()
                                                                                       : nullptr;
    }

    /// Those that are directed at one peer, or at none, are directed at the other from now on.
    void redirect(const Peer* from, Peer& to);

    /// In the order posted, until the visitor returns true. It may remove the receive that it is given.
    template <class Visitor>
    bool any_of(Visitor visit) const {
        for (Op& op : indexed_) {
            if (visit(op)) return true;
        }
        for (Op& op : fresh_) {
            if (visit(op)) return true;
        }
        return false;
    }

private:
    using Table = KeyedQueues<MatchKey, Op, Queued>;

    static bool wants(const Op& op, std::uint64_t tag, const Peer& from) {
        return Pattern{{op.tag, op.peer}, op.ignore}.matches(tag, &from);
    }
    Table& table_of(const Op& op) { return op.peer == nullptr ? from_anyone_ : directed_; }

    Op* find_indexed(std::uint64_t tag, const Peer& from) const;
    bool index(Op& op);
    void remove_indexed(Op& op);

    List<Op, Queued> fresh_;  ///< All later than those below.
    List<Op, AsPosted> indexed_;
    Table from_anyone_;
    Table directed_;
    List<Op, Queued> masked_;
};

struct ByTag;
struct BySource;
struct ByArrival;

/// A message that waits for a receive: its payload, or else its RTS.
struct Unexpected : Hook<ByTag>, Hook<BySource>, Hook<ByArrival> {
    ConstBytes bytes() const { return large ? large.bytes() : ConstBytes(small.data(), small_size); }
    bool has(std::uint8_t flag) const { return (kind & flag) != 0; }
    const Peer* source() const { return peer->principal; }
    std::uint32_t charge() const { return has(wire::Request::rendezvous) ? 0 : byte_charge(length); }

    Peer* peer = nullptr;
    std::uint64_t tag = 0;
    std::uint64_t data = 0;
    std::uint64_t length = 0;
    wire::OpId source_id = 0;
    std::uint8_t kind = 0;     ///< Of its wire::Request.
    Status loss = Status::ok;  ///< Why the bytes of a claimed RTS can no longer be fetched.
    std::uint8_t small_size = 0;
    std::array<std::byte, max_inline_payload> small;  ///< A small payload, or the window of an RTS.
    Buffer large;
};

class UnexpectedMessages {
public:
    bool empty() const { return by_arrival_.empty(); }
    const List<Unexpected, ByArrival>& all() const { return by_arrival_; }

    /// Makes room for one more. False if memory ran out.
    bool reserve() { return by_tag_.reserve() && by_source_.reserve(); }

    /// Needs reserve().
    void add(Unexpected& message) {
        by_tag_.push({message.tag, nullptr}, message);
        by_source_.push({message.tag, message.source()}, message);
        by_arrival_.push_back(message);
    }

    void remove(Unexpected& message) {
        by_tag_.remove({message.tag, nullptr}, message);
        by_source_.remove({message.tag, message.source()}, message);
        unlink<ByArrival>(message);
    }

    /// Between these two, one source may be merged into another. They need no memory.
    void forget_sources();
    void index_sources();

    /// The first to arrive of those that match.
    Unexpected* find(const Pattern& pattern) const {
        if (pattern.ignore == 0)
            return pattern.source == nullptr ? by_tag_.front(pattern) : by_source_.front(pattern);
        for (Unexpected& message : by_arrival_) {
            if (pattern.matches(message.tag, message.source())) return &message;
        }
        return nullptr;
    }

    /// Among those of one tag and source.
    template <class Predicate>
    Unexpected* find_if(const MatchKey& key, Predicate wanted) const {
        return by_source_.find(key, wanted);
    }

private:
    KeyedQueues<MatchKey, Unexpected, ByTag> by_tag_;
    KeyedQueues<MatchKey, Unexpected, BySource> by_source_;
    List<Unexpected, ByArrival> by_arrival_;
};

}  // namespace braid::message
