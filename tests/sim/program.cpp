#include "tests/sim/program.hpp"

#include <algorithm>

namespace braid::sim {

Program::Program(std::uint64_t seed, const Scenario& scenario)
    : scenario_(scenario),
      cluster_(seed, scenario.rails, 0),
      random_(cluster_.world.random()),
      model_(cluster_, scenario.ordered, scenario.aborts),
      fault_injector_(cluster_, model_, scenario) {
    for (const NodeOptions& options : scenario.nodes) {
        if (scenario.shares_processes && cluster_.size() > 0 && random_.chance(0.5)) {
            cluster_.add_beside(random_.below(cluster_.size()), options);
        } else {
            cluster_.add(options);
        }
        model_.watch(cluster_.size() - 1);
    }
}

void Program::run() {
    fault_injector_.start();
    for (std::size_t i = 0; i < scenario_.steps && !has_failed(); ++i) {
        const std::size_t node = random_.below(cluster_.size());
        if (cluster_[node].is_open() && !cluster_[node].is_stalled()) step(node);
        if (random_.chance(0.5)) cluster_.world.run_for(random_.up_to(random_.pick({2us, 20us, 200us})));
    }
    // Loss alone must not stop anything, so half of the programs finish under their faults.
    if (random_.chance(0.5)) fault_injector_.clear();
    drain();
    if (scenario_.may_disrupt()) check_recovery();
    if (has_failed()) return;

    model_.check_all();
    for (const auto& [pair, array] : arrays_) {
        const bool may_lack_some = scenario_.aborts || model_.is_disrupted(pair.first, pair.second);
        const bool holds =
            may_lack_some ? array.values[0] <= array.expected[0] : array.values == array.expected;
        check(holds, "the atomics of node {} were not applied once each", pair.first);
    }
}

void Program::step(std::size_t node) {
    if (scenario_.aborts && random_.chance(0.1)) return abort(node);
    if (scenario_.favours_fast_path && random_.chance(0.6)) return exchange(node);
    const std::uint64_t roll = random_.below(100);
    if (roll < 32) return send(node, random_peer(node), random_tag());
    if (roll < 54) return receive(node, random_filter(node));
    if (roll < 57) return receive_many(node);
    if (roll < 59) return model_.wait(node, random_.chance(0.5), random_timeout());
    if (roll < 64) return void(probe(node, random_filter(node)));
    if (roll < 66) return receive_claimed();
    if (roll < 68) return cancel();
    if (roll < 74) return void(write(node));
    if (roll < 79) return void(read(node));
    if (roll < 81) return write_then_read(node);
    if (roll < 88) return atomic(node);
    if (roll < 91) return flush(node);
    if (roll < 95) return fault_injector_.change();
    if (roll < 96 && !model_.records().empty()) return model_.close_region(random_record());
    if (roll < 97) return close_region_in_use(node);
    if (roll < 98 && scenario_.removes_addresses) return remove_address(node);
    if (!scenario_.peers_end) return;
    return random_.chance(0.5) ? leave(node) : loss_scenario(node);
}

/// Receives whatever was sent, waits for the end of every operation, and cancels the receives left over.
void Program::drain() {
    while (!claimed_.empty()) receive_claimed();

    const Time limit = cluster_.world.now() + 20s;
    const auto is_quiet = [this] {
        for (std::size_t node = 0; node < cluster_.size(); ++node) {
            // Operations that were over for the caller at inject level may still be under way.
            Node& process = cluster_[node];
            if (!process.is_open()) continue;
            const auto is_posted_receive = [&](const Record& record) {
                return record.node == node && record.kind == Operation::receive && record.accepted &&
                       !record.outcome;
            };
            const std::uint64_t receives = std::ranges::count_if(model_.records(), is_posted_receive);
            const Statistics held = process.statistics();
            if (held.packets_in_flight > 0 || held.pending_operations > receives) return false;
            if (process.endpoint().flush(0s) == Status::timed_out) return false;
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

/// Once the faults are over, two nodes that lost their connection must find each other again. The first
/// messages may go down with the old connection, but not all.
void Program::check_recovery() {
    constexpr int attempts = 3;
    const std::size_t from = random_.below(cluster_.size());
    const std::size_t to = random_.below(cluster_.size());
    if (!cluster_[from].is_open() || !cluster_[to].is_open() || !model_.is_disrupted(from, peer(to))) return;

    fault_injector_.clear();
    const auto has_arrived = [&] { return cluster_[to].statistics().unexpected_messages > 0; };
    for (int i = 0; i < attempts && !has_arrived(); ++i) {
        Record& record = model_.prepare(Operation::send, from, peer(to), 0);
        record.post.data = record.id;
        model_.posted(record, cluster_[from].endpoint().send(record.peer, ConstBytes{}, record.post));
        cluster_.world.run_for(1200ms);
    }
    check(has_arrived(), "node {} never reaches node {} again", from, to);
    drain();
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

void Program::close_region_in_use(std::size_t node) {
    Record& record = random_.chance(0.5) ? write(node) : read(node);
    cluster_.world.run_for(random_.up_to(2 * cluster_.fabric().options().round_trip));
    model_.close_region(record);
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

std::optional<std::size_t> Program::open_node_at(Station station) {
    for (std::size_t node = 0; node < cluster_.size(); ++node) {
        if (cluster_[node].is_open() && cluster_[node].station() == station) return node;
    }
    return std::nullopt;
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
    if (const auto sibling = open_node_at(station)) {
        cluster_.add_beside(*sibling, scenario_.nodes[station]);
    } else {
        cluster_.add(scenario_.nodes[station], station);
    }
    model_.watch(cluster_.size() - 1);
}

}  // namespace braid::sim
