// Ends operations early, on request or at their deadline, without waiting for the peer.
//
//   not started                  It leaves its queue, and the peer never hears of it.
//   a rendezvous, or a read      It stops, and a withdraw frame or a FIN has the peer stop too.
//   anything else, once started  It is reported as failed, and is finished from a copy of its bytes.
//
// Only a NIC or a process that is touching the buffer delays the end.
#pragma once

#include "datapath/message/one_sided.hpp"
#include "datapath/message/receiver.hpp"

namespace braid::message {

class Canceller {
public:
    Canceller(Operations& operations, Deadlines& deadlines, Receiver& receiver, Rendezvous& rendezvous,
              OneSided& one_sided, BufferPool& buffers)
        : operations_(operations),
          deadlines_(deadlines),
          receiver_(receiver),
          rendezvous_(rendezvous),
          one_sided_(one_sided),
          buffers_(buffers) {}

    // As Endpoint::abort().
    Status abort(void* context, std::optional<braid::Endpoint::Direction> only);
    Status abort(Peer& peer);

    /// Ends the operation now, or else as soon as it can. False if memory ran out, and nothing has changed.
    bool end(Op& op, Status cause);

private:
    // These return false if they have to be called again. The operation may be gone even so.
    bool try_end(Op& op, Status cause);
    bool end_children(Op& parent, Status cause);
    bool end_receive(Op& op, Status cause);
    bool end_initiated(Op& op, Status cause);
    bool abandon(Op& op, Status cause);

    bool take_buffer_back(Op& op);

    Operations& operations_;
    Deadlines& deadlines_;
    Receiver& receiver_;
    Rendezvous& rendezvous_;
    OneSided& one_sided_;
    BufferPool& buffers_;
};

}  // namespace braid::message
