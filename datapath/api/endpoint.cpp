#include "datapath/progress/endpoint.hpp"

#include <braid/shared_receive_queue.hpp>

namespace braid {
namespace {

using message::Engine;
using message::Kind;
using message::Peer;
using Entry = progress::Domain::Entry;

constexpr const char* not_of_one_domain = "an endpoint's table, queues and counters must be of one domain";

/// Runs a call inside the domain lock, if the endpoint is open.
template <class Call>
Status with_engine(progress::Endpoint& endpoint, Call call) {
    const Entry entry(endpoint.domain());
    Engine* engine = entry ? endpoint.engine_if_open() : nullptr;
    return engine != nullptr ? call(*engine) : Status::closed;
}

/// Runs a call with the peer of a table entry, and then sends the frames that it has caused.
template <bool TakesContexts, class Call>
Status for_peer(Engine& engine, PeerId id, Call call) {
    Status failure{};
    Peer* peer = engine.peers().connected(id);
    if (peer == nullptr) peer = engine.peers().resolve(id, failure);
    if (TakesContexts && peer == nullptr && failure == Status::unknown_peer)
        peer = engine.contexts().resolve(id, failure);
    const Status status = peer != nullptr ? call(*peer) : failure;
    engine.serve_scheduled();
    return status;
}

template <class Call>
Status with_peer(progress::Endpoint& endpoint, PeerId id, Call call) {
    return with_engine(endpoint, [&](Engine& engine) {
        return for_peer<true>(engine, id, [&](Peer& peer) { return call(engine.sender(), peer); });
    });
}

/// Runs a call with one part of the engine, and then sends the frames that it has caused.
template <auto Part, class Call>
Status with_part(progress::Endpoint& endpoint, Call call) {
    return with_engine(endpoint, [&](Engine& engine) {
        const Status status = call((engine.*Part)());
        engine.serve_scheduled();
        return status;
    });
}

template <class Call>
Status with_receiver(progress::Endpoint& endpoint, Call call) {
    return with_part<&Engine::receiver>(endpoint, call);
}

template <class Call>
Status with_manager(progress::Endpoint& endpoint, Call call) {
    return with_part<&Engine::manager>(endpoint, call);
}

/// Likewise for a receive. The peer is null for any_peer.
template <class Call>
Status with_source(progress::Endpoint& endpoint, PeerId id, Call call) {
    if (id == any_peer) {
        return with_receiver(endpoint, [&](message::Receiver& receiver) { return call(receiver, nullptr); });
    }
    return with_engine(endpoint, [&](Engine& engine) {
        return for_peer<false>(engine, id, [&](Peer& peer) { return call(engine.receiver(), &peer); });
    });
}

[[gnu::noinline]] Status send_with_entry(progress::Endpoint& endpoint, PeerId to, ConstBytes message,
                                         const PostOptions& options) noexcept {
    return with_peer(endpoint, to, [&](message::Sender& sender, Peer& peer) {
        const bool is_host = !endpoint.domain().devices().may_hold(message);
        if (is_host && peer.connection != nullptr && sender.try_send(peer, message, options))
            return Status::ok;
        return sender.push(Kind::send, peer, {&message, 1}, {}, options);
    });
}

[[gnu::always_inline]] inline Status send_one(progress::Endpoint& endpoint, PeerId to, ConstBytes message,
                                              const PostOptions& options) noexcept {
    // For a small message, the compiler drops most of the checks in try_send().
    const auto attempt = [&]() __attribute__((always_inline)) {
        Engine* engine = endpoint.engine_if_host_only();
        if (engine == nullptr || message.size() > message::max_inline_payload) return false;
        Peer* peer = engine->peers().connected(to);
        return peer != nullptr && engine->sender().try_send(*peer, message, options);
    };
    return endpoint.domain().try_call(attempt) ? Status::ok : send_with_entry(endpoint, to, message, options);
}

/// Not inlined, so that a send without a deadline saves no registers for reading the clock.
[[gnu::noinline]] Status send_with_deadline(progress::Endpoint& endpoint, PeerId to, ConstBytes message,
                                            const PostOptions& options) noexcept {
    return send_one(endpoint, to, message, options);
}

[[gnu::noinline]] Status receive_with_entry(progress::Endpoint& endpoint, Bytes buffer,
                                            const ReceiveOptions& options) noexcept {
    return with_source(endpoint, options.from, [&](message::Receiver& receiver, Peer* from) {
        const bool is_host = !endpoint.domain().devices().may_hold(buffer);
        if (is_host && receiver.try_post(from, buffer, options)) return Status::ok;
        return receiver.receive(from, {&buffer, 1}, options);
    });
}

enum class Look : std::uint8_t { peek, claim, probe };

Status look(progress::Endpoint& endpoint, const ReceiveOptions& options, Look how, Arrival& arrival) {
    progress::Domain& domain = endpoint.domain();
    return with_engine(endpoint, [&](Engine& engine) {
        const bool busy = domain.poll();
        Status status = Status::no_message;
        Peer* from = options.from == any_peer ? nullptr : engine.peers().resolve(options.from, status);
        if (from != nullptr || options.from == any_peer) {
            if (const auto found = engine.receiver().peek(from, options, how == Look::claim)) {
                arrival = *found;
                return Status::ok;
            }
            status = how == Look::probe ? engine.receiver().check_source(from) : Status::no_message;
        }
        domain.yield_if_due(busy);
        return status;
    });
}

std::optional<Arrival> look(progress::Endpoint& endpoint, const ReceiveOptions& options, Look how) {
    Arrival arrival;
    return look(endpoint, options, how, arrival) == Status::ok ? std::optional(arrival) : std::nullopt;
}

}  // namespace

auto Endpoint::bindings_for(progress::Domain& domain, CompletionQueue& queue, CompletionQueue& receive_queue,
                            const EndpointOptions::Counters& counters) {
    progress::Endpoint::Bindings bindings;
    const auto hold = [&](Waitable& handle) -> progress::Waitable& {
        if (&required(handle.state_)->domain() != &domain)
            throw Error(Status::invalid_argument, not_of_one_domain);
        return *bindings.holds.emplace_back(handle.state_);
    };
    const auto ring = [&](CompletionQueue& handle) {
        return &static_cast<progress::Queue&>(hold(handle)).ring;
    };
    const auto counter = [&](Counter* handle) {
        return handle != nullptr ? &static_cast<progress::Counter&>(hold(*handle)).value : nullptr;
    };
    bindings.queues = {.transmit = ring(queue),
                       .receive = ring(receive_queue),
                       .sends = counter(counters.send),
                       .receives = counter(counters.receive),
                       .writes = counter(counters.write),
                       .reads = counter(counters.read),
                       .remote_writes = counter(counters.remote_write),
                       .remote_reads = counter(counters.remote_read)};
    return bindings;
}

Endpoint::Endpoint(AddressTable& peers, CompletionQueue& queue, const EndpointOptions& options) {
    const std::shared_ptr<progress::Domain>& domain = required(peers.state_)->domain;
    auto bindings = bindings_for(
        *domain, queue, options.receive_queue != nullptr ? *options.receive_queue : queue, options.counters);
    bindings.queues.report_unknown_senders = options.report_unknown_senders;
    const auto shared =
        options.shared_receives != nullptr ? required(options.shared_receives->state_) : nullptr;
    if (shared != nullptr && shared->domain != domain)
        throw Error(Status::invalid_argument, not_of_one_domain);
    state_ = std::make_unique<progress::Endpoint>(peers.state_, shared, std::move(bindings), options);
}

void Endpoint::bind(CompletionQueue& queue, CompletionQueue& receive_queue,
                    const EndpointOptions::Counters& counters) {
    required(state_)->bind(bindings_for(state_->domain(), queue, receive_queue, counters));
}

void Endpoint::add_context(std::size_t index, Endpoint& context) {
    const auto name_first_context = [&](Engine& engine) {
        if (engine.peers().all().size() != 0) return Status::invalid_argument;
        engine.connections().set_first_context(state_->address());
        engine.sender().keep_order();
        return Status::ok;
    };
    const auto publish = [&](message::Contexts& all) { return all.add(index, context.state_->address()); };
    Status status =
        &context != this ? with_engine(*context.state_, name_first_context) : Status::invalid_argument;
    if (status == Status::ok) status = with_part<&Engine::contexts>(*state_, publish);
    if (status == Status::out_of_memory) throw Error(status, "no memory to tell peers of a context");
    if (status != Status::ok) {
        throw Error(status,
                    "a context must be a new endpoint, with an index from 1 to below "
                    "EndpointOptions::contexts of an open one");
    }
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
    if (options.deadline.is_set()) return send_with_deadline(*state_, to, message, options);
    return send_one(*state_, to, message, options);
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
        Engine* engine = endpoint.engine_if_host_only();
        if (engine == nullptr || options.deadline.is_set()) return false;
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

Status Endpoint::abort(void* context, std::optional<Direction> only) noexcept {
    return with_part<&Engine::canceller>(*state_,
                                         [&](auto& canceller) { return canceller.abort(context, only); });
}

Status Endpoint::abort(PeerId peer) noexcept {
    return with_engine(*state_, [&](Engine& engine) {
        return for_peer<false>(engine, peer, [&](Peer& found) { return engine.canceller().abort(found); });
    });
}

std::optional<Arrival> Endpoint::peek(const ReceiveOptions& options) noexcept {
    return look(*state_, options, Look::peek);
}

std::optional<Arrival> Endpoint::claim(const ReceiveOptions& options) noexcept {
    return look(*state_, options, Look::claim);
}

Status Endpoint::probe(const ReceiveOptions& options, Arrival& arrival) noexcept {
    return look(*state_, options, Look::probe, arrival);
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

Status Endpoint::write_batch(PeerId to, ConstBytes source, RemoteMemory target, std::span<const Range> ranges,
                             const PostOptions& options) noexcept {
    const Bytes buffer{const_cast<std::byte*>(source.data()), source.size()};
    return with_peer(*state_, to, [&](message::Sender& sender, Peer& peer) {
        return sender.push_batch(Kind::write, peer, buffer, target, ranges, options);
    });
}

Status Endpoint::read_batch(PeerId from, Bytes sink, RemoteMemory source, std::span<const Range> ranges,
                            const PostOptions& options) noexcept {
    return with_peer(*state_, from, [&](message::Sender& sender, Peer& peer) {
        return sender.push_batch(Kind::read, peer, sink, source, ranges, options);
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

Status Endpoint::flush(TimeLimit timeout) noexcept {
    return state_->flush(any_peer, timeout);
}

Status Endpoint::flush(PeerId peer, TimeLimit timeout) noexcept {
    return state_->flush(peer, timeout);
}

std::vector<Failure> Endpoint::close(TimeLimit linger) noexcept {
    std::vector<Failure> failures;
    state_->close(linger, &failures);
    return failures;
}

void Endpoint::drain(Direction direction, TimeLimit linger) noexcept {
    state_->drain(direction, linger);
}

void Endpoint::shutdown(TimeLimit linger) noexcept {
    state_->close(linger, nullptr);
}

Status Endpoint::listen(ConnectionCallback callback, std::size_t backlog) noexcept {
    return with_manager(*state_, [&](auto& manager) { return manager.listen(std::move(callback), backlog); });
}

Status Endpoint::reject(const Address& client, ConstBytes private_data) noexcept {
    if (private_data.size() > max_private_data) return Status::too_large;
    const Status status = with_manager(*state_, [&](auto& manager) {
        return manager.answer(driver::unpack(client), nullptr, private_data);
    });
    return status == Status::peer_closed ? Status::ok : status;
}

Status Endpoint::connect(const Address& listener, ConstBytes private_data,
                         ConnectionCallback callback) noexcept {
    if (private_data.size() > max_private_data) return Status::too_large;
    return with_manager(*state_, [&](auto& manager) {
        return manager.connect(driver::unpack(listener), private_data, std::move(callback));
    });
}

// Once this endpoint expects the client, its callback reports whatever goes wrong.
Status Endpoint::accept(Endpoint& listener, const Address& client, ConstBytes private_data,
                        ConnectionCallback callback) noexcept {
    if (private_data.size() > max_private_data) return Status::too_large;
    const driver::Address other_end = driver::unpack(client);
    const Status status =
        with_manager(*state_, [&](auto& manager) { return manager.expect(other_end, std::move(callback)); });
    if (status != Status::ok) return status;

    const Status answer = with_manager(*listener.state_, [&](auto& manager) {
        return manager.answer(other_end, &state_->address(), private_data);
    });
    if (answer == Status::ok) return Status::ok;
    return with_manager(*state_, [&](auto& manager) {
        manager.give_up(answer);
        return Status::ok;
    });
}

Statistics Endpoint::statistics() const {
    return state_->statistics();
}

std::vector<PeerStatistics> Endpoint::peer_statistics() const {
    return state_->peer_statistics();
}

}  // namespace braid
