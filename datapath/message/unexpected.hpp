#pragma once

#include "datapath/message/pattern.hpp"
#include "datapath/message/peer.hpp"

namespace braid::message {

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
    bool is_claimed = false;
    std::uint8_t small_size = 0;
    std::array<std::byte, max_inline_payload> small;  ///< A small payload, or the window of an RTS.
    Buffer large;
};

/// Messages that wait for a receive, in a plain list. Once it is long, or searches have skipped too many,
/// all are also put into hash tables, under the mask of the latest search. Searches with that mask are then
/// O(1).
class UnexpectedMessages {
public:
    bool empty() const { return by_arrival_.empty(); }
    const List<Unexpected, ByArrival>& all() const { return by_arrival_; }

    void add(Unexpected& message) {
        if (is_indexed_ && !index(message)) [[unlikely]]
            drop_index();
        by_arrival_.push_back(message);
        if (++size_ == long_list && !is_indexed_) [[unlikely]]
            index_all(latest_ignore_);
    }

    void remove(Unexpected& message) {
        if (is_indexed_) [[unlikely]]
            unindex(message);
        message.Hook<ByArrival>::leave_list();
        if (--size_ != 0) return;
        is_indexed_ = false;
        passed_by_ = 0;
    }

    /// Call before the source of a message changes.
    void drop_index();

    /// The first to arrive of those that match, and satisfy the predicate.
    template <class Predicate>
    Unexpected* find(const Pattern& pattern, Predicate wanted) {
        const auto is_meant = [&](const Unexpected& message) {
            if (pattern.matches(message.tag, message.source()) && wanted(message)) return true;
            ++passed_by_;
            return false;
        };
        latest_ignore_ = pattern.ignore;
        Unexpected* found = search(pattern, is_meant);
        if (passed_by_ > passes_before_indexing * size_ + min_passes) [[unlikely]]
            index_all(pattern.ignore);
        return found;
    }

    Unexpected* find(const Pattern& pattern) {
        return find(pattern, [](const Unexpected&) { return true; });
    }

private:
    /// Keeps a short list from being indexed again and again.
    static constexpr std::size_t min_passes = 256;
    /// A list is indexed as it reaches this length, so that no later search pauses to index a far longer one.
    static constexpr std::size_t long_list = 2048;

    template <class Predicate>
    Unexpected* search(const Pattern& pattern, Predicate is_meant) const {
        // All that can match have one key if the tables ignore at least the bits that the pattern does.
        if (is_indexed_ && (pattern.ignore & ~ignore_) == 0) {
            const MatchKey key{pattern.tag & ~ignore_, pattern.source};
            return key.source != nullptr ? by_source_.find(key, is_meant) : by_tag_.find(key, is_meant);
        }
        for (Unexpected& message : by_arrival_) {
            if (is_meant(message)) return &message;
        }
        return nullptr;
    }

    bool index(Unexpected& message);
    void unindex(Unexpected& message);
    void index_all(std::uint64_t ignore);

    List<Unexpected, ByArrival> by_arrival_;
    std::size_t size_ = 0;
    std::size_t passed_by_ = 0;  ///< By all searches since the list was empty or last indexed.
    bool is_indexed_ = false;
    std::uint64_t latest_ignore_ = 0;
    std::uint64_t ignore_ = 0;  ///< The tag bits that the tables' keys leave out.
    KeyedQueues<MatchKey, Unexpected, ByTag> by_tag_;
    KeyedQueues<MatchKey, Unexpected, BySource> by_source_;
};

}  // namespace braid::message
