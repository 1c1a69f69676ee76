// The one receive path: parses frames where they lie, and hands each to the part that it is for.

#include "datapath/message/engine.hpp"
#include "driver/log.hpp"

namespace braid::message {
namespace {

using wire::Control;
using wire::Request;

/// For a frame that has arrived early, and must be handled in order.
constexpr Status not_yet = Status::again;

[[gnu::cold]] void reject(Peer& peer) {
    logf(LogLevel::error, "ending the connection with {}: {}", peer.address,
         describe(Status::protocol_error));
    peer.is_broken = true;
    peer.connection->abort(Status::protocol_error);
}

/// Reads a control frame's fields, and passes them to their handler.
template <class Part, class Fields>
Status handle(Part& part, Status (Part::*handler)(Peer&, const Fields&), Peer& peer, wire::Reader reader) {
    const auto fields = reader.get<Fields>();
    return reader.ok() ? (part.*handler)(peer, fields) : Status::protocol_error;
}

/// Likewise, with its payload.
template <class Part, class Fields>
Status handle(Part& part, Status (Part::*handler)(Peer&, const Fields&, ConstBytes), Peer& peer,
              wire::Reader reader) {
    const auto fields = reader.get<Fields>();
    return reader.ok() ? (part.*handler)(peer, fields, reader.rest()) : Status::protocol_error;
}

}  // namespace

/// Takes the first frame if it is a whole message that Receiver::try_place() takes. Returns its size, or
/// zero.
[[gnu::always_inline]] inline std::size_t Engine::try_message(Peer& peer, ConstBytes frames) {
    const auto place = [&](std::uint8_t kind) __attribute__((always_inline)) -> std::size_t {
        Request request{.kind = kind};
        const std::size_t size = request.parse(frames);
        return size != 0 && receiver_.try_place(peer, request) ? size : 0;
    };
    // With a constant kind, the compiler drops the fields and the cases that it cannot have.
    constexpr std::uint8_t tagged = Request::whole_message(Request::tagged);
    constexpr std::uint8_t tagged_with_data = Request::whole_message(Request::tagged | Request::has_data);
    constexpr std::uint8_t untagged = Request::whole_message(0);
    constexpr std::uint8_t untagged_with_data = Request::whole_message(Request::has_data);
    const auto kind = std::to_integer<std::uint8_t>(frames[0]);
    if (kind == tagged) [[likely]]
        return place(tagged);
    if (kind == tagged_with_data) return place(tagged_with_data);
    if (kind == untagged_with_data) return place(untagged_with_data);
    return kind == untagged ? place(untagged) : 0;
}

std::size_t Peer::on_frames(ConstBytes frames) noexcept {
    if (is_broken || frames.empty()) [[unlikely]]
        return frames.size();
    heard = true;
    const std::size_t taken = engine.try_message(*this, frames);
    return taken == frames.size() ? taken : engine.take_frames(*this, frames, taken, false);
}

std::size_t Peer::on_early_frames(ConstBytes frames) noexcept {
    if (is_broken) return frames.size();
    heard = true;
    return engine.take_frames(*this, frames, 0, true);
}

bool Peer::on_immediate(std::uint32_t data, std::uint32_t length) noexcept {
    if (is_broken) return true;
    heard = true;
    const Status status = engine.notices_.on_immediate(*this, data, length);
    if (status == Status::protocol_error) reject(*this);
    engine.serve_scheduled();
    return status != Status::out_of_memory;
}

/// Goes on from `taken`, and returns how far it came.
[[gnu::noinline]] std::size_t Engine::take_frames(Peer& peer, ConstBytes frames, std::size_t taken,
                                                  bool is_early) noexcept {
    while (taken < frames.size()) {
        const ConstBytes rest = frames.subspan(taken);
        // on_frames() has tried the first frame already.
        Taken frame{.size = is_early || taken == 0 ? 0 : try_message(peer, rest)};
        if (frame.size == 0) frame = on_frame(peer, rest, is_early);
        if (frame.status != Status::ok) [[unlikely]] {
            if (frame.status == Status::protocol_error) reject(peer);
            if (peer.is_broken) taken = frames.size();
            break;
        }
        taken += frame.size;
    }
    serve_scheduled();
    return taken;
}

Engine::Taken Engine::on_frame(Peer& peer, ConstBytes frames, bool is_early) {
    const auto kind = std::to_integer<std::uint8_t>(frames[0]);
    if (static_cast<Control>(kind) == Control::padding) return {Status::ok, frames.size()};
    if ((kind & Request::type_mask) == 0) {
        wire::Reader reader(frames.subspan(1));
        const ConstBytes body = reader.take(reader.get<std::uint16_t>());
        if (!reader.ok()) return {Status::protocol_error};
        return {on_control(peer, static_cast<Control>(kind), wire::Reader(body), is_early),
                wire::frame_start_size + body.size()};
    }

    const bool may_overtake = kind == Request::whole_message(kind | Request::unordered);
    if (is_early && !may_overtake) return {not_yet};

    Request request{.kind = kind};
    const std::size_t size = request.parse(frames);
    const bool is_out_of_place =
        request.has(Request::partial) && (peer.continued != nullptr || request.length > max_eager_size);
    if (size == 0 || is_out_of_place) return {Status::protocol_error};
    return {request.is_message() ? receiver_.on_message(peer, request) : target_.on_request(peer, request),
            size};
}

Status Engine::on_control(Peer& peer, Control kind, wire::Reader reader, bool is_early) {
    switch (kind) {
    case Control::continuation: {
        const auto continuation = reader.get<wire::Continuation>();
        const bool is_expected =
            reader.ok() && peer.continued != nullptr && continuation.request == peer.partials_received;
        if (!is_expected) return is_early ? not_yet : Status::protocol_error;
        return on_continuation(peer, continuation, reader.rest());
    }
    case Control::segment: return handle(rendezvous_, &Rendezvous::on_segment, peer, reader);
    case Control::clear_to_send: return handle(rendezvous_, &Rendezvous::on_clear_to_send, peer, reader);
    case Control::credit: return handle(*this, &Engine::on_credit, peer, reader);
    case Control::ping: return Status::ok;
    default: return is_early ? not_yet : on_ordered_control(peer, kind, reader);
    }
}

Status Engine::on_ordered_control(Peer& peer, Control kind, wire::Reader reader) {
    switch (kind) {
    case Control::finish: return handle(*this, &Engine::on_finish, peer, reader);
    case Control::withdraw: return handle(*this, &Engine::on_withdraw, peer, reader);
    case Control::key_query: return handle(target_, &Target::on_key_query, peer, reader);
    case Control::key_request: return handle(exports_, &Exports::on_key_request, peer, reader);
    case Control::key_reply: return handle(one_sided_, &OneSided::on_keys, peer, reader);
    case Control::notice: return handle(notices_, &Notices::on_notice, peer, reader);
    case Control::immediate_query: return handle(notices_, &Notices::on_query, peer, reader);
    case Control::management: return manager_.on_frame(peer, reader);
    case Control::identity: return handle(*this, &Engine::on_identity, peer, reader);
    case Control::context_query: return handle(contexts_, &Contexts::on_query, peer, reader);
    case Control::context_answer: return handle(contexts_, &Contexts::on_answer, peer, reader);
    default: return Status::ok;
    }
}

Status Engine::on_credit(Peer& peer, const wire::Credit& credit) {
    peer.byte_allowance.update(credit.byte_limit, credit.bytes_denied != 0);
    peer.message_allowance.update(credit.message_limit, false);
    if (!peer.requests.empty()) peers_.schedule(peer);
    return Status::ok;
}

Status Engine::on_finish(Peer& peer, const wire::Finish& finish) {
    if (one_sided_.take_answer(peer, finish)) return Status::ok;
    if (!sender_.take_answer(peer, finish)) return rendezvous_.on_finish(peer, finish);
    peers_.schedule(peer);
    return Status::ok;
}

Status Engine::on_withdraw(Peer& peer, const wire::Withdraw& withdraw) {
    return receiver_.on_withdraw(peer, withdraw) ? Status::ok : rendezvous_.on_withdraw(peer, withdraw);
}

// A context's messages bear the id of its first, which may not have connected.
Status Engine::on_identity(Peer& peer, const wire::Identity& identity) {
    const Status status = contexts_.on_identity(peer, identity);
    if (status != Status::ok || peer.principal->id != any_peer) return status;
    return roster_.admit(*peer.principal) ? Status::ok : Status::out_of_memory;
}

// Bytes past the operation's length are dropped: it was truncated, or refused.
Status Engine::on_continuation(Peer& peer, const wire::Continuation& continuation, ConstBytes bytes) {
    Op& op = *peer.continued;
    const std::uint64_t offset = continuation.offset;
    if (bytes.size() > op.total - op.moved || offset > op.total - bytes.size()) return Status::protocol_error;
    if (!stager_.can_store(op)) return Status::out_of_memory;
    if (offset < op.length)
        stager_.store(op, offset, bytes.first(std::min(bytes.size(), op.length - offset)));
    if (op.moved + bytes.size() < op.total) {
        op.moved += bytes.size();
        return Status::ok;
    }

    if (op.kind == Kind::unmatched && receiver_.on_collected(op) != Status::ok) return Status::out_of_memory;
    peer.continued = nullptr;
    op.waits = 0;
    if (op.kind == Kind::receive || op.kind == Kind::unmatched) {
        operations_.finish_if_done(op);
    } else {
        target_.on_whole(op);
    }
    return Status::ok;
}

}  // namespace braid::message
