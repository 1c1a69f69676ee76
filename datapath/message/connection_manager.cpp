#include "datapath/message/connection_manager.hpp"

#include "driver/log.hpp"

namespace braid::message {

using Event = ConnectionEvent::Kind;

static_assert(wire::control_head_size<wire::Management> + max_private_data <= driver::min_established_frame);

Status ConnectionManager::listen(ConnectionCallback callback, std::size_t backlog) {
    if (state_ != State::idle && state_ != State::listening) return Status::invalid_argument;
    state_ = State::listening;
    callback_ = std::move(callback);
    backlog_ = callback_ ? backlog : 0;
    return Status::ok;
}

Status ConnectionManager::answer(const driver::Address& client, const driver::Address* acceptor,
                                 ConstBytes data) {
    const auto request = std::ranges::find(unanswered_, client);
    if (request == unanswered_.end()) return Status::unknown_peer;
    unanswered_.erase(request);
    Peer* peer = peers_.find(client);
    if (peer == nullptr || peer->connection == nullptr) return Status::peer_closed;
    if (acceptor != nullptr ? send(*peer, Step::accept, data, *acceptor) : send(*peer, Step::reject, data))
        return Status::ok;
    peer->connection->abort(Status::out_of_memory);  // Or the client would wait for ever.
    return Status::out_of_memory;
}

Status ConnectionManager::connect(const driver::Address& listener, ConstBytes data,
                                  ConnectionCallback callback) {
    if (state_ != State::idle || !listener.is_valid()) return Status::invalid_argument;
    Peer* peer = dial(listener);
    if (peer == nullptr || !send(*peer, Step::request, data)) return Status::out_of_memory;
    ++peer->watchers;
    peer_ = peer;
    state_ = State::requesting;
    callback_ = std::move(callback);
    return Status::ok;
}

// Both ends dial, because either may have announced an address that the other has no route to.
Status ConnectionManager::expect(const driver::Address& client, ConnectionCallback callback) {
    if (state_ != State::idle || !client.is_valid() || client.is_bare()) return Status::invalid_argument;
    Peer* peer = dial(client);
    if (peer == nullptr || !set_only_peer(*peer)) return Status::out_of_memory;
    state_ = State::accepting;
    callback_ = std::move(callback);
    return Status::ok;
}

void ConnectionManager::give_up(Status cause) {
    if (state_ == State::accepting) peer_->connection->abort(cause);
}

Status ConnectionManager::on_frame(Peer& peer, wire::Reader reader) {
    const auto frame = reader.get<wire::Management>();
    const ConstBytes data = reader.rest();
    if (!reader.ok() || data.size() > max_private_data) return Status::protocol_error;
    if (frame.step == Step::request) return on_request(peer, data);
    if (operations_.is_closing()) return Status::ok;

    if (&peer != peer_) return Status::protocol_error;
    if (frame.step == Step::ready) return on_ready(peer);
    if (state_ != State::requesting) return Status::protocol_error;
    switch (frame.step) {
    case Step::accept: return on_accept(peer, frame.acceptor, data);
    case Step::reject:
        state_ = State::over;
        leave(peer);
        report(Event::rejected, peer, data);
        return Status::ok;
    default: return Status::protocol_error;
    }
}

Status ConnectionManager::on_request(Peer& client, ConstBytes data) {
    if (client.has_asked_to_connect) return Status::protocol_error;
    if (unanswered_.size() >= backlog_ || operations_.is_closing()) {
        if (!send(client, Step::reject)) return Status::out_of_memory;
    } else {
        const bool is_reported = try_to_grow([&] {
            unanswered_.reserve(unanswered_.size() + 1);
            callback_({.address = driver::pack(client.address), .private_data = data});
        });
        if (!is_reported) return Status::out_of_memory;
        unanswered_.push_back(client.address);
    }
    client.has_asked_to_connect = true;
    return Status::ok;
}

Status ConnectionManager::on_accept(Peer& listener, const driver::Address& acceptor, ConstBytes data) {
    if (!acceptor.is_valid() || acceptor.is_bare()) return Status::protocol_error;
    Peer* peer = dial(acceptor);
    if (peer == &listener) return Status::protocol_error;
    // set_only_peer() cannot be undone, so the memory for the ready frame is reserved first.
    Buffer spare = buffers_.take(sizeof(wire::Management));
    accept_data_ = buffers_.copy_of(data);
    if (peer == nullptr || !spare || !accept_data_ || !operations_.make_room(Kind::reply) ||
        !set_only_peer(*peer))
        return Status::out_of_memory;
    spare = {};
    send(*peer, Step::ready);
    state_ = State::joining;
    leave(listener);
    return Status::ok;
}

Status ConnectionManager::on_ready(Peer& peer) {
    if (state_ != State::accepting && state_ != State::joining) return Status::protocol_error;
    if (state_ == State::accepting && !send(peer, Step::ready)) return Status::out_of_memory;
    state_ = State::connected;
    report(Event::connected, peer, accept_data_.bytes());
    accept_data_ = {};
    return Status::ok;
}

void ConnectionManager::leave(Peer& listener) {
    listener.watchers = 0;
    listener.connection->abort(Status::closed);
    if (peer_ == &listener) peer_ = nullptr;
}

bool ConnectionManager::on_closed(Peer& peer, Status cause) {
    if (&peer != peer_) return false;
    const State state = std::exchange(state_, State::over);
    peer_ = nullptr;
    const char* explanation = state != State::connected ? operations_.explanation_of(cause) : nullptr;
    if (explanation != nullptr && !std::exchange(peer.has_logged_failure, true))
        logf(LogLevel::warn, "could not connect with {}: {}", peer.address, explanation);
    if (!operations_.is_diverted())
        report(state == State::connected ? Event::ended : Event::failed, peer, {}, cause);
    return state != State::requesting;
}

bool ConnectionManager::send(Peer& peer, Step step, ConstBytes data, const driver::Address& acceptor) {
    Buffer body = buffers_.take(sizeof(wire::Management) + data.size());
    if (!body) return false;
    wire::Writer writer(body.bytes());
    writer.put<wire::Management>({.step = step, .acceptor = acceptor});
    writer.append(data);
    return operations_.reply_with(peer, wire::Management::kind, std::move(body));
}

/// The peer at that address, with a connection. Null if memory ran out.
Peer* ConnectionManager::dial(const driver::Address& address) {
    Peer* peer = address.is_bare() ? peers_.find(address) : peers_.find_or_create(address);
    if (peer == nullptr && address.is_bare()) peer = peers_.create(address);
    if (peer == nullptr) return nullptr;
    peers_.schedule(*peer);
    return peer->connection != nullptr || connections_.connect(*peer) ? peer : nullptr;
}

/// Makes it the endpoint's one peer. False if memory ran out.
bool ConnectionManager::set_only_peer(Peer& peer) {
    if (peer.id == any_peer && !try_to_grow([&] { peers_.on_inserted(book_.insert(peer.address)); }))
        return false;
    peer_ = &peer;
    peer.was_heard = true;  // It is known to have started, so receives fail if it does not answer.
    ++peer.holds;
    ++peer.watchers;
    connections_.watch(peer);
    receiver_.direct_all_at(peer);
    return true;
}

void ConnectionManager::report(Event kind, const Peer& peer, ConstBytes data, Status cause) {
    const ConnectionEvent event{kind, cause, driver::pack(peer.address), peer.id, data};
    if (callback_ && !try_to_grow([&] { callback_(event); }))
        logf(LogLevel::error, "no memory to report an event of the connection with {}", peer.address);
}

}  // namespace braid::message
