// Statistics are computed on request from state that the protocol keeps anyway, so they cost the data path
// nothing.

#include <unordered_map>

#include "datapath/message/engine.hpp"

namespace braid::message {
namespace {

/// Finds the oldest of the operations that the program has posted.
struct PostedOps {
    std::uint64_t count = 0;
    const Op* oldest = nullptr;

    static auto age_rank(const Op& op) { return std::pair(op.kind == Kind::receive_many, op.ticket); }

    void add(const Op& op) {
        if (op.is_for_peer() || op.is_abandoned || op.is_range_of_batch()) return;
        ++count;
        if (oldest == nullptr || age_rank(op) < age_rank(*oldest)) oldest = &op;
    }
};

/// For the oldest operation of its peer, which has none ahead of it in any queue.
Obstacle obstacle_of(const Op& op, const Sender& sender) {
    if (op.device_copies > 0) return Obstacle::data;
    if (!op.is_initiated()) return op.waits == 0 && op.rdma == nullptr ? Obstacle::message : Obstacle::data;

    const Peer& peer = *op.peer;
    if (peer.connection == nullptr) return Obstacle::data;
    switch (op.next) {
    case Next::request:
        if (!peer.is_established && peer.is_refused) return Obstacle::session;
        return sender.may_start(peer, op) ? Obstacle::window : Obstacle::credit;
    case Next::continuation: return Obstacle::window;
    case Next::nothing: break;
    default: return Obstacle::data;
    }
    if (linked<Queued>(op)) {
        return driver::has_reached(peer.connection->acknowledged, op.position) ? Obstacle::answer
                                                                               : Obstacle::ack;
    }
    if ((op.waits & wait::clear_to_send) != 0 && op.kind == Kind::send) return Obstacle::match;
    return op.waits != 0 && op.moved == 0 ? Obstacle::answer : Obstacle::data;
}

std::optional<PendingOperation> describe_oldest(const PostedOps& posted, const Operations& operations,
                                                const Sender& sender) {
    if (posted.oldest == nullptr) return std::nullopt;
    const Op& op = *posted.oldest;
    const Completion outcome = operations.completion_of(op);
    PendingOperation pending{
        .serial = op.ticket,
        .operation = op.kind == Kind::receive_many ? Operation::receive : outcome.operation,
        .waits_for = obstacle_of(op, sender),
        .peer = outcome.peer,
        .length = op.kind == Kind::send ? op.total : op.length,
        .context = op.context,
    };
    if (op.peer != nullptr) pending.address = driver::pack(op.peer->address);
    if (op.tagged) pending.tag = op.tag;
    if (pending.waits_for == Obstacle::message) pending.ignore = op.ignore;
    return pending;
}

PeerStatistics describe_peer(const Peer& peer) {
    PeerStatistics statistics{.id = peer.id,
                              .address = driver::pack(peer.address),
                              .connected = peer.is_established,
                              .fate = peer.final_error,
                              .messages_sent = peer.message_allowance.spent() - peer.notices_sent,
                              .messages_received = peer.message_grant.charged() - peer.notices_received,
                              .unexpected_messages = peer.message_grant.held(),
                              .unexpected_bytes = peer.byte_grant.held()};
    if (peer.connection != nullptr) peer.connection->describe(statistics);
    return statistics;
}

}  // namespace

void Engine::add_to(Statistics& statistics) const {
    statistics.peers = peers_.count_without_aliases();
    statistics.pending_operations = operations_.all().size();
    statistics.unexpected_messages = flow_control_.held_messages();
    statistics.unexpected_bytes = flow_control_.held_bytes();
    statistics.buffer_bytes += buffers_.bytes_in_use();

    statistics.one_sided_operations = one_sided_.completed();
    statistics.staged_bytes = stager_.staged_bytes();
    if (statistics.pending_operations == 0) return;
    PostedOps posted;
    operations_.all().for_each([&](const Op& op) { posted.add(op); });
    statistics.oldest_pending = describe_oldest(posted, operations_, sender_);
}

std::vector<PeerStatistics> Engine::peer_statistics() const {
    std::unordered_map<const Peer*, PostedOps> posted;
    operations_.all().for_each([&](const Op& op) { posted[op.peer].add(op); });
    std::unordered_map<const Peer*, std::optional<std::uint64_t>> unexpected_tags;
    for (const Unexpected& message : receiver_.tagged_unexpected().all()) {
        unexpected_tags.try_emplace(message.peer, message.tag);
    }

    std::vector<PeerStatistics> all;
    all.reserve(peers_.all().size());
    peers_.all().for_each([&](const Peer& peer) {
        if (peer.is_alias) return;
        PeerStatistics& statistics = all.emplace_back(describe_peer(peer));
        statistics.pending_operations = posted[&peer].count;
        statistics.oldest_pending = describe_oldest(posted[&peer], operations_, sender_);
        statistics.oldest_unexpected_tag = unexpected_tags[&peer];
    });
    return all;
}

}  // namespace braid::message
