// Bulk bytes by RDMA: the windows that an operation exposes, and the copies that it makes, striped over
// its peer's rails. While an operation has RdmaState, hardware or another process may touch its buffer,
// so it cannot end.
#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/message/peer.hpp"

namespace braid::message {

class Copier;

struct RdmaState : Hook<Queued> {
    /// A window of ours, or a key of the peer's, on one rail.
    struct Lane final : driver::RdmaWaiter {
        void on_rdma_result(bool succeeded) noexcept override;

        RdmaState* state = nullptr;
        driver::RdmaRail rail;
        driver::Window window;
        bool is_exposed = false;  ///< The window is ours.
        std::uint8_t copies = 0;  ///< Under way.
        std::uint64_t bytes = 0;
    };

    RdmaState(Copier& owner, Op& operation) : copier(owner), op(operation) {}

    std::span<Lane> exposed() { return {exposed_lanes.data(), exposed_count}; }
    std::span<Lane> lanes() { return {copy_lanes.data(), lane_count}; }

    Copier& copier;
    Op& op;
    std::uint8_t exposed_count = 0;
    std::uint8_t lane_count = 0;
    std::uint8_t revokes = 0;  ///< Deferred by the link.
    bool copying = false;
    bool failed = false;
    driver::Access direction{};
    std::uint64_t remote_address = 0;
    std::uint64_t next_offset = 0;
    std::array<Lane, driver::max_links> exposed_lanes;
    std::array<Lane, driver::max_links> copy_lanes;
};

/// A window as it travels: see wire::WindowHead.
struct EncodedWindow {
    ConstBytes bytes() const { return {storage.data(), size}; }

    std::array<std::byte, wire::max_window_size> storage;
    std::size_t size = 0;
};

class Copier final : Timer {
public:
    /// Called from a transport's poll or from a timer, never from inside a call of the copier's.
    class Listener {
    public:
        /// The copy that start() began is over, and none of it is under way any more.
        virtual void on_copied(Op& op, driver::Access direction, bool succeeded) = 0;
        /// A deferred revoke has ended.
        virtual void on_revoked(Op& op) = 0;

    protected:
        ~Listener() = default;
    };

    /// Throws std::bad_alloc.
    Copier(BatchClock& clock, Timers& timers, Listener& listener);
    Copier(const Copier&) = delete;
    Copier& operator=(const Copier&) = delete;
    ~Copier() { timers_.retire(*this); }

    /// Lets the peer read or write the operation's bytes. The result is empty if it cannot, or if segments
    /// are cheaper. A second call gives the same window.
    EncodedWindow expose(Op& op, driver::Access access);
    void revoke(Op& op, driver::Revocation why);

    /// Copies the operation's bytes from or to the peer's window. False: not by RDMA.
    bool start(Op& op, driver::Access direction, ConstBytes window);

    /// Begins no more pieces of the copy. If some are under way, the listener hears of their end.
    void stop(Op& op);

    void on_result(RdmaState::Lane& lane, bool succeeded);

private:
    RdmaState* state_of(Op& op);
    void post_pieces(RdmaState& state);
    static bool post_piece(RdmaState& state, RdmaState::Lane& lane);
    void conclude(RdmaState& state);
    void release_if_idle(RdmaState& state);
    void on_timer(Time now) noexcept override;

    BatchClock& clock_;
    Timers& timers_;
    Listener& listener_;
    Pool<RdmaState> states_;
    List<RdmaState, Queued> waiting_;  ///< Their links had no room.
};

}  // namespace braid::message
