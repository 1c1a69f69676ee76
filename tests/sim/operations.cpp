// The operations that a random program posts, and their random arguments.

#include "tests/sim/program.hpp"

namespace braid::sim {
namespace {

constexpr std::size_t array_length = max_atomic_size / sizeof(std::uint64_t);

std::uint64_t apply(AtomicOp op, std::uint64_t target, std::uint64_t operand, std::uint64_t compare) {
    switch (op) {
    case AtomicOp::sum: return target + operand;
    case AtomicOp::product: return target * operand;
    case AtomicOp::bitwise_xor: return target ^ operand;
    case AtomicOp::write: return operand;
    case AtomicOp::swap_if_equal: return compare == target ? operand : target;
    default: return target;
    }
}

}  // namespace

/// A message that most likely finds its receive posted.
void Program::exchange(std::size_t node) {
    const PeerId to = random_peer(node);
    const auto receiver = static_cast<std::size_t>(to);
    const auto tag = random_tag();
    if (cluster_[receiver].is_open() && !cluster_[receiver].is_stalled()) {
        receive(receiver, {.tag = tag, .from = random_.chance(0.5) ? peer(node) : any_peer});
    }
    send(node, to, tag);
}

void Program::send(std::size_t node, PeerId to, std::optional<std::uint64_t> tag) {
    Record& record = prepare_post(Operation::send, node, to, random_size());
    record.post.tag = tag;
    post_send(record);
}

void Program::post_send(Record& record) {
    // Where messages may go missing or change places, the model needs to tell even empty ones apart.
    if (scenario_.may_lose() || scenario_.removes_addresses || !scenario_.ordered)
        record.post.data = record.id;
    give_memory(record, pattern(record.id, record.length));
    post(record, [&](Endpoint& endpoint) {
        return endpoint.send(record.peer, record.memory.const_parts(), record.post);
    });
}

void Program::receive(std::size_t node, const ReceiveOptions& filter) {
    Record& record = prepare_receive(node, filter);
    const std::size_t ample = scenario_.favours_fast_path ? 8192 : 30'000;
    record.length = random_.chance(0.3) ? random_size() : ample;
    give_memory(record, Buffer(record.length, blank));
    post_receive(record);
}

void Program::post_receive(Record& record) {
    const std::span<const Bytes> parts = record.memory.parts();
    post(record, [&](Endpoint& endpoint) {
        return parts.size() == 1 ? endpoint.receive(parts[0], record.wanted)
                                 : endpoint.receive(parts, record.wanted);
    });
}

void Program::receive_many(std::size_t node) {
    Record& record = prepare_receive(node, random_filter(node));
    record.many = true;
    record.length = random_.pick({2000, 40'000, 200'000});
    record.memory = Scattered(Buffer(record.length, blank), 1, random_);
    const std::size_t min_free = random_.pick({1, 1000});
    post(record, [&](Endpoint& endpoint) {
        return endpoint.receive_many(record.memory.parts()[0], min_free, record.wanted);
    });
}

/// Peeks and receives at once, or claims and leaves the message for later.
bool Program::probe(std::size_t node, const ReceiveOptions& filter) {
    const bool claims = random_.chance(0.5);
    const auto arrival = cluster_[node].call(
        [&](Endpoint& endpoint) { return claims ? endpoint.claim(filter) : endpoint.peek(filter); });
    if (!arrival) return false;

    Record& record = prepare_receive(node, filter);
    record.announced = arrival;
    record.length = random_.chance(0.1) ? arrival->length / 2 : arrival->length;
    give_memory(record, Buffer(record.length, blank));
    if (claims) {
        claimed_.push_back(&record);
    } else {
        post_receive(record);
    }
    return true;
}

void Program::receive_claimed() {
    if (claimed_.empty()) return;
    std::swap(claimed_[random_.below(claimed_.size())], claimed_.back());
    Record& record = *claimed_.back();
    claimed_.pop_back();

    Node& node = cluster_[record.node];
    const Claim claim = record.announced->claim;
    if (!node.is_open()) return model_.posted(record, Status::again);
    if (random_.chance(0.8)) {
        post(record, [&](Endpoint& endpoint) {
            return endpoint.receive(claim, record.memory.parts(), record.wanted);
        });
        if (record.accepted) return;
    } else {
        model_.posted(record, Status::again);
    }
    Status status = node.call([&](Endpoint& endpoint) { return endpoint.discard(claim); });
    // Outside call(), no allocation fails.
    if (status == Status::out_of_memory) status = node.endpoint().discard(claim);
    check(status == Status::ok, "discarding a claimed message failed");
    model_.discarded(record);
}

void Program::cancel() {
    if (model_.records().empty()) return;
    Record& record = random_record();
    Node& node = cluster_[record.node];
    if (!node.is_open()) return;
    const bool may_cancel = record.kind == Operation::receive && record.accepted && !record.outcome;
    if (node.call([&](Endpoint& endpoint) { return endpoint.cancel(&record); }) != Status::ok) return;
    node.collect();
    check(may_cancel && (record.many || record.outcome == Status::cancelled), "cancel of {} misfired",
          record.id);
}

void Program::abort(std::size_t node) {
    if (random_.chance(0.1)) return model_.abort_peer(node, random_peer(node));
    if (model_.records().empty()) return;
    Record& record = random_record();
    if (cluster_[record.node].is_open() && !cluster_[record.node].is_stalled()) model_.abort(record);
}

Record& Program::write(std::size_t node) {
    Record& record = prepare_post(Operation::write, node, random_peer(node), random_size());
    give_rma_memory(record, pattern(record.id, record.length));
    const RemoteMemory target = open_region(record, Buffer(record.length, blank));
    post(record, [&](Endpoint& endpoint) {
        if (!record.ranges.empty())
            return endpoint.write_batch(record.peer, record.memory.parts()[0], target, record.ranges,
                                        record.post);
        return endpoint.write(record.peer, record.memory.const_parts(), target, record.post);
    });
    return record;
}

Record& Program::read(std::size_t node) {
    Record& record = prepare_post(Operation::read, node, random_peer(node), random_size());
    record.source = record.id;
    give_rma_memory(record, Buffer(record.length, blank));
    post_read(record, open_region(record, pattern(record.id, record.length)));
    return record;
}

void Program::post_read(Record& record, RemoteMemory source) {
    post(record, [&](Endpoint& endpoint) {
        if (!record.ranges.empty())
            return endpoint.read_batch(record.peer, record.memory.parts()[0], source, record.ranges,
                                       record.post);
        return endpoint.read(record.peer, record.memory.parts(), source, record.post);
    });
}

/// A fenced read must see the write before it.
void Program::write_then_read(std::size_t node) {
    const Record& written = write(node);
    if (!written.accepted || written.refusal != Status::ok) return;
    Record& record = prepare_post(Operation::read, node, written.peer, written.length);
    record.post.fence = true;
    record.source = scenario_.may_lose() ? 0 : written.id;
    record.region_closed_early = true;  // It borrows the write's region, which may close at any time.
    give_memory(record, Buffer(record.length, blank));
    post_read(record, {written.region->key(), 0});
}

Program::AtomicArray& Program::array_of(std::size_t node, PeerId target) {
    const auto found = arrays_.find({node, target});
    if (found != arrays_.end()) return found->second;
    std::vector<std::uint64_t> values(array_length);
    MemoryRegion region(cluster_[static_cast<std::size_t>(target)].domain(),
                        std::as_writable_bytes(std::span(values)),
                        {.remote_read = true, .remote_write = true});
    AtomicArray array{std::move(values), std::vector<std::uint64_t>(array_length), std::move(region)};
    return arrays_.emplace(std::pair(node, target), std::move(array)).first->second;
}

void Program::atomic(std::size_t node) {
    const PeerId to = random_peer(node);
    AtomicArray& array = array_of(node, to);
    // Where some may go missing, only a sum still shows that none was applied twice.
    const AtomicOp op = scenario_.may_lose() || random_.chance(0.5)
                            ? AtomicOp::sum
                            : random_.pick({AtomicOp::product, AtomicOp::bitwise_xor, AtomicOp::read,
                                            AtomicOp::write, AtomicOp::swap_if_equal});
    const std::size_t count = random_.chance(0.7) ? 1 : random_.between(1, array_length);
    std::vector<std::uint64_t> operand(count);
    std::vector<std::uint64_t> compare(count);
    for (std::size_t i = 0; i < count; ++i) {
        operand[i] = random_.between(1, 1000);
        compare[i] = array.expected[i] + operand[i] % 2;
    }

    const bool fetches = op == AtomicOp::read || random_.chance(0.6);
    Record& record = prepare_post(fetches ? Operation::fetch_atomic : Operation::atomic, node, to,
                                  count * sizeof operand[0]);
    record.expected.assign(array.expected.begin(), array.expected.begin() + count);
    give_memory(record, Buffer(fetches ? record.length : 0, blank));
    const Atomic request{
        .op = op, .operand = std::as_bytes(std::span(operand)), .compare = std::as_bytes(std::span(compare))};
    post(record, [&](Endpoint& endpoint) {
        return endpoint.atomic(to, request, record.memory.parts(), {array.region.key(), 0}, record.post);
    });
    for (std::size_t i = 0; i < count && record.accepted; ++i) {
        array.expected[i] = apply(op, array.expected[i], operand[i], compare[i]);
    }
}

void Program::flush(std::size_t node) {
    const auto only = random_.chance(0.5) ? std::optional(random_peer(node)) : std::nullopt;
    model_.flush(node, only, random_timeout());
}

/// Most sizes are near the limits at which protocols change.
std::size_t Program::random_size() {
    const std::uint64_t roll = random_.below(scenario_.favours_fast_path && random_.chance(0.9) ? 55 : 100);
    if (roll < 10) return 0;
    if (roll < 45) return random_.between(1, 100);
    if (roll < 70) return random_.pick({1024, 1472, 2000, 4096, 8192, 16384}) + 8 - random_.below(128);
    if (roll < 93) return random_.between(1, 30'000);
    if (roll < 96) return random_.pick({32768, 65536}) + 1 - random_.below(3);
    return random_.between(1, 300'000);
}

/// Often a recent one, which is likely still under way.
Record& Program::random_record() {
    std::deque<Record>& records = model_.records();
    const std::size_t range = std::min<std::size_t>(records.size(), random_.chance(0.5) ? 8 : SIZE_MAX);
    return records[records.size() - 1 - random_.below(range)];
}

Timeout Program::random_timeout() {
    return random_.pick({0us, 100us, 3000us});
}

/// Some have passed already, and some outlast their operation.
Deadline Program::random_deadline() {
    if (!scenario_.aborts || random_.chance(0.7)) return {};
    return cluster_.world.now() + random_.up_to(random_.pick({0us, 20us, 200us, 5000us}));
}

std::optional<std::uint64_t> Program::random_tag() {
    return random_.chance(0.7) ? std::optional(random_.below(unused_tag)) : std::nullopt;
}

PeerId Program::random_peer(std::size_t node) {
    if (random_.chance(0.04)) return peer(node);
    std::size_t other = node;
    // Mostly a live one.
    for (int tries = 0; other == node || (tries < 3 && !cluster_[other].is_open()); ++tries) {
        other = random_.below(cluster_.size());
    }
    return peer(other);
}

ReceiveOptions Program::random_filter(std::size_t node) {
    ReceiveOptions filter;
    if (random_.chance(0.4)) filter.from = random_peer(node);
    filter.tag = random_tag();
    if (filter.tag) filter.ignore = random_.pick<std::uint64_t>({0, 0, 1, UINT64_MAX});
    return filter;
}

Record& Program::prepare_post(Operation kind, std::size_t node, PeerId to, std::size_t size) {
    Record& record = model_.prepare(kind, node, to, size);
    PostOptions& post = record.post;
    post.level = random_.pick({Level::inject, Level::transmit, Level::transmit, Level::delivery});
    post.fence = random_.chance(0.03);
    post.deadline = random_deadline();
    post.more = random_.chance(0.1);
    if (scenario_.favours_fast_path && random_.chance(0.7)) post.level = Level::transmit;
    if (kind != Operation::read && random_.chance(0.3)) post.data = record.id;
    if (kind == Operation::send || kind == Operation::write) {
        // Now and then the copy is too large, and must be refused.
        post.copy = random_.chance(size <= max_inject_size ? 0.3 : 0.02);
        post.quiet = post.copy && random_.chance(0.5);
    }
    return record;
}

Record& Program::prepare_receive(std::size_t node, const ReceiveOptions& filter) {
    Record& record = model_.prepare(Operation::receive, node, filter.from, 0);
    record.wanted = filter;
    record.wanted.context = &record;
    record.wanted.deadline = random_deadline();
    return record;
}

void Program::give_memory(Record& record, Buffer content) {
    const bool is_whole = random_.chance(scenario_.favours_fast_path ? 0.9 : 0.7);
    record.memory = Scattered(std::move(content), is_whole ? 1 : random_.between(2, max_parts), random_);
}

/// Now and then it makes a batch, whose ranges cover the buffer in a random order. Some are empty.
void Program::give_rma_memory(Record& record, Buffer content) {
    if (record.post.copy || random_.chance(0.7)) return give_memory(record, std::move(content));
    record.memory = Scattered(std::move(content), 1, random_);
    const std::uint64_t largest = 1 + record.length / random_.pick({1, 4, 60});
    for (std::uint64_t at = 0; at < record.length || record.ranges.empty();) {
        const std::uint64_t length = std::min<std::uint64_t>(random_.below(largest + 1), record.length - at);
        record.ranges.push_back({at, at, length});
        std::swap(record.ranges.back(), record.ranges[random_.below(record.ranges.size())]);
        at += length;
    }
}

/// An empty read fetches the keys of a one-sided region. They may arrive after the operation starts.
void Program::fetch_keys(const Record& user, RemoteMemory region) {
    Record& record = model_.prepare(Operation::read, user.node, user.peer, 0);
    record.region_closed_early = true;  // It borrows the region, which may close at any time.
    give_memory(record, {});
    post_read(record, region);
    cluster_.world.run_for(random_.up_to(4 * cluster_.fabric().options().round_trip));
}

/// Gives the operation a region at its target, and now and then a reason to be refused there.
RemoteMemory Program::open_region(Record& record, Buffer content) {
    if (random_.chance(0.1)) {
        record.refusal = random_.pick({Status::bad_key, Status::out_of_bounds, Status::access_denied});
    }
    const bool denied = record.refusal == Status::access_denied;
    const bool one_sided = random_.chance(0.5);
    record.remote = Scattered(std::move(content), 1, random_);
    record.region.emplace(cluster_[static_cast<std::size_t>(record.peer)].domain(), record.remote.parts()[0],
                          RegionOptions{.remote_read = !denied || record.kind != Operation::read,
                                        .remote_write = !denied || record.kind != Operation::write,
                                        .pinned = random_.chance(0.3),
                                        .one_sided = one_sided});
    RemoteMemory place{record.region->key(), 0};
    const bool asks_by_itself = !record.ranges.empty() && random_.chance(0.5);
    if (one_sided && !asks_by_itself && !(denied && record.kind == Operation::read))
        fetch_keys(record, place);
    if (record.refusal == Status::bad_key) place.key = ~place.key;
    if (record.refusal == Status::out_of_bounds)
        place.offset = record.ranges.empty() ? random_.pick<std::uint64_t>({1, UINT64_MAX}) : 1;
    return place;
}

}  // namespace braid::sim
