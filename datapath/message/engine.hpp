#pragma once

#include "datapath/message/canceller.hpp"
#include "datapath/message/connection_manager.hpp"
#include "datapath/message/contexts.hpp"
#include "datapath/message/receiver.hpp"
#include "datapath/message/roster.hpp"
#include "datapath/message/sender.hpp"
#include "datapath/message/target.hpp"

namespace braid::message {

/// The message layer of one endpoint. It owns the parts, and passes each event of a transport to its part.
class Engine final : Copier::Listener, Deadlines::Listener, FlowControl::Listener, Stager::Listener {
public:
    /// What the endpoint shares with others of its domain.
    struct Shared {
        AddressBook& book;
        SharedReceives* receives;
        const memory::Regions& regions;
        const memory::Handles& handles;
        memory::DeviceBuffers& devices;
        BatchClock& clock;
        Timers& timers;
        FlushAlarm* alarm;
        Duration peer_timeout;
    };

    /// Throws std::bad_alloc.
    Engine(const EndpointOptions& options, const QueueBindings& bindings, const Shared& shared);

    Peers& peers() { return peers_; }
    Connections& connections() { return connections_; }
    Operations& operations() { return operations_; }
    Stager& stager() { return stager_; }
    Sender& sender() { return sender_; }
    Receiver& receiver() { return receiver_; }
    Canceller& canceller() { return canceller_; }
    ConnectionManager& manager() { return manager_; }
    Contexts& contexts() { return contexts_; }
    const Exports& exports() const { return exports_; }

    /// Sends the frames that a call has caused. A call that may schedule a peer ends with it.
    [[gnu::always_inline]] void serve_scheduled() {
        if (peers_.has_scheduled()) [[unlikely]]
            serve_all_scheduled();
    }

    // As driver::Acceptor.
    driver::Connection* connection_with(const driver::Address& address) const;
    driver::ConnectionHandler* accept(const driver::Address& address, driver::Connection& connection,
                                      Via via);

    /// The peer's connection has ended. It schedules peers, and serves none.
    void on_closed(Peer& peer, Status cause);

    void on_address_removed(PeerId id, const driver::Address& address);

    /// Ends all use of a region that is closing. True once nothing here can touch it any more.
    bool evict(const memory::Region& region);
    /// As Exports::evict().
    bool evict_export(const memory::Region& region);

    /// Whether no operation of that direction is left. With `resets`, it ends the connections of those that
    /// are.
    bool has_drained(bool transmits, bool resets);

    /// Closing has three steps. First, give up what need not be delivered. See Operations::begin_close().
    void begin_close(std::vector<Failure>* failures);
    /// Then, between passes, end the connection with each peer that has received all that it must. True when
    /// none is left.
    bool continue_close();
    /// Last, cut off the rest. True once no RDMA touches any operation.
    bool end_close();

    // statistics.cpp
    void add_to(Statistics& statistics) const;
    std::vector<PeerStatistics> peer_statistics() const;

private:
    friend struct Peer;

    void serve_all_scheduled();
    void report_end(Peer& peer, Status cause, bool keeps_receives);
    void on_copied(Op& op, driver::Access direction, bool succeeded) override;
    void on_revoked(Op& op) override;
    void on_staged(Op& op, driver::Access access) override;
    bool is_under_way(wire::OpId id) const override { return operations_.all().find(id) != nullptr; }
    void on_deadline(wire::OpId id, Status cause) override;
    void on_credit_due() override { serve_scheduled(); }

    // aliases.cpp
    void adopt_full_address(Peer& peer, const driver::Address& remote);
    bool join_connected(Peer& peer, const driver::Address& remote);
    void merge(Peer& peer, Peer& carrier);

    // dispatch.cpp
    struct Taken {
        Status status = Status::ok;  ///< Or again, out_of_memory or protocol_error.
        std::size_t size = 0;        ///< Of the frame.
    };

    std::size_t try_message(Peer& peer, ConstBytes frames);
    std::size_t take_frames(Peer& peer, ConstBytes frames, std::size_t taken, bool is_early) noexcept;
    Taken on_frame(Peer& peer, ConstBytes frames, bool is_early);
    Status on_control(Peer& peer, wire::Control kind, wire::Reader reader, bool is_early);
    Status on_ordered_control(Peer& peer, wire::Control kind, wire::Reader reader);
    Status on_credit(Peer& peer, const wire::Credit& credit);
    Status on_finish(Peer& peer, const wire::Finish& finish);
    Status on_withdraw(Peer& peer, const wire::Withdraw& withdraw);
    Status on_identity(Peer& peer, const wire::Identity& identity);
    Status on_continuation(Peer& peer, const wire::Continuation& continuation, ConstBytes bytes);

    BufferPool buffers_;
    Peers peers_;
    Connections connections_;
    Deadlines deadlines_;
    Stager stager_;  ///< Operations own pieces of its pool.
    Operations operations_;
    FlowControl flow_control_;
    Copier copier_;
    Rendezvous rendezvous_;
    OneSided one_sided_;
    Notices notices_;
    Exports exports_;
    Sender sender_;
    Receiver receiver_;
    Target target_;
    SharedMember shared_;
    ConnectionManager manager_;
    Contexts contexts_;
    Canceller canceller_;
    Roster roster_;
    bool receives_outlast_peers_;
    bool close_awaits_matches_;
};

}  // namespace braid::message
