// The owner's part in a copy that its peer began.
#include "driver/shm/attach.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

/// A reader that frees no buffer for this long has stopped polling. It is longer than one of its own attach
/// calls, or the two ends would keep each other off the buffers.
constexpr Duration reader_timeout = 100us;
/// The reader's doorbell is rung after so many, in case it does not poll the channel.
constexpr int buffers_per_poll = 4;

}  // namespace

void Attach::help(const std::shared_ptr<Peer>& peer, Route route, const Return& returned) {
    if (!peer->allows_attach() || peer_copies_.size() == max_peer_copies || returned.size > max_copy_size)
        return;

    const Access access = returned.holder_writes != 0 ? Access::read : Access::write;
    auto command = HeldCommand::find(peer->segment, peers_.own_id(), returned.holder, returned.size, access);
    if (!command) return;
    const Bytes local{reinterpret_cast<std::byte*>(returned.owner.address), returned.size};
    peer_copies_.push_back({.transfer = {local, returned.holder.address, access, std::move(*command)},
                            .peer = peer,
                            .spot = returned.owner,
                            .route = route,
                            .key = returned.holder.key,
                            .is_buffered = access == Access::write && returned.wants_buffers != 0});
    can_advance_ = true;
    events_.request_poll();
}

bool Attach::advance_peer_copies() {
    auto copy = peer_copies_.begin();
    while (copy != peer_copies_.end() && !step(*copy)) ++copy;
    peer_copies_.erase(peer_copies_.begin(), copy);
    if (peer_copies_.empty()) return false;

    PeerCopy& first = peer_copies_.front();
    if (first.units_in_turn >= units_per_turn) {
        first.units_in_turn = 0;
        std::ranges::rotate(peer_copies_, peer_copies_.begin() + 1);
    }
    return true;
}

// False if this end has nothing more to do for the copy.
bool Attach::step(PeerCopy& copy) {
    Transfer& transfer = copy.transfer;
    Peer& peer = *copy.peer;
    if (peer.is_gone() || peer.attach_denied) return false;
    if (!commands_.allows(peer, copy.spot, transfer.local.size(), opposite(transfer.access))) return false;
    if (!copy.is_buffered) return attach_chunk(copy);

    const Chunk unclaimed = transfer.command.unclaimed();
    const std::uint32_t end = std::min(unclaimed.first + unclaimed.count, units_in(transfer.local.size()));
    copy.next_unit = std::max(copy.next_unit, unclaimed.first);
    if (copy.next_unit >= end) return false;
    if (send_buffers(copy, end)) {
        peer.buffers_full_since = never;
        return true;
    }
    const Time now = read_clock();
    peer.buffers_full_since = std::min(peer.buffers_full_since, now);
    return now - peer.buffers_full_since < reader_timeout || attach_chunk(copy);
}

// Sends some of the units before `end`. False if there was room for none.
bool Attach::send_buffers(PeerCopy& copy, std::uint32_t end) {
    ShmConnection* connection = connections_.find(copy.route);
    if (connection == nullptr || connection->peer() != copy.peer) return false;
    int sent = 0;
    for (; sent < buffers_per_poll && copy.next_unit < end; ++sent) {
        if (!connection->push_chunk(copy.key, copy.next_unit,
                                    buffered_part(copy.transfer.local, copy.next_unit)))
            break;
        copy.next_unit += units_per_buffer;
        copy.units_in_turn += units_per_buffer;
    }
    connection->confirm_control_slots();
    return sent != 0;
}

// False if no unit was left, or the call failed.
bool Attach::attach_chunk(PeerCopy& copy) {
    Transfer& transfer = copy.transfer;
    const std::optional<Chunk> chunk = transfer.command.claim_back(chunk_for(transfer.local));
    if (!chunk) return false;

    const bool moved = move(*copy.peer, transfer, *chunk);
    transfer.command.leave(moved ? 0 : chunk->count);
    peers_.ring(*copy.peer, rdma_bit);
    if (moved) ++chunks_helped_;
    return moved;
}

}  // namespace braid::driver::shm
