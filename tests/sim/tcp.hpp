// A model of a bulk TCP flow, to share a fabric's queues with.
#pragma once

#include <deque>

#include "tests/sim/fabric.hpp"

namespace braid::sim {

/// Like Linux's: CUBIC (RFC 9438) with HyStart, selective acks, a tail loss probe, and a retransmission
/// timeout of at least 200 ms. It sends two segments at a time, unpaced, and its acks are never lost.
/// It keeps to one path, so a segment is lost if a later one is acked.
class TcpFlow {
public:
    /// It starts at once. The stations need no link.
    TcpFlow(Fabric& fabric, Station from, Station to);

    std::uint64_t delivered_bytes() const { return delivered_ * fabric_.options().mtu; }

private:
    struct Segment {
        std::uint64_t number = 0;
        Time sent_at{};
        bool is_resend = false;
    };

    void fill_window();
    void send();
    void acknowledge(std::uint64_t number);
    void on_ack(std::uint64_t number);
    void grow();
    void reduce();
    void set_timer();
    void on_timer();

    Fabric& fabric_;
    World& world_;
    Station from_;
    Station to_;
    std::shared_ptr<TcpFlow*> self_ = std::make_shared<TcpFlow*>(this);  ///< Segments outlive the flow.

    std::deque<Segment> in_flight_;
    std::uint64_t sent_ = 0;
    std::uint64_t delivered_ = 0;
    std::uint64_t resends_due_ = 0;
    std::uint64_t recovered_at_ = 0;  ///< Losses of earlier segments belong to the last reduction.

    // In segments.
    double window_ = 10;
    double threshold_ = 1e9;
    double last_maximum_ = 0;
    double reno_window_ = 0;
    Time epoch_{};

    Duration smoothed_{};
    Duration shortest_ = forever;
    Time last_ack_at_{};
    Time timer_at_ = never;
    Time wake_at_ = never;  ///< Of the earliest event that will look at the timer.
    int timeouts_ = 0;      ///< In a row. The first is the tail loss probe.
};

}  // namespace braid::sim
