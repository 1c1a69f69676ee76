#include "tools/stat/monitor.hpp"

#include <algorithm>
#include <future>
#include <utility>

namespace braid::tools::stat {
namespace {

/// The times come unchecked from another process, so their difference may not fit in a duration.
double seconds_between(std::chrono::steady_clock::time_point from, std::chrono::steady_clock::time_point to) {
    using Seconds = std::chrono::duration<double>;
    return (Seconds(to.time_since_epoch()) - Seconds(from.time_since_epoch())).count();
}

/// By the two tags of group/message.hpp.
bool is_of_groups(const std::optional<PendingOperation>& operation) {
    constexpr std::uint64_t message_tag = 0x6272'6169'6467'7200;
    return operation && (operation->tag == message_tag || operation->tag == message_tag + 1);
}

Inspection inspect_or_explain(int pid, Timeout timeout) {
    try {
        return inspect_process(pid, timeout);
    } catch (const Error& error) {
        return {.silence = error.what()};
    }
}

}  // namespace

Monitor::Monitor(std::vector<int> roots, Timeout timeout) : roots_(std::move(roots)), timeout_(timeout) {
    const std::vector<int> pids = inspectable_processes();
    for (const int root : roots_) {
        const auto is_below = [&](int pid) { return descends_from(pid, root); };
        if (std::ranges::none_of(pids, is_below)) inspect_process(root, Timeout::zero());  // For its error.
    }
    meet_other_ranks(pids);
}

bool Monitor::is_watched(int pid) const {
    return roots_.empty() || std::ranges::any_of(roots_, [&](int root) { return descends_from(pid, root); });
}

/// Asks the host's other ranks for their addresses, to name the peers of a watched rank.
void Monitor::meet_other_ranks(const std::vector<int>& pids) {
    std::vector<int> others;
    bool watches_a_rank = false;
    for (const int pid : pids) {
        if (!identify(pid).rank) continue;
        if (is_watched(pid)) {
            watches_a_rank = true;
        } else {
            others.push_back(pid);
        }
    }
    if (watches_a_rank) ask(others);
}

/// All at once, so that silent processes share one timeout.
std::vector<Monitor::Answer> Monitor::ask(const std::vector<int>& pids) {
    std::vector<std::future<Inspection>> pending;
    pending.reserve(pids.size());
    for (const int pid : pids) {
        pending.push_back(
            std::async(std::launch::async | std::launch::deferred, inspect_or_explain, pid, timeout_));
    }

    std::vector<Answer> answers;
    for (std::size_t i = 0; i < pids.size(); ++i) {
        Answer answer{.inspection = pending[i].get()};
        answer.identity = identify(pids[i]);
        if (answer.identity.command.empty() && answer.inspection.endpoints.empty())
            continue;  // It has ended.
        for (const EndpointSnapshot& endpoint : answer.inspection.endpoints) {
            owners_[{answer.identity.uid, endpoint.address.to_string()}] = answer.identity;
        }
        answers.push_back(std::move(answer));
    }
    return answers;
}

Report Monitor::sample() {
    std::vector<int> pids = inspectable_processes();
    std::erase_if(pids, [&](int pid) { return !is_watched(pid); });

    Report report;
    std::map<Key, History> previous = std::exchange(histories_, {});
    for (auto& [identity, inspection] : ask(pids)) {
        Process& process = report.processes.emplace_back(Process{identity, inspection.silence});
        for (EndpointSnapshot& snapshot : inspection.endpoints) {
            const Key key{identity.uid, snapshot.address.to_string()};
            History& history = histories_[key] = {.snapshot = std::move(snapshot)};
            process.endpoints.push_back(compare(history, std::exchange(previous[key], {}), identity.uid));
        }
    }
    std::ranges::stable_sort(report.processes, {},
                             [](const Process& it) { return std::pair(it.identity.uid, it.identity.rank); });
    return report;
}

/// `before` is empty when an endpoint is first seen.
Endpoint Monitor::compare(History& now, const History& before, std::uint32_t uid) const {
    const EndpointSnapshot& snapshot = now.snapshot;
    const std::vector<LinkStatistics>& old_links = before.snapshot.statistics.links;
    const double seconds = old_links.empty() ? 0 : seconds_between(before.snapshot.taken, snapshot.taken);

    const auto wait_of = [&](const std::optional<PendingOperation>& operation) -> std::optional<Wait> {
        if (!operation) return std::nullopt;
        if (is_of_groups(operation) && operation->waits_for == Obstacle::message) return std::nullopt;
        const auto seen = before.first_seen.find(operation->serial);
        const Clock::time_point since = seen != before.first_seen.end() ? seen->second : snapshot.taken;
        now.first_seen[operation->serial] = since;
        return Wait{*operation, seconds_between(since, snapshot.taken), owner_of(uid, operation->address)};
    };

    Endpoint endpoint{snapshot.address, snapshot.statistics, wait_of(snapshot.statistics.oldest_pending)};
    endpoint.serves_groups = is_of_groups(snapshot.statistics.oldest_pending);
    for (const LinkStatistics& link : snapshot.statistics.links) {
        const std::size_t index = endpoint.links.size();
        endpoint.links.push_back({link, index < old_links.size() ? old_links[index] : link, seconds});
    }

    std::map<std::string, PeerStatistics> old_peers;
    for (const PeerStatistics& peer : before.snapshot.peers) old_peers[peer.address.to_string()] = peer;
    for (const PeerStatistics& peer : snapshot.peers) {
        endpoint.peers.push_back({.counters = {peer, old_peers[peer.address.to_string()], seconds},
                                  .process = owner_of(uid, peer.address),
                                  .oldest = wait_of(peer.oldest_pending)});
    }
    std::ranges::stable_sort(endpoint.peers, {}, [](const Peer& peer) { return peer.counters.now.id; });
    return endpoint;
}

std::optional<Identity> Monitor::owner_of(std::uint32_t uid, const Address& address) const {
    const auto found = owners_.find({uid, address.to_string()});
    return found != owners_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace braid::tools::stat
