#include "datapath/progress/endpoint.hpp"

namespace braid {
namespace {

using message::Engine;
using message::Kind;
using message::Peer;
using Entry = progress::Domain::Entry;

/// Runs a call inside the gate, if the endpoint is open.
template <class Call>
[[gnu::always_inline]] inline Status with_engine(progress::Endpoint& endpoint, Call&& call) {
    const Entry entry(endpoint.domain());
    Engine* engine = entry ? endpoint.engine_if_open() : nullptr;
    return engine != nullptr ? call(*engine) : Status::closed;
}

template <class Call>
[[gnu::always_inline]] inline Status with_peer(progress::Endpoint& endpoint, PeerId id, Call&& call) {
    return with_engine(endpoint, [&](Engine& engine) {
        Status failure{};
        Peer* peer = engine.resolve(id, failure);
        return peer != nullptr ? call(engine.outbox(), *peer) : failure;
    });
}

/// The peer is null for any_peer.
template <class Call>
[[gnu::always_inline]] inline Status with_source(progress::Endpoint& endpoint, PeerId id, Call&& call) {
    return with_engine(endpoint, [&](Engine& engine) {
        Status failure{};
        Peer* peer = id == any_peer ? nullptr : engine.resolve(id, failure);
        return peer != nullptr || id == any_peer ? call(engine.inbox(), peer) : failure;
    });
}

std::optional<Arrival> look(progress::Endpoint& endpoint, const ReceiveOptions& options, bool claim) {
    progress::Domain& domain = endpoint.domain();
    bool yield = false;
    std::optional<Arrival> arrival;
    with_source(endpoint, options.from, [&](message::Inbox& inbox, Peer* from) {
        yield = domain.poll_politely();
        arrival = inbox.peek(from, options, claim);
        return Status::ok;
    });
    if (yield && !arrival) domain.yield();
    return arrival;
}

}  // namespace

Endpoint::Endpoint(AddressTable& peers, CompletionQueue& queue, const EndpointOptions& options) {
    progress::Endpoint::Bindings bindings;
    const auto hold = [&](Waitable& handle) -> progress::Waitable& {
        if (&handle.state_->domain() != peers.state_->domain.get()) {
            throw Error(Status::invalid_argument,
                        "an endpoint's table, queues and counters must be of one domain");
        }
        return *bindings.holds.emplace_back(handle.state_);
    };
    const auto ring = [&](CompletionQueue& handle) {
        return &static_cast<progress::Queue&>(hold(handle)).ring;
    };
    const auto tally = [&](Counter* handle) {
        return handle != nullptr ? &static_cast<progress::Counter&>(hold(*handle)).value : nullptr;
    };
    bindings.outlets = {.transmit = ring(queue),
                        .receive = ring(options.receive_queue != nullptr ? *options.receive_queue : queue),
                        .sends = tally(options.counters.send),
                        .receives = tally(options.counters.receive),
                        .writes = tally(options.counters.write),
                        .reads = tally(options.counters.read),
                        .remote_writes = tally(options.counters.remote_write),
                        .remote_reads = tally(options.counters.remote_read),
                        .report_unknown_senders = options.report_unknown_senders};
    state_ = std::make_unique<progress::Endpoint>(peers.state_, std::move(bindings), options);
}

Endpoint::Endpoint(Endpoint&&) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
    Endpoint replaced(std::move(other));
    state_.swap(replaced.state_);
    return *this;
}

Endpoint::~Endpoint() {
    if (state_ == nullptr) return;
    close();
    // In a forked child, taking the links down would take the parent's with them.
    if (state_->domain().gate().is_forked()) std::ignore = state_.release();
}

Address Endpoint::address() const noexcept {
    return driver::pack(state_->address());
}

Status Endpoint::send(PeerId to, ConstBytes message, const PostOptions& options) noexcept {
    return with_peer(*state_, to, [&](message::Outbox& outbox, Peer& peer) {
        return outbox.send(peer, message, options);
    });
}

Status Endpoint::send(PeerId to, std::span<const ConstBytes> parts, const PostOptions& options) noexcept {
    if (parts.size() == 1) return send(to, parts[0], options);
    return with_peer(*state_, to, [&](message::Outbox& outbox, Peer& peer) {
        return outbox.push(Kind::send, peer, parts, {}, options);
    });
}

Status Endpoint::receive(Bytes buffer, const ReceiveOptions& options) noexcept {
    return with_source(*state_, options.from, [&](message::Inbox& inbox, Peer* from) {
        return inbox.receive(from, buffer, options);
    });
}

Status Endpoint::receive(std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    return with_source(*state_, options.from, [&](message::Inbox& inbox, Peer* from) {
        return inbox.receive(from, parts, options);
    });
}

Status Endpoint::receive_many(Bytes buffer, std::size_t min_free, const ReceiveOptions& options) noexcept {
    return with_source(*state_, options.from, [&](message::Inbox& inbox, Peer* from) {
        return inbox.receive_many(from, buffer, min_free, options);
    });
}

Status Endpoint::cancel(void* context) noexcept {
    return with_engine(*state_, [&](Engine& engine) { return engine.inbox().cancel(context); });
}

std::optional<Arrival> Endpoint::peek(const ReceiveOptions& options) noexcept {
    return look(*state_, options, false);
}

std::optional<Arrival> Endpoint::claim(const ReceiveOptions& options) noexcept {
    return look(*state_, options, true);
}

Status Endpoint::receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    return with_engine(*state_,
                       [&](Engine& engine) { return engine.inbox().receive(claim, parts, options); });
}

Status Endpoint::discard(Claim claim) noexcept {
    return with_engine(*state_, [&](Engine& engine) { return engine.inbox().discard(claim); });
}

Status Endpoint::write(PeerId to, ConstBytes source, RemoteMemory target,
                       const PostOptions& options) noexcept {
    return write(to, {&source, 1}, target, options);
}

Status Endpoint::write(PeerId to, std::span<const ConstBytes> parts, RemoteMemory target,
                       const PostOptions& options) noexcept {
    return with_peer(*state_, to, [&](message::Outbox& outbox, Peer& peer) {
        return outbox.push(Kind::write, peer, parts, target, options);
    });
}

Status Endpoint::read(PeerId from, Bytes sink, RemoteMemory source, const PostOptions& options) noexcept {
    return read(from, {&sink, 1}, source, options);
}

Status Endpoint::read(PeerId from, std::span<const Bytes> parts, RemoteMemory source,
                      const PostOptions& options) noexcept {
    return with_peer(*state_, from, [&](message::Outbox& outbox, Peer& peer) {
        return outbox.read(peer, parts, source, options);
    });
}

Status Endpoint::atomic(PeerId to, const Atomic& atomic, RemoteMemory target,
                        const PostOptions& options) noexcept {
    return this->atomic(to, atomic, {&atomic.result, 1}, target, options);
}

Status Endpoint::atomic(PeerId to, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                        const PostOptions& options) noexcept {
    return with_peer(*state_, to, [&](message::Outbox& outbox, Peer& peer) {
        return outbox.atomic(peer, atomic, results, target, options);
    });
}

Status Endpoint::flush(Timeout timeout) noexcept {
    return state_->flush(any_peer, timeout);
}

Status Endpoint::flush(PeerId peer, Timeout timeout) noexcept {
    return state_->flush(peer, timeout);
}

std::vector<Failure> Endpoint::close(Timeout linger) noexcept {
    return state_->close(linger);
}

Statistics Endpoint::statistics() const {
    return state_->statistics();
}

std::vector<PeerStatistics> Endpoint::peer_statistics() const {
    return state_->peer_statistics();
}

}  // namespace braid
