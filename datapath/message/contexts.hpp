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

    /// Call on the first context. Returns ok, invalid_argument if there is no such index, or out_of_memory.
    Status add(std::size_t index, const driver::Address& address);

    bool has_lookups() const { return !lookups_.empty(); }
    /// The peer for what context_of() gave. Null, with the cause, if there is none.
    Peer* resolve(PeerId id, Status& failure);

    // These return ok, protocol_error, or out_of_memory, and in the last case nothing has changed.
    Status on_identity(Peer& peer, const wire::Identity& identity);
    Status on_query(Peer& peer, const wire::ContextQuery& query);
    Status on_answer(Peer& peer, const wire::ContextAnswer& answer);

    void on_closed(Peer& peer, Status cause);
    /// After a table entry has been removed.
    void forget_unnamed();

private:
    /// Until a context's address is known, its operations queue on a placeholder peer. This is that peer's
    /// connection, which takes nothing, so they time out like any others.
    struct Lookup final : driver::Connection {
        bool is_asking() const { return placeholder != nullptr && placeholder->connection != nullptr; }

        bool send(const driver::Frame& /*frame*/) noexcept override { return false; }
        void flush() noexcept override {}
        bool detach(ConstBytes /*memory*/) noexcept override { return true; }
        void verify() noexcept override {}
        void abort(Status cause) noexcept override;
        void drop() noexcept override {}
        std::span<driver::RdmaRail> rdma_rails(std::span<driver::RdmaRail> /*space*/) noexcept override {
            return {};
        }
        void describe(PeerStatistics& /*statistics*/) const override {}

        std::optional<driver::Address> address;
        Peer* placeholder = nullptr;
        bool has_query = false;  ///< A query is unanswered, perhaps from before a timeout.
    };

    Peer* ask(Peer& first, std::uint8_t index, Lookup& lookup);
    void release_placeholder(Lookup& lookup);
    bool answer(Peer& peer, const wire::ContextQuery& query);
    template <class Fields>
    bool send(Peer& peer, const Fields& fields);

    std::vector<std::optional<driver::Address>> own_;    ///< By index.
    std::multimap<Peer*, wire::ContextQuery> deferred_;  ///< For contexts that have not been added yet.

    /// By the first's peer and the index, so that they do not follow a table entry to its next owner.
    std::map<std::pair<Peer*, std::uint8_t>, Lookup> lookups_;
    Peers& peers_;
    Connections& connections_;
    Operations& operations_;
    BufferPool& buffers_;
};

}  // namespace braid::message
