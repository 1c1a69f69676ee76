// What the model checks once a program has ended.

#include <algorithm>

#include "tests/sim/model.hpp"

namespace braid::sim {

const Record* Model::unfinished() const {
    const auto found = std::ranges::find_if(records_, owes_completion);
    return found == records_.end() ? nullptr : &*found;
}

/// Whether the operation's end promises that its target has it, or will.
bool Model::took_effect(const Record& record) const {
    if (record.is_unwanted) return false;
    if (record.promised && !histories_[index_of(record.peer)].leaving) return true;
    if (!record.accepted || record.outcome.value_or(Status::ok) != Status::ok) return false;
    if (!is_disrupted(record.node, record.peer)) return true;
    if (histories_[index_of(record.peer)].leaving) return false;
    return record.post.level != Level::inject && record.outcome;
}

void Model::check_all() {
    for (std::size_t node = 0; node < cluster_.size(); ++node) {
        if (!histories_[node].leaving) promise_all_unless_reported(node);
    }
    for (std::size_t node = 0; node < cluster_.size(); ++node) check_node(node);
    for (Record& record : records_) {
        const bool wrote = record.kind == Operation::write && record.region && record.refusal == Status::ok;
        if ((wrote || is_atomic(record)) && took_effect(record)) {
            check_written(record);
            check(record.notices == (record.post.data ? 1 : 0), "operation {} was not announced", record.id);
        }
        close_region(record);
        check(!record.accepted || record.outcome || record.post.quiet, "operation {} never ended", record.id);
        check(record.memory.is_untouched(), "the buffer of operation {} was written after its end",
              record.id);
        check(record.remote.is_untouched(), "the region of operation {} was written after closing",
              record.id);
    }
}

void Model::check_node(std::size_t node) {
    std::vector<Message> sent;
    std::uint64_t accepted = 0;
    for (const Record& record : records_) {
        if (record.node == node && is_outgoing(record)) ++accepted;
        if (record.kind != Operation::send || !record.accepted || record.peer != peer(node)) continue;
        sent.push_back({record.id, peer(record.node), record.post.tag, record.post.data, record.length,
                        took_effect(record), record.has_no_effect});
    }
    check_matches(sent, std::move(histories_[node].matches), ordered_);

    if (histories_[node].leaving || !cluster_[node].options().counts) return;
    const Counter::Value counted = cluster_[node].counter().read();
    check(counted.successes + counted.failures == accepted, "node {} counted {} of its {} operations", node,
          counted.successes + counted.failures, accepted);
    const Counter::Value received = cluster_[node].receive_counter().read();
    check(received.successes + received.failures == histories_[node].receives_ended,
          "node {} miscounted its receives", node);
}

}  // namespace braid::sim
