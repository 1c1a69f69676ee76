#include "tests/sim/model.hpp"

#include <algorithm>
#include <cstring>

namespace braid::sim {
namespace {

std::size_t index_of(PeerId peer) {
    return static_cast<std::size_t>(peer);
}

bool is_peer_failure(Status status) {
    return status >= Status::peer_closed && status <= Status::unreachable;
}

bool is_outgoing(const Record& record) {
    return record.accepted && record.kind != Operation::receive;
}

bool is_send(const Record& record) {
    return record.accepted && record.kind == Operation::send;
}

bool owes_completion(const Record& record) {
    return is_outgoing(record) && !record.outcome && !record.post.quiet;
}

bool is_atomic(const Record& record) {
    return record.kind == Operation::atomic || record.kind == Operation::fetch_atomic;
}

bool fetches(const Record& record) {
    return record.kind == Operation::read || record.kind == Operation::fetch_atomic;
}

}  // namespace

Model::Model(Cluster& cluster, bool ordered) : cluster_(cluster), ordered_(ordered) {
    for (std::size_t node = 0; node < cluster.size(); ++node) watch(node);
}

Model::~Model() {
    // The records' buffers go first, so nothing may still use them.
    for (std::size_t node = 0; node < cluster_.size(); ++node) cluster_[node].on_completion = nullptr;
    for (std::size_t node = 0; node < cluster_.size(); ++node) cluster_[node].crash();
}

void Model::watch(std::size_t node) {
    histories_.resize(cluster_.size());
    cluster_[node].counter().set_successes(0);
    cluster_[node].receive_counter().set_successes(0);
    cluster_[node].on_completion = [this, node](const Completion& done) { on_completion(node, done); };
}

Record& Model::prepare(Operation kind, std::size_t node, PeerId peer, std::uint64_t length) {
    Record& record = records_.emplace_back();
    record.id = records_.size() - 1;
    record.kind = kind;
    record.node = node;
    record.peer = peer;
    record.length = length;
    record.log_lines_before = cluster_[node].log().size();
    record.post.context = record.wanted.context = &record;
    return record;
}

void Model::posted(Record& record, Status status) {
    const auto tag = record.kind == Operation::receive ? record.wanted.tag : record.post.tag;
    cluster_.world.trace("node {} posts {}: kind {}, peer {}, {} bytes, tag {}, level {}, fence {}: {}",
                         record.node, record.id, static_cast<int>(record.kind), static_cast<int>(record.peer),
                         record.length, static_cast<int>(tag.value_or(-1)),
                         static_cast<int>(record.post.level), record.post.fence, describe(status));
    record.accepted = status == Status::ok;
    if (status == Status::out_of_memory) {
        check(ran_out_of_memory(record.node), "operation {} was refused for memory that was there",
              record.id);
    } else if (status != Status::again) {
        const Status expected =
            record.post.copy && record.length > max_inject_size ? Status::too_large : Status::ok;
        check(status == expected, "the post of operation {} returned \"{}\"", record.id, describe(status));
    }
    if (!record.accepted || record.post.copy) release(record.memory, record);
}

void Model::discarded(const Record& record) {
    Arrival arrival = *record.announced;
    if (arrival.data) arrival.peer = peer(records_[*arrival.data].node);
    histories_[record.node].matches.push_back(
        {.receive = record.id, .wanted = record.wanted, .arrival = arrival});
}

bool Model::ran_out_of_memory(std::size_t node) const {
    return cluster_[node].heap().failures > 0;
}

bool Model::is_troubled(std::size_t node) const {
    return histories_[node].leaving || unresponsive_.contains(&cluster_[node].process());
}

bool Model::is_disrupted(std::size_t node, PeerId other) const {
    if (other != any_peer) {
        const std::size_t index = index_of(other);
        return is_troubled(node) || is_troubled(index) || severed_.contains(std::minmax(node, index));
    }
    for (std::size_t index = 0; index < histories_.size(); ++index) {
        if (is_disrupted(node, peer(index))) return true;
    }
    return false;
}

void Model::on_completion(std::size_t node, const Completion& completion) {
    if (completion.operation == Operation::remote_write || completion.operation == Operation::remote_atomic) {
        return on_notice(node, completion);
    }
    if (completion.operation == Operation::receive) ++histories_[node].receives_ended;
    if (!check(completion.context != nullptr, "a completion at node {} has no context", node)) return;
    Record& record = *static_cast<Record*>(completion.context);
    cluster_.world.trace("node {} completes {}: {} bytes, {}", node, record.id, completion.length,
                         describe(completion.status));
    if (!check(record.accepted && record.node == node, "operation {} ended without starting", record.id))
        return;
    if (!check(!record.outcome, "operation {} ended twice", record.id)) return;

    const bool succeeded = completion.status == Status::ok;
    if (completion.operation != Operation::release) {
        check(completion.operation == record.kind, "operation {} ended as another kind", record.id);
        check(!succeeded || !record.post.quiet, "quiet operation {} wrote a completion", record.id);
    }
    check_status(record, completion.status);
    record.failure_known = !succeeded;
    if (completion.operation == Operation::receive && (succeeded || completion.status == Status::truncated)) {
        on_message(record, completion);
    }
    if (succeeded && record.post.fence) check_fence(record);
    if (!record.many || completion.released) end(record, completion.status);
}

void Model::on_message(Record& record, const Completion& completion) {
    Match match{.receive = record.id, .wanted = record.wanted};
    if (record.many && completion.buffer != nullptr)
        match.offset = completion.buffer - record.memory.parts()[0].data();
    const bool inside = match.offset <= record.length && completion.length <= record.length - match.offset;
    if (!check(inside, "receive {} reports bytes outside its buffer", record.id)) return;

    const std::size_t end = match.offset + completion.length;
    const bool truncated = completion.status == Status::truncated;
    check(truncated == (completion.cut_off > 0) && (!truncated || end == record.length),
          "receive {} misreports truncation", record.id);
    check(record.many || is_blank(record.memory.gather(end)), "receive {} overran", record.id);
    check(completion.tagged == record.wanted.tag.has_value(), "receive {} misreports its kind", record.id);
    match.bytes = record.memory.gather(match.offset, completion.length);

    match.arrival = {
        .length = completion.length + completion.cut_off, .tag = completion.tag, .peer = completion.peer};
    if (completion.has_data) {
        // The data is the message's id, which names a sender that is out of the table for now.
        if (!check(completion.data < records_.size(), "receive {} got wrong remote data", record.id)) return;
        match.arrival.data = completion.data;
        if (completion.peer == any_peer) match.arrival.peer = peer(records_[completion.data].node);
    }
    if (const auto& announced = record.announced) {
        check(announced->length == match.arrival.length && announced->data == match.arrival.data,
              "receive {} got another message than was announced", record.id);
    }
    histories_[record.node].matches.push_back(std::move(match));
}

void Model::on_notice(std::size_t node, const Completion& completion) {
    if (!check(completion.has_data && completion.data < records_.size(), "node {} got wrong remote data",
               node))
        return;
    Record& record = records_[completion.data];
    const bool is_its_kind =
        completion.operation == Operation::remote_write ? record.kind == Operation::write : is_atomic(record);
    check(is_its_kind && record.peer == peer(node) && completion.length == record.length,
          "operation {} was announced wrongly", record.id);
    check(++record.notices == 1, "operation {} was announced twice", record.id);
    check_written(record);
}

void Model::end(Record& record, Status status) {
    record.outcome = status;
    if (status == Status::ok) check_result(record);
    if (status == Status::ok && is_send(record) && record.post.level != Level::inject) promise(record);
    if (!record.post.copy) release(record.memory, record);
}

/// A send that has completed at the inject level can have no second completion, so its loss is only logged.
bool Model::may_be_reported_lost(const Record& send) const {
    if (send.failure_known) return true;
    if (send.post.level != Level::inject) return false;
    const std::string name = cluster_[index_of(send.peer)].address().to_string();
    const auto lines = std::span(cluster_[send.node].log()).subspan(send.log_lines_before);
    return std::ranges::any_of(lines, [&](const std::string& line) {
        const bool had_no_memory = line == std::bad_alloc().what();
        return had_no_memory || (line.find(name) != line.npos && line.find("inject") != line.npos);
    });
}

/// The send has succeeded at the transmit or delivery level. That also speaks for each earlier one that the
/// program regards as done. One that failed in an earlier connection has been reported by now.
void Model::promise(Record& send) {
    send.promised = true;
    if (!ordered_) return;
    for (std::uint64_t id = 0; id < send.id; ++id) {
        Record& earlier = records_[id];
        if (earlier.promised || earlier.node != send.node || earlier.peer != send.peer) continue;
        const bool is_done = earlier.post.copy || earlier.outcome == Status::ok;
        if (is_send(earlier) && is_done && !may_be_reported_lost(earlier)) earlier.promised = true;
    }
}

/// The node has nothing under way any more, so each send has arrived or has been reported.
void Model::promise_all_unless_reported(std::size_t node) {
    for (Record& record : records_) {
        if (record.node == node && is_send(record) && !may_be_reported_lost(record)) record.promised = true;
    }
}

void Model::check_status(const Record& record, Status status) const {
    bool allowed = status == record.refusal;
    if (record.kind == Operation::receive)
        allowed |= status == Status::truncated || status == Status::cancelled;
    if (record.region_closed_early) allowed |= status == Status::bad_key;
    if (is_disrupted(record.node, record.peer)) allowed |= is_peer_failure(status);
    if (record.many) allowed |= status == Status::out_of_memory && ran_out_of_memory(record.node);
    // It may be over before the target has had its say.
    if (record.post.level == Level::inject && !fetches(record)) allowed |= status == Status::ok;
    check(allowed, "operation {} ended with \"{}\"", record.id, describe(status));
}

void Model::check_result(const Record& record) const {
    if (record.kind == Operation::write && record.post.level == Level::delivery) check_written(record);
    if (record.kind == Operation::read && record.source != 0) {
        check(has_pattern(record.memory.gather(), record.source), "read {} fetched wrong bytes", record.id);
    }
    if (record.kind == Operation::fetch_atomic && !is_disrupted(record.node, record.peer)) {
        const Buffer fetched = record.memory.gather();
        check(std::memcmp(fetched.data(), record.expected.data(), fetched.size()) == 0,
              "atomic {} saw earlier ones applied twice, never or out of order", record.id);
    }
}

void Model::check_fence(const Record& record) const {
    if (record.post.level == Level::inject) return;
    for (std::uint64_t id = 0; id < record.id; ++id) {
        const Record& earlier = records_[id];
        if (earlier.node != record.node || earlier.peer != record.peer) continue;
        check(!owes_completion(earlier), "fenced operation {} ended before operation {}", record.id, id);
    }
}

void Model::check_written(const Record& record) const {
    if (!record.region || record.refusal != Status::ok) return;
    check(has_pattern(record.remote.gather(), record.id), "write {} is not at its target", record.id);
}

void Model::release(Scattered& memory, const Record& record) {
    for (const Fabric& fabric : cluster_.fabrics()) {
        for (const Bytes part : memory.parts()) {
            check(!fabric.transfers().reaches(part), "RDMA outlives operation {} or its region", record.id);
        }
    }
    memory.poison();
}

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

    // Successes come first: a failure that the program learns of only now excuses nothing that they promise.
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
    if (record.kind == Operation::write && (record.refusal != Status::ok || !record.accepted)) {
        check(is_blank(record.remote.gather()), "refused write {} changed its target", record.id);
    }
    record.region_closed_early = true;
    cluster_[index_of(record.peer)].call([&](Endpoint& /*endpoint*/) { record.region.reset(); });
    release(record.remote, record);
}

const Record* Model::unfinished() const {
    const auto found = std::ranges::find_if(records_, owes_completion);
    return found == records_.end() ? nullptr : &*found;
}

/// Whether the operation's end promises that its target has it, or will.
bool Model::took_effect(const Record& record) const {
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
                        took_effect(record)});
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
