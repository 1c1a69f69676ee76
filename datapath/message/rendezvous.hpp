// Moves the bytes of large messages and RMA from a source operation at one end to a sink at the other.
//
//   The source sends an RTS. The sink reads the bytes by RDMA and sends a FIN, or else sends a CTS.
//   On a CTS, the source writes them by RDMA and sends a FIN, or else streams segments.
//
// An RMA read is a CTS that names a region. A failed RDMA falls back to the next way, so no failure of it is
// ever an error. Only the initiator's buffer is exposed here; see one_sided.hpp for regions.
#pragma once

#include "datapath/message/copier.hpp"
#include "datapath/message/operations.hpp"
#include "datapath/message/stager.hpp"

namespace braid::message {

class Rendezvous {
public:
    Rendezvous(Operations& operations, Peers& peers, Copier& copier, Stager& stager)
        : operations_(operations), peers_(peers), copier_(copier), stager_(stager) {}

    /// Fetches `op.length` bytes of the peer's RTS `op.remote_id`.
    void start_sink(Op& op, ConstBytes window);

    /// Sends `op.length` bytes to the peer's sink `op.remote_id`.
    void start_source(Op& op, ConstBytes window);

    // These return as Receiver::on_message() does. Frames for an operation that has ended are ignored.
    Status on_clear_to_send(Peer& peer, const wire::ClearToSend& clear, ConstBytes window);
    Status on_segment(Peer& peer, const wire::Segment& segment, ConstBytes bytes);
    Status on_finish(Peer& peer, const wire::Finish& finish);
    Status on_withdraw(Peer& peer, const wire::Withdraw& withdraw);

    /// As Copier::Listener.
    void on_copied(Op& op, driver::Access direction, bool succeeded);

    /// Moves no more of its bytes. It ends once those that the transport has taken are acknowledged.
    void stop(Op& op, Status status);
    /// Ends the operation as soon as no RDMA touches it. The transport must borrow nothing of it.
    void abort(Op& op, Status cause);

private:
    Op* find(const Peer& peer, wire::OpId id) const;
    void ask_for_bytes(Op& op);
    void stream(Op& op);

    Operations& operations_;
    Peers& peers_;
    Copier& copier_;
    Stager& stager_;
};

}  // namespace braid::message
