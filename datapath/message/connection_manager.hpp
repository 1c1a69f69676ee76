// Connected endpoints. The exchange is that of InfiniBand's connection manager, and one step more:
//
//   client                  listener            acceptor
//     | ------ request ------> |                    |
//     | <-- accept or reject - |                    |   An accept has the acceptor's address.
//     | ------------------ ready -----------------> |
//     | <----------------- ready ------------------ |
//
// The answer comes from the listener, so that it cannot be overtaken by the listener's close. The client is
// connected last, so that a server hears of one connection before the same client's next request, as over
// TCP.
#pragma once

#include <braid/connection.hpp>

#include "datapath/message/receiver.hpp"

namespace braid::message {

class ConnectionManager {
public:
    ConnectionManager(AddressBook& book, Peers& peers, Connections& connections, Operations& operations,
                      Receiver& receiver, BufferPool& buffers)
        : book_(book),
          peers_(peers),
          connections_(connections),
          operations_(operations),
          receiver_(receiver),
          buffers_(buffers) {}

    Status listen(ConnectionCallback callback, std::size_t backlog);
    /// At a listener. A null `acceptor` rejects. The request is over, whatever this returns.
    Status answer(const driver::Address& client, const driver::Address* acceptor, ConstBytes data);

    Status connect(const driver::Address& listener, ConstBytes data, ConnectionCallback callback);
    /// At an acceptor, before the listener answers.
    Status expect(const driver::Address& client, ConnectionCallback callback);
    /// The listener could not answer.
    void give_up(Status cause);

    void begin_close() {
        if (peer_ != nullptr) peer_->watchers = 0;
    }

    /// Returns ok, protocol_error, or out_of_memory, and in the last case it may be called again.
    Status on_frame(Peer& peer, wire::Reader reader);
    /// Returns whether this was the endpoint's one peer, which is then gone for good.
    bool on_closed(Peer& peer, Status cause);

private:
    enum class State : std::uint8_t { idle, listening, requesting, joining, accepting, connected, over };
    using Step = wire::Management::Step;

    Status on_request(Peer& client, ConstBytes data);
    Status on_accept(Peer& listener, const driver::Address& acceptor, ConstBytes data);
    Status on_ready(Peer& peer);
    void leave(Peer& listener);
    bool send(Peer& peer, Step step, ConstBytes data = {}, const driver::Address& acceptor = {});
    Peer* dial(const driver::Address& address);
    bool set_only_peer(Peer& peer);
    void report(ConnectionEvent::Kind kind, const Peer& peer, ConstBytes data, Status cause = Status::ok);

    State state_ = State::idle;
    Peer* peer_ = nullptr;  ///< The listener while requesting, and afterwards the other end.
    ConnectionCallback callback_;
    Buffer accept_data_;  ///< While joining.
    std::size_t backlog_ = 0;
    std::vector<driver::Address> unanswered_;  ///< Clients stay here even if they have gone.

    AddressBook& book_;
    Peers& peers_;
    Connections& connections_;
    Operations& operations_;
    Receiver& receiver_;
    BufferPool& buffers_;
};

}  // namespace braid::message
