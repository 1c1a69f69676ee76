#include "datapath/message/completions.hpp"

#include "driver/grow.hpp"

namespace braid::message {

bool CompletionRing::grow() {
    std::vector<Entry> larger;
    if (!try_to_grow([&] { larger.resize(std::max<std::size_t>(64, 2 * entries_.size())); })) return false;
    for (std::size_t position = head_; position != tail_; ++position) {
        larger[position & (larger.size() - 1)] = entries_[position & mask_];
    }
    free_ += larger.size() - entries_.size();
    entries_.swap(larger);
    mask_ = entries_.size() - 1;
    return true;
}

void CompletionRing::forget_peer(TableId table, PeerId peer) {
    for (std::size_t position = head_; position != tail_; ++position) {
        Entry& entry = entries_[position & mask_];
        if (entry.table == table && entry.peer == peer) entry.peer = any_peer;
    }
}

void CompletionRing::note_failure(const driver::Address* peer) {
    ++failures_;
    // Without memory the failure is still reported, with no address.
    if (peer != nullptr) try_to_grow([&] { failed_peers_.push_back({tail_, *peer}); });
}

std::size_t CompletionRing::take_carefully(std::span<Completion> out, bool stop_at_failure) {
    std::size_t count = 0;
    while (count < out.size() && !empty()) {
        if (failure_is_next()) {
            if (stop_at_failure) break;
            forget_failure(head_);
        }
        out[count++] = entries_[head_++ & mask_];
        ++free_;
    }
    return count;
}

std::optional<Failure> CompletionRing::take_failure() {
    if (failures_ == 0) return std::nullopt;
    std::size_t position = head_;
    while (entries_[position & mask_].status == Status::ok) ++position;
    const Failure failure{entries_[position & mask_], forget_failure(position)};

    for (; position != head_; --position) entries_[position & mask_] = entries_[(position - 1) & mask_];
    ++head_;
    ++free_;
    return failure;
}

Address CompletionRing::forget_failure(std::size_t position) {
    --failures_;
    if (failed_peers_.empty() || failed_peers_.front().position != position) return {};
    const Address address = driver::pack(failed_peers_.front().address);
    failed_peers_.pop_front();
    return address;
}

}  // namespace braid::message
