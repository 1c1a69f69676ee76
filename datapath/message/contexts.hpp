// Several endpoints behind one address, each perhaps in a domain of its own. The first has the address, and
// tells peers those of the others. Each of the others starts a connection by naming the first, so that the
// peer can match and report its messages as the first one's.
#pragma once

#include <map>

#include "datapath/message/operations.hpp"

namespace braid::message {

class Contexts {
public:
    /// Throws std::bad_alloc.
    Contexts(std::size_t count, Peers& peers, Connections& connections, Operations& operations,
             BufferPool& buffers)
        : own_(count), peers_(peers), connections_(connections), operations_(operations), buffers_(buffers) {}

    /// At the first. False if there is no such index.
    bool add(std::size_t index, const driver::Address& address);

    /// The peer for what context_of() gave. Null, with Status::again, until its address is known.
    Peer* resolve(PeerId id, Status& failure);

    // These return ok, protocol_error, or out_of_memory, and in the last case nothing has changed.
    Status on_identity(Peer& peer, const wire::Identity& identity);
    Status on_query(Peer& peer, const wire::ContextQuery& query);
    Status on_answer(Peer& peer, const wire::ContextAnswer& answer);

    void on_closed(const Peer& peer, Status cause);
    void on_removed(PeerId entry);

private:
    struct Lookup {
        /// The context's with Status::ok, and until then that of the first.
        driver::Address address{};
        Status status = Status::again;
        bool is_asked = false;
    };

    Peer* find_or_ask(PeerId id, Lookup& lookup, Status& failure);
    template <class Fields>
    bool send(Peer& peer, const Fields& fields);

    std::vector<driver::Address> own_;  ///< By index. Invalid until it has been added.
    std::map<PeerId, Lookup> lookups_;
    Peers& peers_;
    Connections& connections_;
    Operations& operations_;
    BufferPool& buffers_;
};

}  // namespace braid::message
