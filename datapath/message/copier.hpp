// Bulk bytes by RDMA: the windows that an operation exposes, and the copies that it makes, striped over
// its peer's rails. While an operation has RdmaState, hardware or another process may touch its buffer,
// so it cannot end.
#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/memory/bounce_buffers.hpp"
#include "datapath/message/peer.hpp"
#include "datapath/message/windows.hpp"

namespace braid::message {

class Copier;

/// Remote data that is to travel with a write, on the rail to the peer's link of this name.
struct ImmediateData {
    std::uint32_t data = 0;
    std::uint8_t link_name = 0;
};

struct RdmaState final : Windows, Hook<Queued> {
    /// A rail, and the peer's key for it.
    struct Lane {
        driver::RdmaRail rail;
        std::uint64_t key;
        std::uint64_t bytes;  ///< Copied.
        std::uint8_t pieces;  ///< Under way.
        bool has_failed;
    };
    /// One read or write of a link.
    struct Piece final : driver::RdmaWaiter, Hook<Queued> {
        explicit Piece(RdmaState& owner) : state(owner) {}
        void on_rdma_result(bool succeeded) noexcept override;

        RdmaState& state;
        Lane* lane = nullptr;
        std::uint64_t offset = 0;
        std::uint64_t size = 0;
        /// Of a batch: several whole ranges, or else one, of which `offset` and `size` give a part.
        std::span<const Range> ranges{};
    };

    RdmaState(Copier& owner, Op& operation) : copier(owner), op(operation) {}
    void on_revoked() override;
    std::span<Lane> lanes() { return {all_lanes.data(), lane_count}; }

    Copier& copier;
    Op& op;
    bool copying = false;
    bool failed = false;
    driver::Access direction{};
    std::uint8_t lane_count = 0;
    std::optional<std::uint32_t> immediate{};
    std::uint64_t remote_address = 0;
    std::uint64_t next_offset = 0;                  ///< In a batch: within the first of `ranges`.
    std::span<const Range> ranges{};                ///< Those of a batch that are in no piece yet.
    driver::LocalBuffer bounce{};                   ///< If not empty, RDMA uses it and not `op.parts`.
    List<Piece, Queued> unposted;                   ///< Their lanes had no room, or failed.
    std::array<Lane, driver::max_links> all_lanes;  ///< Only lanes() are initialised.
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
    Copier(const memory::Handles& handles, const memory::DeviceBuffers& devices, BatchClock& clock,
           Timers& timers, Listener& listener);
    Copier(const Copier&) = delete;
    Copier& operator=(const Copier&) = delete;
    ~Copier() { timers_.retire(*this); }

    /// Above this size, a payload is cheaper by RDMA.
    std::uint64_t threshold(const driver::Connection& connection) const {
        const std::uint64_t usual = connection.rdma_threshold;
        return usual == UINT64_MAX ? usual : handles_.thresholds().rdma.value_or(usual);
    }

    /// Lets the peer read or write the operation's bytes. The result is empty if it cannot, or if segments
    /// are cheaper. A second call gives the same window.
    EncodedWindow expose(Op& op, driver::Access access);
    void revoke(Op& op, driver::Revocation why);

    /// Copies the operation's bytes from or to the peer's window, `offset` bytes into it. False: not by RDMA.
    bool start(Op& op, driver::Access direction, ConstBytes window, std::uint64_t offset = 0,
               std::optional<ImmediateData> immediate = {});
    /// Begins no more pieces of the copy. If some are under way, the listener hears of their end.
    void stop(Op& op);

private:
    friend struct RdmaState;
    using Lane = RdmaState::Lane;
    using Piece = RdmaState::Piece;

    bool may_touch(const Op& op) const;
    bool is_worth_rdma(const Op& op) const;
    bool is_worth_copying(const Op& op) const;
    RdmaState* state_of(Op& op);
    void choose_lanes(RdmaState& state, wire::Reader keys, const std::optional<ImmediateData>& immediate);
    bool prepare_buffer(RdmaState& state);
    void post_pieces(RdmaState& state);
    bool post_piece(RdmaState& state, Lane& lane);
    Piece* next_piece(RdmaState& state);
    Status post(Piece& piece);
    void on_result(Piece& piece, bool succeeded);
    void on_revoked(RdmaState& state);
    void conclude(RdmaState& state);
    void end_copy(RdmaState& state);
    void release_if_idle(RdmaState& state);
    void on_timer(Time now) noexcept override;

    const memory::Handles& handles_;
    const memory::DeviceBuffers& devices_;
    BatchClock& clock_;
    Timers& timers_;
    Listener& listener_;
    Pool<RdmaState> states_;
    Pool<Piece> pieces_;
    memory::BounceBuffers bounce_buffers_;
    List<RdmaState, Queued> waiting_;  ///< Their links had no room.
    std::uint32_t turn_ = 0;           ///< Successive copies start on different rails.
};

}  // namespace braid::message
