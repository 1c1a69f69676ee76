#include "tests/sim/program.hpp"

#include <algorithm>

namespace braid::sim {
namespace {

constexpr std::uint64_t tag_count = 4;
constexpr std::size_t tally_length = max_atomic_size / sizeof(std::uint64_t);

}  // namespace

Program::Program(std::uint64_t seed, const Scenario& scenario)
    : scenario_(scenario),
      cluster_(seed, scenario.rails, 0),
      random_(cluster_.world.random()),
      model_(cluster_, scenario.ordered),
      weather_(cluster_, model_, scenario.lethal) {
    for (std::size_t rail = 0; rail < scenario.rails.size(); ++rail) {
        cluster_.fabric(rail).faults = scenario.faults[rail];
    }
    for (const NodeOptions& options : scenario.nodes) {
        cluster_.add(options);
        model_.watch(cluster_.size() - 1);
    }
}

void Program::run() {
    for (std::size_t i = 0; i < scenario_.steps && !has_failed(); ++i) {
        const std::size_t node = random_.below(cluster_.size());
        if (cluster_[node].is_open() && !cluster_[node].is_stalled()) step(node);
        if (random_.chance(0.5)) cluster_.world.run_for(random_.up_to(random_.pick({2us, 20us, 200us})));
    }
    // Loss alone must not stop anything, so half of the programs finish under their faults.
    if (random_.chance(0.5)) weather_.clear();
    drain();
    if (has_failed()) return;

    model_.check_all();
    for (const auto& [pair, tally] : tallies_) {
        const bool holds = model_.is_disrupted(pair.first, pair.second) ? tally.values[0] <= tally.expected[0]
                                                                        : tally.values == tally.expected;
        check(holds, "the atomics of node {} were not applied once each", pair.first);
    }
}

void Program::step(std::size_t node) {
    const std::uint64_t roll = random_.below(100);
    if (roll < 34) return send(node);
    if (roll < 56) return receive(node);
    if (roll < 59) return receive_many(node);
    if (roll < 64) return void(probe(node, random_filter(node)));
    if (roll < 66) return receive_claimed();
    if (roll < 68) return cancel();
    if (roll < 74) return void(write(node));
    if (roll < 79) return read(node);
    if (roll < 81) return write_then_read(node);
    if (roll < 88) return atomic(node);
    if (roll < 91) return flush(node);
    if (roll < 95) return weather_.change();
    if (roll < 97 && !model_.records().empty()) {
        Record& record = model_.records()[random_.below(model_.records().size())];
        return model_.close_region(record);
    }
    if (roll < 98 && scenario_.removes_addresses) return remove_address(node);
    if (scenario_.lethal) leave(node);
}

/// Receives whatever was sent, waits for the end of every operation, and cancels the receives left over.
void Program::drain() {
    while (!claimed_.empty()) receive_claimed();

    const Time limit = cluster_.world.now() + 20s;
    const auto is_quiet = [this] {
        for (std::size_t node = 0; node < cluster_.size(); ++node) {
            // Operations that were over for the caller at inject level may still be under way.
            Node& process = cluster_[node];
            if (process.is_open() && process.statistics().packets_in_flight > 0) return false;
            if (process.is_open() && process.endpoint().flush(0s) == Status::timed_out) return false;
        }
        return model_.unfinished() == nullptr;
    };
    for (Duration pause = 20us; !has_failed(); pause = std::min<Duration>(pause * 3 / 2, 100ms)) {
        cluster_.world.run_for(pause);
        if (receive_what_waits()) {
            pause = 20us;
        } else if (pause > 60ms && is_quiet()) {
            break;
        }
        const Record* stuck = model_.unfinished();
        check(cluster_.world.now() < limit, "operation {} hangs",
              stuck ? std::to_string(stuck->id) : "(none)");
    }

    for (Record& record : model_.records()) {
        if (record.kind != Operation::receive || !record.accepted || record.outcome) continue;
        cluster_[record.node].endpoint().cancel(&record);
    }
    cluster_.world.run_for(20us);
    cluster_.check_settles();
    for (std::size_t node = 0; node < cluster_.size(); ++node) {
        if (cluster_[node].is_open()) cluster_[node].collect();
    }
}

bool Program::receive_what_waits() {
    bool found = false;
    for (std::size_t node = 0; node < cluster_.size(); ++node) {
        if (!cluster_[node].is_open() || cluster_[node].statistics().unexpected_messages == 0) continue;
        while (probe(node, {}) || probe(node, {.tag = 0, .ignore = UINT64_MAX})) found = true;
    }
    while (!claimed_.empty()) receive_claimed();
    return found;
}

void Program::send(std::size_t node) {
    Record& record = prepare_post(Operation::send, node, random_peer(node), random_size());
    if (random_.chance(0.7)) record.post.tag = random_.below(tag_count);
    // Where messages may go missing or change places, the model needs to tell even empty ones apart.
    if (scenario_.lethal || scenario_.removes_addresses || !scenario_.ordered) record.post.data = record.id;
    give_memory(record, pattern(record.id, record.length));
    model_.posted(record,
                  cluster_[node].endpoint().send(record.peer, record.memory.const_parts(), record.post));
}

void Program::receive(std::size_t node) {
    Record& record = prepare_receive(node, random_filter(node));
    record.length = random_.chance(0.3) ? random_size() : 30'000;
    give_memory(record, Buffer(record.length, blank));
    model_.posted(record, cluster_[node].endpoint().receive(record.memory.parts(), record.wanted));
}

void Program::receive_many(std::size_t node) {
    Record& record = prepare_receive(node, random_filter(node));
    record.many = true;
    record.length = random_.pick({2000, 40'000, 200'000});
    record.memory = Scattered(Buffer(record.length, blank), 1, random_);
    const std::size_t min_free = random_.pick({1, 1000});
    model_.posted(record,
                  cluster_[node].endpoint().receive_many(record.memory.parts()[0], min_free, record.wanted));
}

/// Peeks and receives at once, or claims and leaves the message for later.
bool Program::probe(std::size_t node, const ReceiveOptions& filter) {
    Endpoint& endpoint = cluster_[node].endpoint();
    const bool claims = random_.chance(0.5);
    const auto arrival = claims ? endpoint.claim(filter) : endpoint.peek(filter);
    if (!arrival) return false;

    Record& record = prepare_receive(node, filter);
    record.announced = arrival;
    record.length = random_.chance(0.1) ? arrival->length / 2 : arrival->length;
    give_memory(record, Buffer(record.length, blank));
    if (claims) {
        claimed_.push_back(&record);
    } else {
        model_.posted(record, endpoint.receive(record.memory.parts(), record.wanted));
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
        return model_.posted(record, node.endpoint().receive(claim, record.memory.parts(), record.wanted));
    }
    check(node.endpoint().discard(claim) == Status::ok, "discarding a claimed message failed");
    model_.posted(record, Status::again);
    model_.discarded(record);
}

void Program::cancel() {
    if (model_.records().empty()) return;
    Record& record = model_.records()[random_.below(model_.records().size())];
    Node& node = cluster_[record.node];
    if (!node.is_open()) return;
    const bool may_cancel = record.kind == Operation::receive && record.accepted && !record.outcome;
    if (node.endpoint().cancel(&record) != Status::ok) return;
    node.collect();
    check(may_cancel && (record.many || record.outcome == Status::cancelled), "cancel of {} misfired",
          record.id);
}

Record& Program::write(std::size_t node) {
    Record& record = prepare_post(Operation::write, node, random_peer(node), random_size());
    give_memory(record, pattern(record.id, record.length));
    const RemoteMemory target = open_region(record, Buffer(record.length, blank));
    Endpoint& endpoint = cluster_[node].endpoint();
    model_.posted(record, endpoint.write(record.peer, record.memory.const_parts(), target, record.post));
    return record;
}

void Program::read(std::size_t node) {
    Record& record = prepare_post(Operation::read, node, random_peer(node), random_size());
    record.source = record.id;
    give_memory(record, Buffer(record.length, blank));
    const RemoteMemory source = open_region(record, pattern(record.id, record.length));
    model_.posted(record,
                  cluster_[node].endpoint().read(record.peer, record.memory.parts(), source, record.post));
}

/// A fenced read must see the write before it.
void Program::write_then_read(std::size_t node) {
    const Record& written = write(node);
    if (!written.accepted || written.refusal != Status::ok) return;
    Record& record = prepare_post(Operation::read, node, written.peer, written.length);
    record.post.fence = true;
    record.source = scenario_.lethal ? 0 : written.id;
    record.region_closed_early = true;  // It borrows the write's region, which may close at any time.
    give_memory(record, Buffer(record.length, blank));
    const RemoteMemory source{written.region->key(), 0};
    model_.posted(record,
                  cluster_[node].endpoint().read(record.peer, record.memory.parts(), source, record.post));
}

void Program::atomic(std::size_t node) {
    const PeerId to = random_peer(node);
    if (!tallies_.contains({node, to})) {
        std::vector<std::uint64_t> values(tally_length);
        MemoryRegion region(cluster_[static_cast<std::size_t>(to)].domain(),
                            std::as_writable_bytes(std::span(values)),
                            {.remote_read = true, .remote_write = true});
        tallies_.emplace(
            std::pair(node, to),
            Tally{std::move(values), std::vector<std::uint64_t>(tally_length), std::move(region)});
    }
    Tally& tally = tallies_.at({node, to});

    std::vector<std::uint64_t> operand(random_.chance(0.7) ? 1 : random_.between(1, tally_length));
    for (std::uint64_t& value : operand) value = random_.between(1, 1000);
    const ConstBytes bytes = std::as_bytes(std::span(operand));
    const bool fetches = random_.chance(0.6);
    Record& record =
        prepare_post(fetches ? Operation::fetch_atomic : Operation::atomic, node, to, bytes.size());
    record.expected = tally.expected;
    record.memory = Scattered(Buffer(fetches ? bytes.size() : 0, blank), 1, random_);

    const Atomic sum{.operand = bytes, .result = record.memory.parts()[0]};
    model_.posted(record, cluster_[node].endpoint().atomic(to, sum, {tally.region.key(), 0}, record.post));
    for (std::size_t i = 0; i < operand.size() && record.accepted; ++i) tally.expected[i] += operand[i];
}

void Program::flush(std::size_t node) {
    const auto only = random_.chance(0.5) ? std::optional(random_peer(node)) : std::nullopt;
    model_.flush(node, only, random_.pick({0us, 100us, 3000us}));
}

/// Takes a peer out of the table for a while. It gets the same index back.
void Program::remove_address(std::size_t node) {
    const PeerId removed = random_peer(node);
    AddressTable& table = cluster_[node].table();
    const Address address = *table.lookup(removed);
    cluster_.world.trace("node {} removes peer {}", node, static_cast<int>(removed));
    check(table.remove(removed) == Status::ok, "removing an address failed");
    check(cluster_[node].endpoint().send(removed, ConstBytes{}) == Status::unknown_peer,
          "sent to a removed peer");
    cluster_.world.run_for(random_.up_to(50us));
    check(table.insert(address) == removed, "an address did not get the lowest free index");
}

void Program::leave(std::size_t node) {
    if (random_.chance(0.5)) {
        model_.crash(node);
    } else {
        model_.close(node, random_.pick({0us, 200us, 2'000'000us}));
    }
    if (random_.chance(0.3)) return;
    const Station station = cluster_[node].station();
    cluster_.world.trace("node {} starts on station {}", cluster_.size(), station);
    cluster_.add(scenario_.nodes[station], station);
    model_.watch(cluster_.size() - 1);
}

/// Sizes crowd around the limits at which protocols change.
std::size_t Program::random_size() {
    const std::uint64_t roll = random_.below(100);
    if (roll < 10) return 0;
    if (roll < 45) return random_.between(1, 100);
    if (roll < 70) return random_.pick({1024, 1472, 2000, 4096, 8192, 16384}) + 8 - random_.below(128);
    if (roll < 93) return random_.between(1, 30'000);
    if (roll < 96) return random_.pick({32768, 65536}) + 1 - random_.below(3);
    return random_.between(1, 300'000);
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
    if (random_.chance(0.7)) {
        filter.tag = random_.below(tag_count);
        filter.ignore = random_.pick<std::uint64_t>({0, 0, 1, UINT64_MAX});
    }
    return filter;
}

Record& Program::prepare_post(Operation kind, std::size_t node, PeerId to, std::size_t size) {
    Record& record = model_.prepare(kind, node, to, size);
    PostOptions& post = record.post;
    post.level = random_.pick({Level::inject, Level::transmit, Level::transmit, Level::delivery});
    post.fence = random_.chance(0.03);
    post.more = random_.chance(0.1);
    if (kind == Operation::send || kind == Operation::write) {
        if (random_.chance(0.3)) post.data = record.id;
        post.copy = size <= max_inject_size && random_.chance(0.3);
        post.quiet = post.copy && random_.chance(0.5);
    }
    return record;
}

Record& Program::prepare_receive(std::size_t node, const ReceiveOptions& filter) {
    Record& record = model_.prepare(Operation::receive, node, filter.from, 0);
    record.wanted = filter;
    record.wanted.context = &record;
    return record;
}

void Program::give_memory(Record& record, const Buffer& content) {
    record.memory = Scattered(content, random_.chance(0.7) ? 1 : random_.between(2, max_parts), random_);
}

/// Gives the operation a region at its target, and now and then a reason to be refused there.
RemoteMemory Program::open_region(Record& record, const Buffer& content) {
    if (random_.chance(0.1)) {
        record.refusal = random_.pick({Status::bad_key, Status::out_of_bounds, Status::access_denied});
    }
    const bool denied = record.refusal == Status::access_denied;
    record.remote = Scattered(content, 1, random_);
    record.region.emplace(cluster_[static_cast<std::size_t>(record.peer)].domain(), record.remote.parts()[0],
                          RegionOptions{.remote_read = !denied || record.kind != Operation::read,
                                        .remote_write = !denied || record.kind != Operation::write,
                                        .pinned = random_.chance(0.3)});
    RemoteMemory place{record.region->key(), 0};
    if (record.refusal == Status::bad_key) place.key = ~place.key;
    if (record.refusal == Status::out_of_bounds) place.offset = random_.pick<std::uint64_t>({1, UINT64_MAX});
    return place;
}

}  // namespace braid::sim
