// One end of a connection of the simulated local transport. A frame goes straight into the other end's ring.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "driver/transport.hpp"
#include "tests/sim/fabric.hpp"
#include "tests/sim/process_state.hpp"

namespace braid::sim {

struct LocalEndpoint {
    driver::Address address;
    driver::Acceptor& acceptor;
    bool is_accepting = true;
    LinkStatistics statistics{.device = "sim"};
};

class LocalConnection final : public driver::Connection {
public:
    LocalConnection(LocalTransport& transport, driver::Route route, std::shared_ptr<LocalEndpoint> endpoint,
                    const driver::Address& peer);

    bool send(const driver::Frame& frame) noexcept override;
    void flush() noexcept override;
    bool detach(ConstBytes /*memory*/) noexcept override { return check_in_use(); }
    void verify() noexcept override { check_in_use(); }
    void abort(Status cause) noexcept override;
    void drop() noexcept override;
    std::span<driver::RdmaRail> rdma_rails(std::span<driver::RdmaRail> space) noexcept override;
    void describe(PeerStatistics& statistics) const override;

    const LocalEndpoint& endpoint() const { return *endpoint_; }
    const driver::Address& peer() const { return peer_; }
    Station peer_station() const { return peer_station_; }
    bool belongs_to(const LocalEndpoint& endpoint) const { return endpoint_.get() == &endpoint; }
    bool joins(const LocalEndpoint& endpoint, const driver::Address& peer) const;
    bool awaits_accept() const { return !ended_ && handler_ == nullptr; }
    bool has_ended() const { return ended_; }

    void pair_with(LocalConnection& other);
    /// The endpoint has asked for this connection.
    void open(driver::ConnectionHandler& handler);
    /// Refuses frames for `delay`, and then tells the handler to fall back to the network.
    void fall_back_after(Duration delay);
    /// True if anything happened.
    bool poll(const OutsideProcess& outside);
    void on_peer_end(Status cause);
    void on_process_died();

private:
    struct Entry {
        std::vector<std::byte> bytes;
        bool is_tracked = false;
    };

    bool check_in_use() const;
    Fabric& fabric() const;
    bool has_descriptor();
    bool fall_back(const OutsideProcess& outside);
    bool accept(const OutsideProcess& outside);
    bool hand_over_frames(const OutsideProcess& outside);
    void on_taken(driver::Position end, bool is_tracked);
    void push_back();
    void leave(Status cause_for_peer);
    void end();

    LocalTransport& transport_;
    driver::Route route_;
    std::shared_ptr<LocalEndpoint> endpoint_;
    driver::Address peer_;
    Station peer_station_ = 0;
    LocalConnection* other_ = nullptr;  ///< Null once either end has left.
    driver::ConnectionHandler* handler_ = nullptr;

    std::deque<Entry> ring_;        ///< From the peer.
    driver::Position taken_ = 0;    ///< Of the peer's frames.
    driver::Position visible_ = 0;  ///< What `handled` becomes at the next poll.
    Status closing_ = Status::ok;   ///< What on_closed() will say, once the ring is empty.

    Time falls_back_at_ = never;
    bool has_descriptor_ = false;
    bool peer_lives_ = false;
    bool established_ = false;
    bool refused_ = false;        ///< The handler waits for room.
    bool holds_wake_up_ = false;  ///< Because of Frame::more, until a flush or a poll.
    bool progress_due_ = false;
    bool aborted_ = false;
    bool ended_ = false;
};

}  // namespace braid::sim
