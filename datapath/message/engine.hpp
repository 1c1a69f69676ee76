// The message layer of one endpoint: its parts, wired to the sessions beneath.
#pragma once

#include "datapath/message/inbox.hpp"
#include "datapath/message/outbox.hpp"
#include "datapath/message/packer.hpp"
#include "datapath/message/target.hpp"

namespace braid::message {

class Engine final : session::Client {
public:
    /// What the endpoint shares with others of its domain.
    struct Surroundings {
        const session::AddressBook& book;
        const Regions& regions;
        BatchClock& clock;
        Outlets outlets;
    };

    Engine(std::span<session::Port> ports, const session::Identity& identity, const session::Policy& policy,
           const EndpointOptions& options, const Surroundings& surroundings);

    /// Null, with the cause, if there is no such peer.
    Peer* resolve(PeerId id, Status& failure) {
        return static_cast<Peer*>(sessions_.directory().resolve(id, failure));
    }

    session::Sessions& sessions() { return sessions_; }
    Ledger& ledger() { return ledger_; }
    Copier& copier() { return transfers_.copier(); }
    Outbox& outbox() { return outbox_; }
    Inbox& inbox() { return inbox_; }
    Target& target() { return target_; }

    /// What one poll of a link has brought.
    void on_events(session::Port& port, const driver::Events& events);
    void on_address_removed(PeerId id, const driver::Address& address);

    /// Closing has three steps. First, give up what need not be delivered.
    void begin_close(std::vector<Failure>& failures);
    /// Then, between passes, say goodbye to each peer that has all it is owed. True when none is left.
    bool continue_close();
    /// Last, cut off the rest. Afterwards, operations remain only while RDMA touches them.
    void end_close();

    // statistics.cpp
    void add_to(Statistics& statistics) const;
    std::vector<PeerStatistics> peer_statistics() const;

private:
    session::Session* create_session() override;
    bool is_disposable(const session::Session& session) const override;
    void destroy_session(session::Session& session) override;
    session::Filled fill(session::Session& session, wire::Writer& frames, bool in_runs) override;
    void on_frames(session::Session& session, ConstBytes frames, bool ordered, wire::Serial order) override;
    void on_landed(session::Session& session) override;
    void on_ended(session::Session& session, Status cause) override;
    bool awaits(const session::Session& session) const override;

    // dispatch.cpp
    void deliver(session::Session& session, ConstBytes frames, bool ordered, wire::Serial order);
    void dispatch(Peer& peer, ConstBytes frames);
    void catch_up(Peer& peer);
    ConstBytes take_frame(Peer& peer, ConstBytes frames);
    Status on_frame(Peer& peer, wire::Reader& reader);
    Status on_control(Peer& peer, wire::FrameHead head, wire::Reader& reader);
    Status on_continuation(Peer& peer, ConstBytes bytes);
    void keep_early(Peer& peer, ConstBytes frames, wire::Serial order);

    void withdraw_offers(Peer& peer);

    BufferPool buffers_;
    Pool<Peer> peers_;
    Pool<session::KeptPacket> early_packets_;
    session::Sessions sessions_;
    Ledger ledger_;
    CreditOffice credits_;
    Transfers transfers_;
    Outbox outbox_;
    Packer packer_;
    Inbox inbox_;
    Target target_;
};

}  // namespace braid::message
