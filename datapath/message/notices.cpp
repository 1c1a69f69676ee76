#include "datapath/message/notices.hpp"

namespace braid::message {

std::optional<std::uint8_t> Notices::accept_immediates(Peer& peer) {
    Immediates* immediates = nullptr;
    if (!try_to_grow([&] { immediates = &immediates_[&peer]; })) return std::nullopt;
    std::array<driver::RdmaRail, driver::max_links> space;
    for (const driver::RdmaRail& rail : peer.connection->rdma_rails(space)) {
        if (!immediates->link && rail.rdma->accept_immediates(rail.route)) immediates->link = rail.local_name;
    }
    return immediates->link;
}

Status Notices::on_notice(Peer& peer, const wire::Notice& notice) {
    // If the region has closed since the write, there is no buffer to name.
    const memory::Access access = regions_.check({notice.key, notice.offset}, notice.length, false, true);
    const bool is_scattered = notice.offset == wire::Notice::scattered;
    return report(peer, notice.data, is_scattered ? nullptr : access.bytes.data(), notice.length);
}

Status Notices::on_immediate(Peer& peer, std::uint32_t data, std::uint32_t length) {
    const auto found = immediates_.find(&peer);
    if (found == immediates_.end()) return Status::ok;
    Immediates& immediates = found->second;
    if (immediates.is_last_missing && immediates.received + 1 == immediates.last_asked) return Status::ok;
    const Status status = report(peer, data, nullptr, length);
    if (status == Status::ok) ++immediates.received;
    return status;
}

Status Notices::on_query(Peer& peer, const wire::ImmediateQuery& query) {
    const auto found = immediates_.find(&peer);
    if (found == immediates_.end()) return Status::protocol_error;
    Immediates& immediates = found->second;
    if (immediates.is_last_missing || query.count == immediates.last_asked) return Status::protocol_error;
    const bool is_missing = query.count != immediates.received;
    if (!operations_.reply(peer, query.id, is_missing ? Status::no_message : Status::ok)) {
        return Status::out_of_memory;
    }
    immediates.last_asked = query.count;
    immediates.is_last_missing = is_missing;
    return Status::ok;
}

Status Notices::report(Peer& peer, std::uint64_t data, std::byte* buffer, std::uint64_t length) {
    Op* op = operations_.open(Kind::serve_write, true);
    if (op == nullptr) return Status::out_of_memory;
    op->has_data = true;
    op->data = data;
    op->length = length;
    op->parts.assign({buffer, std::size_t{0}});
    operations_.serve(*op, peer);
    operations_.finish_if_done(*op);
    return flow_control_.charge_notice(peer) ? Status::ok : Status::protocol_error;
}

}  // namespace braid::message
