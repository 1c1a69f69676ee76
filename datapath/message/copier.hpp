// Bulk bytes by RDMA: the windows that an operation exposes, and the copies that it makes, striped over
// its peer's rails. While an operation has RdmaState, hardware or another process may touch its buffer,
// so it cannot end.
#pragma once

#include "datapath/base/pool.hpp"
#include "datapath/message/peer.hpp"
#include "datapath/session/port.hpp"

namespace braid::message {

struct RdmaState : Hook<Queued> {
    /// A window of ours, or a key of the peer's, for one of the endpoint's links.
    struct Lane {
        driver::Window window;
        driver::Route route = 0;
        std::uint8_t port = 0;
        std::uint8_t copies = 0;  ///< Under way.
        std::uint64_t bytes = 0;
    };

    Op* op = nullptr;
    std::array<Lane, wire::max_window_keys> exposed{};
    std::array<Lane, wire::max_window_keys> lanes{};
    std::uint8_t exposed_count = 0;
    std::uint8_t lane_count = 0;
    std::uint8_t revokes = 0;  ///< Deferred by the link.
    bool copying = false;
    bool failed = false;
    driver::Access direction{};
    std::uint64_t remote_address = 0;
    std::uint64_t next_offset = 0;
};

/// An encoded window: see wire::max_window_size.
struct EncodedWindow {
    std::array<std::byte, wire::max_window_size> storage;
    std::size_t size = 0;

    ConstBytes bytes() const { return {storage.data(), size}; }
};

class Copier {
public:
    class Listener {
    public:
        /// The copy that start() began is over, and none of it is under way any more.
        virtual void on_copied(Op& op, driver::Access direction, bool succeeded) = 0;
        /// A deferred revoke has ended.
        virtual void on_revoked(Op& op) = 0;

    protected:
        ~Listener() = default;
    };

    Copier(std::span<session::Port> ports, Listener& listener) : ports_(ports), listener_(listener) {}

    /// The largest payload that is better sent with its request.
    std::size_t eager_limit(const Peer& peer) const {
        const driver::Rdma* rdma = ports_[peer.sender.rails.back().port].rdma;
        return rdma == nullptr ? max_eager_size : std::min(max_eager_size, rdma->rdma_traits().threshold);
    }

    /// Lets the peer read or write the operation's bytes. The result is empty if it cannot, or if
    /// segments are cheaper.
    EncodedWindow expose(Op& op, driver::Access access);
    void revoke(Op& op, driver::Revocation why);

    /// Copies the operation's bytes from or to the peer's window. False: not by RDMA.
    bool start(Op& op, driver::Access direction, ConstBytes window);
    /// Begins no more pieces of the copy. If some are under way, the listener hears of their end.
    void stop(Op& op);

    void on_result(const driver::RdmaResult& result);

    /// Tries again the copies for which the links had no room. True if any has moved on.
    bool resume();
    bool has_waiting() const { return !waiting_.empty(); }

private:
    driver::Rdma* rdma_for(const Op& op, const srd::Rail& rail, driver::Access access) const;
    RdmaState* state_of(Op& op);
    void post_pieces(RdmaState& state);
    bool post_piece(RdmaState& state, std::size_t lane_index);
    void conclude(RdmaState& state);
    void release_if_idle(RdmaState& state);

    std::span<session::Port> ports_;
    Listener& listener_;
    Pool<RdmaState> states_;
    List<RdmaState, Queued> waiting_;
};

}  // namespace braid::message
