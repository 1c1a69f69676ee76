// The model's record of each operation, and its check of each completion.

#include "tests/sim/model.hpp"

#include <algorithm>
#include <cstring>

namespace braid::sim {
namespace {

bool is_peer_failure(Status status) {
    return status >= Status::peer_closed && status <= Status::unreachable;
}

bool fetches(const Record& record) {
    return record.kind == Operation::read || record.kind == Operation::fetch_atomic;
}

}  // namespace

Model::Model(Cluster& cluster, bool ordered, bool aborts)
    : cluster_(cluster), ordered_(ordered), aborts_(aborts) {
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
    // Once it has completed at the inject level, it can expire with no second completion.
    record.is_unwanted = record.post.level == Level::inject && record.post.deadline.is_set();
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
    if (!succeeded) on_failure(record, completion);
    if (completion.operation == Operation::receive && (succeeded || completion.status == Status::truncated)) {
        on_message(record, completion);
    }
    if (succeeded && record.post.fence) check_fence(record);
    if (!record.many || completion.released) end(record, completion.status);
}

void Model::on_failure(Record& record, const Completion& completion) {
    record.failure_known = true;
    record.has_no_effect = is_outgoing(record) && !completion.may_have_arrived;
    const bool is_given_up = completion.status == Status::cancelled || completion.status == Status::expired;
    if (is_given_up && record.kind == Operation::receive && completion.has_data)
        records_.at(completion.data).is_unwanted = true;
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
    check(!record.has_no_effect, "operation {} was announced, although it could not arrive", record.id);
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

/// The send has succeeded at the transmit or delivery level. That also guarantees each earlier send that the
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
    const Deadline deadline =
        record.kind == Operation::receive ? record.wanted.deadline : record.post.deadline;
    if (cluster_.world.now() >= deadline.time()) allowed |= status == Status::expired;
    if (record.is_aborted) allowed |= status == Status::cancelled;
    if (aborts_ && (record.kind == Operation::send || record.kind == Operation::receive))
        allowed |= status == Status::peer_cancelled;
    if (record.region_closed_early) allowed |= status == Status::bad_key;
    if (is_disrupted(record.node, record.peer)) allowed |= is_peer_failure(status);
    // At the inject level it may complete before the target refuses it.
    if (record.post.level == Level::inject && !fetches(record)) allowed |= status == Status::ok;
    check(allowed, "operation {} ended with \"{}\"", record.id, describe(status));
}

void Model::check_result(const Record& record) const {
    if (record.kind == Operation::write && record.post.level == Level::delivery) check_written(record);
    if (record.kind == Operation::read && record.source != 0) {
        check(has_pattern(record.memory.gather(), record.source), "read {} fetched wrong bytes", record.id);
    }
    if (record.kind == Operation::fetch_atomic && !aborts_ && !is_disrupted(record.node, record.peer)) {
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

}  // namespace braid::sim
