// Frames coming in: puts ordered packets back in order, and hands each frame to the part that it is for.

#include "datapath/message/engine.hpp"

namespace braid::message {

using session::KeptPacket;
using wire::FrameType;

[[gnu::always_inline]] inline void Engine::dispatch(Peer& peer, ConstBytes frames) {
    while (!frames.empty()) {
        const std::size_t placed = inbox_.place_direct(peer, frames);
        frames = placed != 0 ? frames.subspan(placed) : take_frame(peer, frames);
    }
}

[[gnu::always_inline]] inline void Engine::deliver(session::Session& session, ConstBytes frames, bool ordered,
                                                   wire::Serial order) {
    auto& peer = static_cast<Peer&>(session);
    if (ordered && order != peer.expected_order) [[unlikely]]
        return keep_early(peer, frames, order);
    dispatch(peer, frames);
    if (!ordered) return;
    ++peer.expected_order;
    if (!peer.early.empty()) [[unlikely]]
        catch_up(peer);
}

void Engine::on_frames(session::Session& session, ConstBytes frames, bool ordered, wire::Serial order) {
    deliver(session, frames, ordered, order);
}

void Engine::on_events(session::Port& port, const driver::Events& events) {
    sessions_.on_events(port, events,
                        [this](session::Session& session, ConstBytes frames, wire::Serial order)
                            __attribute__((always_inline)) { deliver(session, frames, true, order); });
    for (const driver::RdmaResult& result : events.copied) copier().on_result(result);
}

[[gnu::noinline]] void Engine::catch_up(Peer& peer) {
    while (!peer.early.empty() && peer.early.first()->order == peer.expected_order && !peer.broken) {
        KeptPacket& packet = *peer.early.pop_front();
        dispatch(peer, packet.bytes.bytes());
        early_packets_.destroy(packet);
        ++peer.expected_order;
    }
}

[[gnu::noinline]] void Engine::keep_early(Peer& peer, ConstBytes frames, wire::Serial order) {
    const std::int32_t ahead = wire::distance(peer.expected_order, order);
    KeptPacket* before = peer.early.last();
    if (before != nullptr && wire::precedes(order, peer.early.first()->order)) before = nullptr;
    while (before != nullptr && wire::precedes(order, before->order)) before = peer.early.before(*before);
    if (ahead < 0 || ahead > 4 * srd::Sender::max_span || (before != nullptr && before->order == order)) {
        return sessions_.fail(peer, Status::protocol_error);
    }

    Buffer bytes = buffers_.copy_of(frames);
    KeptPacket* packet = bytes ? early_packets_.create() : nullptr;
    if (packet == nullptr) return sessions_.fail(peer, Status::out_of_memory);
    packet->bytes = std::move(bytes);
    packet->order = order;
    if (before == nullptr) return peer.early.push_front(*packet);
    peer.early.insert_after(*before, *packet);
}

/// Handles the first frame, and returns those that are left to handle.
[[gnu::noinline]] ConstBytes Engine::take_frame(Peer& peer, ConstBytes frames) {
    if (static_cast<FrameType>(frames[0]) == FrameType::padding) return {};
    wire::Reader reader(frames);
    const Status status = on_frame(peer, reader);
    if (status == Status::ok) return reader.rest();
    sessions_.fail(peer, status);
    return {};
}

Status Engine::on_frame(Peer& peer, wire::Reader& reader) {
    const auto head = reader.get<wire::FrameHead>();
    if (head.type < FrameType::message || head.type > FrameType::atomic)
        return on_control(peer, head, reader);
    wire::Request request;
    if (!request.parse(head, reader)) return Status::protocol_error;
    return head.type == FrameType::message ? inbox_.on_message(peer, request)
                                           : target_.on_request(peer, request);
}

Status Engine::on_control(Peer& peer, wire::FrameHead head, wire::Reader& reader) {
    bool is_sound = false;
    switch (head.type) {
    case FrameType::continuation: {
        const ConstBytes bytes = reader.take(head.size);
        return reader.ok() ? on_continuation(peer, bytes) : Status::protocol_error;
    }
    case FrameType::segment: {
        const auto segment = reader.get<wire::Segment>();
        const ConstBytes bytes = reader.take(head.size);
        is_sound = reader.ok() && transfers_.on_segment(peer, segment, bytes);
        break;
    }
    case FrameType::pull: {
        const auto pull = reader.get<wire::Pull>();
        const ConstBytes window = reader.take(head.size);
        is_sound = reader.ok() && transfers_.on_pull(peer, pull, window);
        break;
    }
    case FrameType::done: {
        const auto done = reader.get<wire::Done>();
        is_sound = reader.ok() && transfers_.on_done(peer, done.id, head.flags);
        break;
    }
    case FrameType::credit: {
        const auto credit = reader.get<wire::Credit>();
        if (!reader.ok()) break;
        peer.byte_allowance.update(credit.byte_limit, (head.flags & wire::Credit::bytes_denied) != 0);
        peer.message_allowance.update(credit.message_limit, false);
        if (!peer.requests.empty()) sessions_.wake(peer);
        return Status::ok;
    }
    default: break;
    }
    return is_sound ? Status::ok : Status::protocol_error;
}

// Bytes past the operation's length are read past: it was truncated, or refused.
Status Engine::on_continuation(Peer& peer, ConstBytes bytes) {
    Op* op = peer.continued;
    if (op == nullptr || bytes.size() > op->total - op->moved) return Status::protocol_error;
    if (op->moved < op->length) {
        op->parts.scatter(op->moved,
                          bytes.first(std::min<std::uint64_t>(bytes.size(), op->length - op->moved)));
    }
    op->moved += bytes.size();
    if (op->moved < op->total) return Status::ok;

    peer.continued = nullptr;
    op->waits = 0;
    if (op->kind == Kind::receive || op->kind == Kind::stray) return inbox_.on_whole(*op);
    target_.on_whole(*op);
    return Status::ok;
}

}  // namespace braid::message
