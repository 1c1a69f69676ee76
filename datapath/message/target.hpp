#pragma once

#include "datapath/message/transfers.hpp"

namespace braid::message {

/// Serves peers' RMA and atomics. Each is checked for key, rights and bounds before a byte moves, and a
/// refusal fails that one operation at its initiator.
class Target {
public:
    Target(const Regions& regions, Ledger& ledger, Transfers& transfers, session::Sessions& sessions,
           BufferPool& buffers)
        : regions_(regions), ledger_(ledger), transfers_(transfers), sessions_(sessions), buffers_(buffers) {}

    /// A failure means that the session cannot go on.
    Status on_request(Peer& peer, const wire::Request& request);
    /// The last continuation of a write or an atomic has arrived.
    void on_whole(Op& op);

    /// Fails the accesses to a region that is closing. True once nothing can touch it any more.
    bool evict(const Region& region);

private:
    Op* open(Kind kind, Peer& peer, const wire::Request& request);
    bool check(Op& op, bool reads, bool writes);
    void take_payload(Op& op, ConstBytes payload);
    void apply(Op& op);

    Status on_write(Peer& peer, const wire::Request& request);
    Status on_read(Peer& peer, const wire::Request& request);
    Status on_atomic(Peer& peer, const wire::Request& request);

    const Regions& regions_;
    Ledger& ledger_;
    Transfers& transfers_;
    session::Sessions& sessions_;
    BufferPool& buffers_;
};

}  // namespace braid::message
