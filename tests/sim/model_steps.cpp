// What a program does to its nodes through the model: blocking calls, closes and faults.

#include <algorithm>

#include "tests/sim/model.hpp"

namespace braid::sim {

void Model::check_duration(Time start, Timeout timeout, Status status) const {
    const Duration took = cluster_.world.now() - start;
    check(took <= timeout + 10us, "a blocking call overran its timeout");
    check(status != Status::timed_out || took >= timeout, "a blocking call timed out early");
}

void Model::wait(std::size_t node, bool on_counter, Timeout timeout) {
    Node& process = cluster_[node];
    CompletionQueue& queue = process.queue();
    const Time start = cluster_.world.now();
    const Status status = process.call([&](Endpoint& /*endpoint*/) {
        Counter& counter = process.counter();
        return on_counter ? counter.wait(counter.read().successes + 1, timeout) : queue.wait(timeout);
    });
    cluster_.world.trace("node {} waited: {}", node, describe(status));
    check_duration(start, timeout, status);
}

void Model::stop(std::size_t node, Duration duration) {
    cluster_.world.trace("node {} stops for {} us", node, microseconds(duration));
    unresponsive_.insert(&cluster_[node].process());
    cluster_[node].stall(duration);
}

void Model::exhaust_descriptors(std::size_t node, Duration duration) {
    cluster_.world.trace("node {} has no descriptors for {} us", node, microseconds(duration));
    unresponsive_.insert(&cluster_[node].process());
    cluster_[node].exhaust_descriptors(duration);
}

void Model::exhaust_memory(std::size_t node, Duration duration) {
    cluster_.world.trace("node {} has no memory for {} us", node, microseconds(duration));
    if (duration > 1s) unresponsive_.insert(&cluster_[node].process());
    Heap& heap = cluster_[node].heap();
    heap.failure_chance = 1;
    cluster_.world.in(duration, [&heap] { heap.failure_chance = 0; });
}

/// Only a NIC that has the buffer, or a lack of memory, may delay the completion.
bool Model::is_abort_immediate(std::size_t node) const {
    const auto has_rdma = [](const Fabric& fabric) { return fabric.options().rdma.has_value(); };
    return !ran_out_of_memory(node) && std::ranges::none_of(cluster_.fabrics(), has_rdma);
}

void Model::abort(Record& record) {
    Node& node = cluster_[record.node];
    node.collect();
    const bool is_under_way = record.accepted && !record.outcome;
    const bool may_be_ending = std::exchange(record.is_aborted, true) || !is_abort_immediate(record.node);
    const Status status = node.call([&](Endpoint& endpoint) { return endpoint.abort(&record); });
    cluster_.world.trace("node {} aborts {}: {}", record.node, record.id, describe(status));
    node.collect();
    check(status != Status::ok || is_under_way, "operation {} was aborted after its end", record.id);
    if (!is_under_way || may_be_ending || record.post.quiet || !is_abort_immediate(record.node)) return;
    check(record.outcome.has_value(), "operation {} goes on after its abort", record.id);
}

void Model::abort_peer(std::size_t node, PeerId other) {
    cluster_.world.trace("node {} aborts peer {}", node, index_of(other));
    for (Record& record : records_) {
        const bool is_own =
            record.node == node && (record.peer == other || record.kind == Operation::receive);
        const bool is_theirs = is_send(record) && record.node == index_of(other) && record.peer == peer(node);
        record.is_aborted |= is_own;
        record.is_unwanted |= is_theirs || (is_own && record.post.level == Level::inject);
    }
    cluster_[node].call([&](Endpoint& endpoint) { return endpoint.abort(other); });
    cluster_[node].collect();
    if (!is_abort_immediate(node)) return;
    for (const Record& record : records_) {
        check(record.node != node || record.peer != other || !owes_completion(record),
              "operation {} goes on after its peer's abort", record.id);
    }
}

void Model::flush(std::size_t node, std::optional<PeerId> only, Timeout timeout) {
    const Time start = cluster_.world.now();
    const Status status = cluster_[node].call(
        [&](Endpoint& endpoint) { return only ? endpoint.flush(*only, timeout) : endpoint.flush(timeout); });
    cluster_.world.trace("node {} flushed: {}", node, describe(status));
    check_duration(start, timeout, status);
    if (status != Status::ok) return;

    cluster_[node].collect();
    for (Record& record : records_) {
        if (record.node != node || !is_outgoing(record) || (only && record.peer != *only)) continue;
        check(!owes_completion(record), "a flush returned before operation {} ended", record.id);
        if (record.kind == Operation::write && took_effect(record)) check_written(record);
        const bool succeeded_quietly = is_send(record) && record.post.quiet && !record.outcome;
        if (succeeded_quietly && record.post.level != Level::inject) promise(record);
    }
}

void Model::close(std::size_t node, Timeout linger) {
    cluster_.world.trace("node {} closes", node);
    histories_[node].leaving = true;
    const std::uint64_t failed_allocations = cluster_[node].heap().failures;
    const Time start = cluster_.world.now();
    const std::vector<Failure> failures = cluster_[node].close(linger);
    const Duration took = cluster_.world.now() - start;
    check(took <= linger + 10ms, "close lingered too long");

    // Record the successes first: a failure that only close() reports does not void their guarantees.
    const auto is_listed = [&](const Record& record) {
        return std::ranges::any_of(failures,
                                   [&](const Failure& f) { return f.completion.context == &record; });
    };
    const bool is_complete = cluster_[node].heap().failures == failed_allocations;  // The list needs memory.
    for (Record& record : records_) {
        if (record.node != node || !record.accepted || record.outcome || is_listed(record)) continue;
        end(record, is_complete && record.kind != Operation::receive ? Status::ok : Status::cancelled);
    }
    for (const Failure& failure : failures) {
        if (failure.completion.context != nullptr) give_up(failure.completion, took >= linger);
    }
    for (Record& record : records_) {
        if (record.node == node && record.accepted && !record.outcome) end(record, Status::cancelled);
    }
    if (is_complete) promise_all_unless_reported(node);
}

/// Takes one entry of the list that close() returned.
void Model::give_up(const Completion& failure, bool has_lingered) {
    Record& record = *static_cast<Record*>(failure.context);
    cluster_.world.trace("node {} gives up {}: {}", record.node, record.id, describe(failure.status));
    check(failure.status != Status::ok, "close lists operation {} as a success", record.id);
    check(failure.status != Status::closed || has_lingered, "close gave up operation {} without lingering",
          record.id);
    check(!record.outcome || record.post.level == Level::inject, "operation {} ended twice", record.id);
    record.failure_known = true;
    record.is_unwanted |= failure.status == Status::expired || record.is_aborted;
    if (record.outcome || !record.many) end(record, failure.status);
}

void Model::crash(std::size_t node) {
    cluster_.world.trace("node {} crashes", node);
    const std::vector<std::size_t> victims = nodes_beside(node);
    for (const std::size_t victim : victims) {
        histories_[victim].leaving = true;
        cluster_[victim].on_completion = nullptr;
    }
    cluster_[node].crash();
    for (Record& record : records_) {
        const bool is_victim = std::ranges::find(victims, record.node) != victims.end();
        if (is_victim && record.accepted && !record.outcome) end(record, Status::peer_died);
    }
}

/// All nodes of its process, itself included.
std::vector<std::size_t> Model::nodes_beside(std::size_t node) const {
    std::vector<std::size_t> nodes;
    for (std::size_t other = 0; other < cluster_.size(); ++other) {
        if (&cluster_[other].process() == &cluster_[node].process()) nodes.push_back(other);
    }
    return nodes;
}

void Model::close_region(Record& record) {
    if (!record.region) return;
    cluster_.world.trace("the region of {} closes", record.id);
    // The ranges of a batch that are in bounds may be written.
    const bool is_refused =
        record.refusal != Status::ok && (record.ranges.empty() || record.refusal != Status::out_of_bounds);
    if (record.kind == Operation::write && (is_refused || !record.accepted || record.has_no_effect)) {
        check(is_blank(record.remote.gather()), "refused write {} changed its target", record.id);
    }
    record.region_closed_early = true;
    cluster_[index_of(record.peer)].call([&](Endpoint& /*endpoint*/) { record.region.reset(); });
    release(record.remote, record);
}

}  // namespace braid::sim
