// Statistics are read off the state that the protocol keeps anyway, at the expense of whoever asks.

#include <unordered_map>

#include "datapath/message/engine.hpp"

namespace braid::message {
namespace {

/// Finds the oldest of the operations that the program has posted.
struct PostedOps {
    std::uint64_t count = 0;
    const Op* oldest = nullptr;

    static auto seniority(const Op& op) { return std::pair(op.kind == Kind::receive_many, op.ticket); }

    void add(const Op& op) {
        if (op.kind >= Kind::stray) return;
        ++count;
        if (oldest == nullptr || seniority(op) < seniority(*oldest)) oldest = &op;
    }
};

/// For the oldest operation of its peer, which has none ahead of it in any queue.
Obstacle obstacle_of(const Op& op) {
    if (!op.is_initiated()) return op.waits == 0 && op.rdma == nullptr ? Obstacle::message : Obstacle::data;

    const Peer& peer = *op.peer;
    if (peer.state == session::State::opening) return Obstacle::session;
    if (peer.requests.first() == &op) {
        return op.started || Packer::may_start(peer, op) ? Obstacle::window : Obstacle::credit;
    }
    if (op.streaming) return Obstacle::data;
    if (linked<Queued>(op)) return Obstacle::ack;
    if ((op.waits & wait::pull) != 0 && op.kind == Kind::send) return Obstacle::match;
    return op.waits != 0 && op.moved == 0 ? Obstacle::answer : Obstacle::data;
}

std::optional<PendingOperation> describe_oldest(const PostedOps& posted, const Ledger& ledger) {
    if (posted.oldest == nullptr) return std::nullopt;
    const Op& op = *posted.oldest;
    const Completion outcome = ledger.completion_of(op);
    PendingOperation pending{
        .serial = op.ticket,
        .operation = op.kind == Kind::receive_many ? Operation::receive : outcome.operation,
        .waits_for = obstacle_of(op),
        .peer = outcome.peer,
        .length = op.kind == Kind::send ? op.total : op.length,
        .context = op.context,
    };
    if (op.peer != nullptr) pending.address = driver::pack(op.peer->address);
    if (op.tagged) pending.tag = op.tag;
    if (pending.waits_for == Obstacle::message) pending.ignore = op.ignore;
    return pending;
}

RailStatistics describe_rail(const srd::Rail& rail) {
    RailStatistics statistics{.device = rail.link->device,
                              .in_use = !rail.standby && !rail.is_down(),
                              .mtu = rail.mtu.get(),
                              .bytes_in_flight = rail.in_flight,
                              .paths = rail.link->paths,
                              .shunned_paths = static_cast<std::uint32_t>(rail.paths.shunned())};
    if (rail.round_trip.measured()) statistics.round_trip = rail.round_trip.smoothed();
    if (rail.is(driver::Reliability::lossy)) statistics.window_bytes = rail.congestion.window();
    if (rail.is(driver::Reliability::confirmed)) statistics.window_bytes = rail.link->max_window;
    return statistics;
}

PeerStatistics describe_peer(const Peer& peer) {
    PeerStatistics statistics{.id = peer.id,
                              .address = driver::pack(peer.address),
                              .connected = peer.state >= session::State::bound,
                              .fate = peer.fate,
                              .messages_sent = peer.message_allowance.spent(),
                              .messages_received = peer.message_grant.charged(),
                              .packets_sent = peer.sender.next_sequence() - wire::first_serial,
                              .packets_received = peer.receiver.first_missing() - wire::first_serial,
                              .packets_resent = peer.packets_resent,
                              .unexpected_messages = peer.message_grant.held(),
                              .unexpected_bytes = peer.byte_grant.held()};
    for (const srd::Rail& rail : peer.sender.rails) statistics.rails.push_back(describe_rail(rail));
    return statistics;
}

}  // namespace

void Engine::add_to(Statistics& statistics) const {
    statistics.peers = peers_.size();
    statistics.pending_operations = ledger_.ops().size();
    statistics.packets_in_flight = sessions_.packets_in_flight();
    statistics.unexpected_messages = credits_.held_messages();
    statistics.unexpected_bytes = credits_.held_bytes();
    statistics.buffer_bytes = buffers_.bytes_in_use();

    if (statistics.pending_operations == 0) return;
    PostedOps posted;
    ledger_.ops().for_each([&](const Op& op) { posted.add(op); });
    statistics.oldest_pending = describe_oldest(posted, ledger_);
}

std::vector<PeerStatistics> Engine::peer_statistics() const {
    std::unordered_map<const Peer*, PostedOps> posted;
    ledger_.ops().for_each([&](const Op& op) { posted[op.peer].add(op); });
    std::unordered_map<const Peer*, std::optional<std::uint64_t>> unexpected_tags;
    for (const Unexpected& message : inbox_.tagged_unexpected().all()) {
        unexpected_tags.try_emplace(message.peer, message.tag);
    }

    std::vector<PeerStatistics> all;
    all.reserve(peers_.size());
    peers_.for_each([&](const Peer& peer) {
        PeerStatistics& statistics = all.emplace_back(describe_peer(peer));
        statistics.pending_operations = posted[&peer].count;
        statistics.oldest_pending = describe_oldest(posted[&peer], ledger_);
        statistics.oldest_unexpected_tag = unexpected_tags[&peer];
    });
    return all;
}

}  // namespace braid::message
