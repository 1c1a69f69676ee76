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

bool owes_completion(const Record& record) {
    return is_outgoing(record) && !record.outcome && !record.post.quiet;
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
    cluster_[node].counter().set_successes(0);
    cluster_[node].on_completion = [this, node](const Completion& done) { on_completion(node, done); };
}

Record& Model::prepare(Operation kind, std::size_t node, PeerId peer, std::uint64_t length) {
    Record& record = records_.emplace_back();
    record.id = records_.size() - 1;
    record.kind = kind;
    record.node = node;
    record.peer = peer;
    record.length = length;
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
    if (status != Status::ok && status != Status::again && status != Status::unknown_peer) {
        check_status(record, status);
    }
    if (!record.accepted || record.post.copy) release(record.memory, record);
}

void Model::discarded(const Record& record) {
    Arrival arrival = *record.announced;
    if (arrival.data) arrival.peer = peer(records_[*arrival.data].node);
    matches_[record.node].push_back({.receive = record.id, .wanted = record.wanted, .arrival = arrival});
}

bool Model::is_disrupted(std::size_t node, PeerId other) const {
    if (other == any_peer) return !leaving_.empty() || !severed_.empty();
    const std::size_t index = index_of(other);
    return leaving_.contains(node) || leaving_.contains(index) || severed_.contains(std::minmax(node, index));
}

void Model::on_completion(std::size_t node, const Completion& completion) {
    if (completion.operation == Operation::remote_write) return on_remote_write(node, completion);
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
    if (completion.operation == Operation::receive && (succeeded || completion.status == Status::truncated)) {
        on_message(record, completion);
    }
    if (succeeded && record.post.fence) check_fence(record);
    if (!record.many || completion.released) end(record, completion.status);
}

void Model::on_message(Record& record, const Completion& completion) {
    Match match{.receive = record.id, .wanted = record.wanted, .bytes = record.memory.gather()};
    if (record.many && completion.buffer != nullptr)
        match.offset = completion.buffer - record.memory.parts()[0].data();
    const bool inside = match.offset <= record.length && completion.length <= record.length - match.offset;
    if (!check(inside, "receive {} reports bytes outside its buffer", record.id)) return;

    const std::size_t end = match.offset + completion.length;
    const bool truncated = completion.status == Status::truncated;
    check(truncated == (completion.cut_off > 0) && (!truncated || end == record.length),
          "receive {} misreports truncation", record.id);
    check(record.many || is_blank(ConstBytes(match.bytes).subspan(end)), "receive {} overran", record.id);
    check(completion.tagged == record.wanted.tag.has_value(), "receive {} misreports its kind", record.id);
    match.bytes.resize(end);
    match.bytes.erase(match.bytes.begin(), match.bytes.begin() + match.offset);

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
    matches_[record.node].push_back(std::move(match));
}

void Model::on_remote_write(std::size_t node, const Completion& completion) {
    if (!check(completion.has_data && completion.data < records_.size(), "a write has wrong remote data"))
        return;
    Record& record = records_[completion.data];
    check(record.kind == Operation::write && record.peer == peer(node) && completion.length == record.length,
          "write {} was announced wrongly", record.id);
    check(++record.notices == 1, "write {} was announced twice", record.id);
    check_landed(record);
}

void Model::end(Record& record, Status status) {
    record.outcome = status;
    if (status == Status::ok) check_result(record);
    if (!record.post.copy) release(record.memory, record);
}

void Model::check_status(const Record& record, Status status) const {
    bool allowed = status == record.refusal;
    if (record.kind == Operation::receive)
        allowed |= status == Status::truncated || status == Status::cancelled;
    if (record.region_closed_early) allowed |= status == Status::bad_key;
    if (is_disrupted(record.node, record.peer)) allowed |= is_peer_failure(status);
    // It may be over before the target has had its say.
    if (record.post.level == Level::inject && !fetches(record)) allowed |= status == Status::ok;
    check(allowed, "operation {} ended with \"{}\"", record.id, describe(status));
}

