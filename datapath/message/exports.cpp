#include "datapath/message/exports.hpp"

#include <algorithm>

namespace braid::message {

using driver::Access;
using driver::Revocation;

/// For a region that the links would not expose.
constexpr std::uint32_t accesses_between_offers = 256;

void Exports::on_access(Peer& peer, memory::Region& region) {
    const QueueBindings& bindings = operations_.bindings();
    const bool is_counted = bindings.remote_writes != nullptr || bindings.remote_reads != nullptr;
    const bool has_rdma = peer.connection->rdma_threshold != UINT64_MAX &&
                          devices_.allows_rdma(*region.handle, *peer.connection);
    if (!region.one_sided || region.bytes().empty() || is_counted || !has_rdma || operations_.is_closing())
        return;

    const std::pair key(&peer, region.key);
    auto found = exports_.find(key);
    if (found == exports_.end() && !try_to_grow([&] { found = exports_.emplace(key, region); })) return;
    Export& exported = found->second;
    if (exported.is_open() || exported.accesses_until_offer-- != 0) return;
    exported.accesses_until_offer = accesses_between_offers;
    offer(peer, exported);
}

Status Exports::on_key_request(Peer& peer, const wire::KeyRequest& request) {
    const auto found = exports_.find({&peer, request.key});
    if (found != exports_.end() && !found->second.owes_keys) offer(peer, found->second);
    return Status::ok;
}

// New windows replace the old ones, whose registration an aborted transfer may have ended.
void Exports::offer(Peer& peer, Export& exported) {
    memory::Region& region = exported.region;
    const driver::LocalBuffer whole{region.bytes(), region.handle.get()};
    exported.for_reads.revoke(Revocation::finished);
    exported.for_writes.revoke(Revocation::finished);
    if (region.readable) exported.for_reads.open(*peer.connection, whole, Access::read);
    if (region.writable) exported.for_writes.open(*peer.connection, whole, Access::write);
    if (!exported.is_open() || exported.owes_keys) return;
    exported.owes_keys = operations_.reply_about(peer, region.key, Next::key_reply);
}

void Exports::write_keys(Peer& peer, std::uint64_t key, driver::Frame& frame, Payload& payload) {
    const auto found = exports_.find({&peer, key});
    if (found == exports_.end()) return wire::write_control(frame, wire::KeyReply{.key = key});
    Export& exported = found->second;
    exported.owes_keys = false;

    wire::Writer windows(payload);
    windows.append(exported.for_reads.encode().bytes());
    const auto read_size = static_cast<std::uint8_t>(windows.written().size());
    windows.append(exported.for_writes.encode().bytes());
    const auto immediate_link =
        exported.for_writes.is_open() ? notices_.accept_immediates(peer) : std::nullopt;
    const wire::KeyReply keys{.key = key,
                              .base = exported.region.base,
                              .size = exported.region.bytes().size(),
                              .read_window_size = read_size,
                              .takes_immediates = immediate_link.has_value(),
                              .immediate_link = immediate_link.value_or(0)};
    wire::write_control(frame, keys, windows.written());
}

bool Exports::evict(const memory::Region& region) {
    for (auto next = exports_.begin(); next != exports_.end();) {
        Peer* peer = next->first.first;
        next = exports_.upper_bound({peer, UINT64_MAX});
        const auto found = exports_.find({peer, region.key});
        if (found == exports_.end() || &found->second.region != &region) continue;
        // The peer is told only to spare it a failed copy.
        if (found->second.is_open()) operations_.reply_about(*peer, region.key, Next::key_reply);
        withdraw(found, Revocation::aborted);
    }
    forget_closed();
    return std::ranges::none_of(closing_, [&](const auto& entry) { return &entry.second.region == &region; });
}

// On a NIC the key stays valid, because other peers have it too.
void Exports::on_closed(Peer& peer) {
    auto entry = exports_.lower_bound({&peer, 0});
    while (entry != exports_.end() && entry->first.first == &peer)
        entry = withdraw(entry, Revocation::finished);
    forget_closed();
}

bool Exports::is_idle() {
    forget_closed();
    return exports_.empty() && closing_.empty();
}

/// Returns the next entry.
Exports::Table::iterator Exports::withdraw(Table::iterator entry, Revocation why) {
    entry->second.for_reads.revoke(why);
    entry->second.for_writes.revoke(why);
    const auto next = std::next(entry);
    closing_.insert(exports_.extract(entry));
    return next;
}

void Exports::forget_closed() {
    std::erase_if(closing_, [](const auto& entry) {
        return entry.second.for_reads.is_closed() && entry.second.for_writes.is_closed();
    });
}

}  // namespace braid::message
