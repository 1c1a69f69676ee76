#include "datapath/progress/endpoint.hpp"

namespace braid {
namespace {

using message::Engine;
using message::Kind;
using message::Peer;
using Entry = progress::Domain::Entry;

/// Runs a call inside the domain lock, if the endpoint is open.
template <class Call>
Status with_engine(progress::Endpoint& endpoint, Call call) {
    const Entry entry(endpoint.domain());
    Engine* engine = entry ? endpoint.engine_if_open() : nullptr;
    return engine != nullptr ? call(*engine) : Status::closed;
}

/// Runs a call with the peer of a table entry, and then sends the frames that it has caused.
template <class Call>
Status for_peer(Engine& engine, PeerId id, Call call) {
    Status failure{};
    Peer* peer = engine.peers().connected(id);
    if (peer == nullptr) peer = engine.peers().resolve(id, failure);
    const Status status = peer != nullptr ? call(*peer) : failure;
    engine.serve_scheduled();
    return status;
}

template <class Call>
Status with_peer(progress::Endpoint& endpoint, PeerId id, Call call) {
    return with_engine(endpoint, [&](Engine& engine) {
        return for_peer(engine, id, [&](Peer& peer) { return call(engine.sender(), peer); });
    });
}

template <class Call>
Status with_receiver(progress::Endpoint& endpoint, Call call) {
    return with_engine(endpoint, [&](Engine& engine) {
        const Status status = call(engine.receiver());
        engine.serve_scheduled();
        return status;
    });
}

/// Likewise for a receive. The peer is null for any_peer.
template <class Call>
Status with_source(progress::Endpoint& endpoint, PeerId id, Call call) {
    if (id == any_peer) {
        return with_receiver(endpoint, [&](message::Receiver& receiver) { return call(receiver, nullptr); });
    }
    return with_engine(endpoint, [&](Engine& engine) {
        return for_peer(engine, id, [&](Peer& peer) { return call(engine.receiver(), &peer); });
    });
}

[[gnu::noinline]] Status send_with_entry(progress::Endpoint& endpoint, PeerId to, ConstBytes message,
                                         const PostOptions& options) noexcept {
    return with_peer(endpoint, to, [&](message::Sender& sender, Peer& peer) {
        if (peer.connection != nullptr && sender.try_send(peer, message, options)) return Status::ok;
        return sender.push(Kind::send, peer, {&message, 1}, {}, options);
    });
}

[[gnu::noinline]] Status receive_with_entry(progress::Endpoint& endpoint, Bytes buffer,
                                            const ReceiveOptions& options) noexcept {
    return with_source(endpoint, options.from, [&](message::Receiver& receiver, Peer* from) {
        if (receiver.try_post(from, buffer, options)) return Status::ok;
        return receiver.receive(from, {&buffer, 1}, options);
    });
}

std::optional<Arrival> look(progress::Endpoint& endpoint, const ReceiveOptions& options, bool claim) {
    progress::Domain& domain = endpoint.domain();
    std::optional<Arrival> arrival;
    with_engine(endpoint, [&](Engine& engine) {
        const bool busy = domain.poll();
        Status failure{};
        Peer* from = options.from == any_peer ? nullptr : engine.peers().resolve(options.from, failure);
        if (from != nullptr || options.from == any_peer)
            arrival = engine.receiver().peek(from, options, claim);
        if (!arrival) domain.yield_if_due(busy);
        return Status::ok;
    });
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
    const auto counter = [&](Counter* handle) {
        return handle != nullptr ? &static_cast<progress::Counter&>(hold(*handle)).value : nullptr;
    };
    bindings.queues = {.transmit = ring(queue),
                       .receive = ring(options.receive_queue != nullptr ? *options.receive_queue : queue),
                       .sends = counter(options.counters.send),
                       .receives = counter(options.counters.receive),
                       .writes = counter(options.counters.write),
                       .reads = counter(options.counters.read),
                       .remote_writes = counter(options.counters.remote_write),
                       .remote_reads = counter(options.counters.remote_read),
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
    // In a forked child, closing the links would close the parent's too.
    if (state_->domain().lock().is_forked()) std::ignore = state_.release();
}

Address Endpoint::address() const noexcept {
    return driver::pack(state_->address());
}

Status Endpoint::send(PeerId to, ConstBytes message, const PostOptions& options) noexcept {
    progress::Endpoint& endpoint = *state_;
    // For a small message, the compiler drops most of the checks in try_send().
    const auto attempt = [&]() __attribute__((always_inline)) {
        Engine* engine = endpoint.engine_if_open();
        if (engine == nullptr || message.size() > message::max_inline_payload) return false;
        Peer* peer = engine->peers().connected(to);
        return peer != nullptr && engine->sender().try_send(*peer, message, options);
    };
    return endpoint.domain().try_call(attempt) ? Status::ok : send_with_entry(endpoint, to, message, options);
}

Status Endpoint::send(PeerId to, std::span<const ConstBytes> parts, const PostOptions& options) noexcept {
    if (parts.size() == 1) return send(to, parts[0], options);
    return with_peer(*state_, to, [&](message::Sender& sender, Peer& peer) {
        return sender.push(Kind::send, peer, parts, {}, options);
    });
}

Status Endpoint::receive(Bytes buffer, const ReceiveOptions& options) noexcept {
    progress::Endpoint& endpoint = *state_;
    const auto attempt = [&]() __attribute__((always_inline)) {
        Engine* engine = endpoint.engine_if_open();
        if (engine == nullptr) return false;
        if (options.from == any_peer) return engine->receiver().try_post(nullptr, buffer, options);
        Peer* from = engine->peers().connected(options.from);
        return from != nullptr && engine->receiver().try_post(from, buffer, options);
    };
    return endpoint.domain().try_call(attempt) ? Status::ok : receive_with_entry(endpoint, buffer, options);
}

Status Endpoint::receive(std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    if (parts.size() == 1) return receive(parts[0], options);
    return with_source(*state_, options.from, [&](message::Receiver& receiver, Peer* from) {
        return receiver.receive(from, parts, options);
    });
}

Status Endpoint::receive_many(Bytes buffer, std::size_t min_free, const ReceiveOptions& options) noexcept {
    return with_source(*state_, options.from, [&](message::Receiver& receiver, Peer* from) {
        return receiver.receive_many(from, buffer, min_free, options);
    });
}

Status Endpoint::cancel(void* context) noexcept {
    return with_receiver(*state_, [&](message::Receiver& receiver) { return receiver.cancel(context); });
}

std::optional<Arrival> Endpoint::peek(const ReceiveOptions& options) noexcept {
    return look(*state_, options, false);
}

std::optional<Arrival> Endpoint::claim(const ReceiveOptions& options) noexcept {
    return look(*state_, options, true);
}

Status Endpoint::receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    return with_receiver(
        *state_, [&](message::Receiver& receiver) { return receiver.receive(claim, parts, options); });
}

Status Endpoint::discard(Claim claim) noexcept {
    return with_receiver(*state_, [&](message::Receiver& receiver) { return receiver.discard(claim); });
}

Status Endpoint::write(PeerId to, ConstBytes source, RemoteMemory target,
                       const PostOptions& options) noexcept {
    return write(to, {&source, 1}, target, options);
}

Status Endpoint::write(PeerId to, std::span<const ConstBytes> parts, RemoteMemory target,
                       const PostOptions& options) noexcept {
    return with_peer(*state_, to, [&](message::Sender& sender, Peer& peer) {
        return sender.push(Kind::write, peer, parts, target, options);
    });
}

Status Endpoint::read(PeerId from, Bytes sink, RemoteMemory source, const PostOptions& options) noexcept {
    return read(from, {&sink, 1}, source, options);
}

Status Endpoint::read(PeerId from, std::span<const Bytes> parts, RemoteMemory source,
                      const PostOptions& options) noexcept {
    return with_peer(*state_, from, [&](message::Sender& sender, Peer& peer) {
        return sender.read(peer, parts, source, options);
    });
}

Status Endpoint::atomic(PeerId to, const Atomic& atomic, RemoteMemory target,
                        const PostOptions& options) noexcept {
    return this->atomic(to, atomic, {&atomic.result, 1}, target, options);
}

Status Endpoint::atomic(PeerId to, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                        const PostOptions& options) noexcept {
    return with_peer(*state_, to, [&](message::Sender& sender, Peer& peer) {
        return sender.atomic(peer, atomic, results, target, options);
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