void Model::check_result(const Record& record) const {
    if (record.kind == Operation::write && record.post.level == Level::delivery) check_landed(record);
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

void Model::check_landed(const Record& record) const {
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

void Model::flush(std::size_t node, std::optional<PeerId> only, Timeout timeout) {
    Endpoint& endpoint = cluster_[node].endpoint();
    const Time start = cluster_.world.now();
    const Status status = only ? endpoint.flush(*only, timeout) : endpoint.flush(timeout);
    const Duration took = cluster_.world.now() - start;
    cluster_.world.trace("node {} flushed: {}", node, describe(status));
    check(took <= timeout + 10us, "a flush overran its timeout");
    check(status != Status::timed_out || took >= timeout, "a flush timed out early");
    if (status != Status::ok) return;

    cluster_[node].collect();
    for (const Record& record : records_) {
        if (record.node != node || !is_outgoing(record) || (only && record.peer != *only)) continue;
        check(!owes_completion(record), "a flush returned before operation {} ended", record.id);
        if (record.kind == Operation::write && took_effect(record)) check_landed(record);
    }
}

void Model::close(std::size_t node, Timeout linger) {
    cluster_.world.trace("node {} closes", node);
    leaving_.insert(node);
    const Time start = cluster_.world.now();
    const std::vector<Failure> failures = cluster_[node].close(linger);
    check(cluster_.world.now() - start <= linger + 10ms, "close lingered too long");

    for (const Failure& failure : failures) {
        if (failure.completion.context == nullptr) continue;
        Record& record = *static_cast<Record*>(failure.completion.context);
        cluster_.world.trace("node {} gives up {}: {}", node, record.id, describe(failure.completion.status));
        check(failure.completion.status != Status::ok, "close lists operation {} as a success", record.id);
        check(!record.outcome || record.post.level == Level::inject, "operation {} ended twice", record.id);
        if (record.outcome || !record.many) end(record, failure.completion.status);
    }
    for (Record& record : records_) {
        if (record.node != node || !record.accepted || record.outcome) continue;
        end(record, record.kind == Operation::receive ? Status::cancelled : Status::ok);
    }
}

void Model::crash(std::size_t node) {
    cluster_.world.trace("node {} crashes", node);
    leaving_.insert(node);
    cluster_[node].on_completion = nullptr;
    cluster_[node].crash();
    for (Record& record : records_) {
        if (record.node == node && record.accepted && !record.outcome) end(record, Status::peer_died);
    }
}

void Model::close_region(Record& record) {
    if (!record.region) return;
    cluster_.world.trace("the region of {} closes", record.id);
    if (record.kind == Operation::write && (record.refusal != Status::ok || !record.accepted)) {
        check(is_blank(record.remote.gather()), "refused write {} changed its target", record.id);
    }
    record.region_closed_early = true;
    cluster_[index_of(record.peer)].domain();
    record.region.reset();
    release(record.remote, record);
}

const Record* Model::unfinished() const {
    const auto found = std::ranges::find_if(records_, owes_completion);
    return found == records_.end() ? nullptr : &*found;
}

/// Whether the operation's end promises that its target has it, or will.
bool Model::took_effect(const Record& record) const {
    if (!record.accepted || record.outcome.value_or(Status::ok) != Status::ok) return false;
    if (!is_disrupted(record.node, record.peer)) return true;
    return record.post.level != Level::inject && record.outcome && !leaving_.contains(index_of(record.peer));
}

void Model::check_all() {
    for (std::size_t node = 0; node < cluster_.size(); ++node) check_node(node);
    for (Record& record : records_) {
        if (record.kind == Operation::write && record.region && record.refusal == Status::ok &&
            took_effect(record)) {
            check_landed(record);
            check(record.notices == (record.post.data ? 1 : 0), "write {} was not announced", record.id);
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
    check_matches(sent, std::move(matches_[node]), ordered_);

    if (leaving_.contains(node)) return;
    const Counter::Value counted = cluster_[node].counter().read();
    check(counted.successes + counted.failures == accepted, "node {} counted {} of its {} operations", node,
          counted.successes + counted.failures, accepted);
}

}  // namespace braid::sim
