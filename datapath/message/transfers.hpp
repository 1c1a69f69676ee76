// Moves the bytes of large messages and RMA from a source operation at one end to a sink at the other.
//
//   The source offers them. The sink reads them by RDMA and says Done, or else sends a Pull.
//   On a Pull, the source writes them by RDMA and says Done, or else streams Segments.
//
// An RMA read is a Pull that names a region. A failed RDMA takes the next way down, so no failure of it
// is ever an error. Only the initiator's buffer is exposed, never a region.
#pragma once

#include "datapath/message/copier.hpp"
#include "datapath/message/ledger.hpp"

namespace braid::message {

class Transfers final : Copier::Listener {
public:
    Transfers(Ledger& ledger, session::Sessions& sessions)
        : ledger_(ledger), sessions_(sessions), copier_(sessions.ports(), *this) {}

    Copier& copier() { return copier_; }

    /// Fetches `op.length` bytes of the peer's offer `op.remote_id`.
    void start_sink(Op& op, ConstBytes window);
    /// Sends `op.length` bytes to the peer's sink `op.remote_id`.
    void start_source(Op& op, ConstBytes window);

    // False if the peer broke the protocol. Frames for an operation that has ended are ignored.
    bool on_pull(Peer& peer, const wire::Pull& pull, ConstBytes window);
    bool on_segment(Peer& peer, const wire::Segment& segment, ConstBytes bytes);
    bool on_done(Peer& peer, wire::OpId id, std::uint8_t status);

    /// Its frames are written: it may end once the peer has the packet that is being filled.
    static void land(Op& op);

    /// Ends the operation as soon as no RDMA touches it. Its records must be gone or detached.
    void abort(Op& op, Status cause);

private:
    void on_copied(Op& op, driver::Access direction, bool succeeded) override;
    void on_revoked(Op& op) override { ledger_.settle(op); }

    Op* find(const Peer& peer, wire::OpId id) const;
    void pull(Op& op);
    void stream(Op& op);

    Ledger& ledger_;
    session::Sessions& sessions_;
    Copier copier_;
};

}  // namespace braid::message
