#pragma once

#include "datapath/message/exports.hpp"
#include "datapath/message/rendezvous.hpp"

namespace braid::message {

/// Serves peers' RMA and atomics. Each is checked for key, rights and bounds before a byte moves, and a
/// refusal fails that one operation at its initiator.
class Target {
public:
    Target(const memory::Regions& regions, Operations& operations, Rendezvous& rendezvous, Stager& stager,
           FlowControl& flow_control, Exports& exports, BufferPool& buffers)
        : regions_(regions),
          operations_(operations),
          rendezvous_(rendezvous),
          stager_(stager),
          flow_control_(flow_control),
          exports_(exports),
          buffers_(buffers) {}

    // These return as Receiver::on_message() does.
    Status on_request(Peer& peer, const wire::Request& request);
    Status on_key_query(Peer& peer, const wire::KeyQuery& query);

    /// All the payload of a write or an atomic has arrived.
    void on_whole(Op& op);

    /// Fails the accesses to a region that is closing. True once nothing can touch it any more.
    bool evict(const memory::Region& region);

private:
    bool can_store(const wire::Request& request);
    Op* open(Peer& peer, const wire::Request& request);
    bool check(Op& op, bool reads, bool writes);
    void apply(Op& op);

    const memory::Regions& regions_;
    Operations& operations_;
    Rendezvous& rendezvous_;
    Stager& stager_;
    FlowControl& flow_control_;
    Exports& exports_;
    BufferPool& buffers_;
};

}  // namespace braid::message
