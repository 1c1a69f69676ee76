// The ring behind a completion queue. Writing to it wakes no waiter: entering the domain does that.
#pragma once

#include <cstring>
#include <deque>
#include <optional>
#include <vector>

#include <braid/completion.hpp>

#include "driver/address.hpp"
#include "driver/list.hpp"

namespace braid::message {

/// Names the address table that a completion's peer is from.
enum class TableId : std::uint32_t { none };

/// A queue that cannot overrun: each operation reserves its entry when it is accepted.
class CompletionRing : public Hook<CompletionRing> {
public:
    bool has_room() const { return free_ > 0; }
    /// Makes sure that has_room(). False if memory ran out.
    bool make_room() { return has_room() || grow(); }
    /// Needs has_room().
    void reserve() { --free_; }
    void unreserve(std::size_t count = 1) { free_ += count; }

    /// Needs a reservation. `peer` is reported with a failure.
    [[gnu::always_inline]] void push(const Completion& completion, const driver::Address* peer,
                                     TableId table) {
        if (completion.status != Status::ok) [[unlikely]]
            note_failure(peer);
        // Field by field, or the compiler would build the argument on the stack first.
        Entry& entry = entries_[tail_++ & mask_];
        entry.context = completion.context;
        entry.buffer = completion.buffer;
        entry.length = completion.length;
        entry.cut_off = completion.cut_off;
        entry.tag = completion.tag;
        entry.data = completion.data;
        entry.peer = completion.peer;
        entry.status = completion.status;
        entry.operation = completion.operation;
        entry.tagged = completion.tagged;
        entry.has_data = completion.has_data;
        entry.released = completion.released;
        entry.may_have_arrived = completion.may_have_arrived;
        entry.table = table;
    }

    /// Call when the id is reused for another peer. Unread completions that have it get any_peer.
    void forget_peer(TableId table, PeerId peer);

    /// Entries that wait to be taken.
    std::size_t size() const { return tail_ - head_; }

    bool empty() const { return head_ == tail_; }
    bool failure_is_next() const { return failures_ > 0 && entries_[head_ & mask_].status != Status::ok; }

    bool has_failures() const { return failures_ > 0; }

    [[gnu::always_inline]] std::size_t take(std::span<Completion> out, bool stop_at_failure) {
        return has_failures() ? take_carefully(out, stop_at_failure) : take_successes(out);
    }

    /// Needs a queue that has no failures.
    [[gnu::always_inline]] std::size_t take_successes(std::span<Completion> out) {
        // In locals, because a store to `out` might change members, for all that the compiler knows.
        const Entry* entries = entries_.data();
        const std::size_t mask = mask_;
        const std::size_t count = std::min(out.size(), size());
        std::size_t position = head_;
        head_ += count;
        free_ += count;
        for (Completion& completion : out.first(count)) {
            // With its padding, or the last two moves would overlap and stall whoever reads the copy.
            const Completion& entry = entries[position++ & mask];
            std::memcpy(&completion, &entry, sizeof completion);
        }
        return count;
    }

    /// The oldest failure, wherever it stands.
    std::optional<Failure> take_failure();

private:
    struct Entry : Completion {
        TableId table{};  ///< It lies in the padding.
    };
    struct FailedPeer {
        std::size_t position;
        driver::Address address;
    };

    bool grow();
    void note_failure(const driver::Address* peer);
    std::size_t take_carefully(std::span<Completion> out, bool stop_at_failure);
    Address forget_failure(std::size_t position);

    std::vector<Entry> entries_;
    std::size_t mask_ = 0;
    std::size_t head_ = 0;
    std::size_t tail_ = 0;
    std::size_t free_ = 0;  ///< Entries neither written nor reserved.
    std::size_t failures_ = 0;
    std::deque<FailedPeer> failed_peers_;
};

}  // namespace braid::message
