#include "datapath/message/one_sided.hpp"

namespace braid::message {
namespace {

using driver::Access;

/// For each peer. Further regions are served as if they were not one-sided.
constexpr std::size_t max_regions = 1 << 16;
/// Keys that are lacking, for some rail or for all, are asked for once in so many uses.
constexpr std::uint32_t uses_between_requests = 1024;
/// A larger write gains more from all rails than from an immediate on one.
constexpr std::uint64_t max_size_with_immediate = 1 << 20;

std::size_t keys_in(std::size_t window_size) {
    return (window_size - std::min(window_size, sizeof(wire::WindowHead))) / sizeof(wire::WindowKey);
}

void assign(EncodedWindow& window, ConstBytes bytes) {
    copy_bytes(window.storage.data(), bytes);
    window.size = bytes.size();
}

}  // namespace

OneSided::RemoteRegion* OneSided::region_of(const Op& op) {
    if (latest_.peer == op.peer && latest_.key == op.remote.key) return latest_.region;
    const auto target = targets_.find(op.peer);
    if (target == targets_.end()) return nullptr;
    const auto region = target->second.regions.find(op.remote.key);
    if (region == target->second.regions.end()) return nullptr;
    latest_ = {op.peer, op.remote.key, &region->second};
    return latest_.region;
}

// A rail that was down when the keys were made has none.
bool OneSided::needs_new_keys(RemoteRegion& region, driver::Connection& connection) {
    if (++region.uses < region.uses_until_refresh) return false;
    region.uses = 0;
    region.uses_until_refresh = uses_between_requests;
    std::array<driver::RdmaRail, driver::max_links> space;
    return region.key_count < connection.rdma_rails(space).size();
}

bool OneSided::start(Op& op) {
    // An operation that the transport has refused as a request may have exposed its buffer, and so stays a
    // request.
    const bool is_request = op.needs_target || op.rdma != nullptr || op.length == 0;
    RemoteRegion* region = is_request ? nullptr : region_of(op);
    if (region == nullptr) return false;
    Peer& peer = *op.peer;
    if (needs_new_keys(*region, *peer.connection))
        operations_.reply_about(peer, op.remote.key, Next::key_request);

    const ConstBytes window = (op.kind == Kind::read ? region->for_reads : region->for_writes).bytes();
    const std::uint64_t offset = op.remote.offset - region->base;
    const Range extent = op.is_batch() ? op.batch.extent : Range{.length = op.length};
    const bool is_allowed = !window.empty() && op.remote.offset + extent.remote >= region->base &&
                            memory::fits(offset + extent.remote, extent.length, region->size);
    op.is_one_sided = true;
    if (!is_allowed || !copy(op, window, offset)) {
        op.is_one_sided = false;
        op.needs_target = true;
        return false;
    }
    unlink<Queued>(op);
    op.next = Next::nothing;
    op.has_started = true;
    op.owes_notice = op.has_data;
    if (op.has_data) peer.spend_on_notice(1);
    return true;
}

bool OneSided::copy(Op& op, ConstBytes window, std::uint64_t offset) {
    if (!op.has_data || op.is_batch())
        return copier_.start(op, op.kind == Kind::read ? Access::read : Access::write, window, offset);

    TargetState& target = targets_.at(op.peer);
    const bool has_immediate =
        target.immediate_link && !target.has_lost_immediate && target.with_immediate == nullptr;
    if (has_immediate && op.data <= UINT32_MAX && op.length <= max_size_with_immediate) {
        const ImmediateData immediate{static_cast<std::uint32_t>(op.data), *target.immediate_link};
        if (copier_.start(op, Access::write, window, offset, immediate)) {
            target.with_immediate = &op;
            ++target.immediates_sent;
            return true;
        }
    }
    // A request that is one frame costs the target no more than a notice does, and comes sooner.
    return op.length > op.peer->connection->max_frame_size &&
           copier_.start(op, Access::write, window, offset);
}

void OneSided::on_copied(Op& op, bool succeeded) {
    if (op.status != Status::ok) return operations_.finish_if_done(op);
    Peer& peer = *op.peer;
    note_outcome(op, succeeded);
    if (op.has_data && has_immediate(op)) {
        op.moved = succeeded ? op.length : 0;
        if (!succeeded || !peer.connection->is_leased()) return operations_.reply(op, Next::immediate_query);
        targets_.at(&peer).with_immediate = nullptr;
    } else if (!succeeded) {
        return fall_back(op);
    } else if (op.has_data) {
        operations_.reply(op, Next::notice);
    }
    succeed(op);
}

void OneSided::note_outcome(const Op& op, bool succeeded) {
    RemoteRegion* region = region_of(op);
    if (region == nullptr) return;
    if (succeeded) {
        region->backoff = 1;
    } else if (region->key_count != 0 && op.ticket >= region->first_ticket) {
        region->for_reads.size = region->for_writes.size = 0;
        region->key_count = region->uses = 0;
        region->uses_until_refresh = region->backoff;
        region->backoff = std::min(2 * region->backoff, uses_between_requests);
    }
}

void OneSided::succeed(Op& op) {
    // An answer of the peer's NIC keeps the connection from timing out, unless a receive or an older
    // operation may be waiting for the peer's program.
    Peer& peer = *op.peer;
    const bool is_oldest = peer.initiated.first() == &op;
    if (is_oldest && peer.assisting.empty() && peer.directed_receives == 0) peer.heard = true;
    ++completed_;
    operations_.finish_if_done(op);
}

void OneSided::fall_back(Op& op) {
    Peer& peer = *op.peer;
    if (std::exchange(op.owes_notice, false)) peer.spend_on_notice(-1);
    if (op.is_abandoned) return operations_.finish_if_done(op);
    op.is_one_sided = false;
    op.needs_target = true;
    requeue(op);
    peers_.schedule(peer);
}

bool OneSided::take_answer(Peer& peer, const wire::Finish& finish) {
    const auto found = targets_.find(&peer);
    Op* op = found != targets_.end() ? found->second.with_immediate : nullptr;
    if (op == nullptr || op->waits == 0 || Pool<Op>::id_of(*op) != finish.id) return false;
    found->second.with_immediate = nullptr;
    op->waits = 0;
    unlink<Queued>(*op);
    const bool has_arrived = finish.status == Status::ok;
    found->second.has_lost_immediate = !has_arrived;
    if (!has_arrived && op->moved == 0) {
        fall_back(*op);
        return true;
    }
    if (!has_arrived) operations_.reply(*op, Next::notice);
    succeed(*op);
    return true;
}

Status OneSided::on_keys(Peer& peer, const wire::KeyReply& keys, ConstBytes windows) {
    const std::size_t read_size = keys.read_window_size;
    if (read_size > windows.size()) return Status::protocol_error;
    const std::size_t larger_size = std::max(read_size, windows.size() - read_size);
    if (larger_size > wire::max_window_size) return Status::protocol_error;

    // Without memory for the keys, the target goes on serving the region.
    try_to_grow([&] {
        TargetState& target = targets_[&peer];
        const bool is_full = target.regions.size() == max_regions;
        if (windows.empty() || is_full) {
            latest_ = {};
            target.regions.erase(keys.key);
            return;
        }
        if (keys.takes_immediates != 0 && !target.immediate_link) target.immediate_link = keys.immediate_link;

        RemoteRegion& region = target.regions[keys.key];
        region.base = keys.base;
        region.size = keys.size;
        assign(region.for_reads, windows.first(read_size));
        assign(region.for_writes, windows.subspan(read_size));
        region.first_ticket = operations_.next_ticket();
        region.key_count = keys_in(larger_size);
        region.uses_until_refresh = uses_between_requests;
    });
    return Status::ok;
}

}  // namespace braid::message
