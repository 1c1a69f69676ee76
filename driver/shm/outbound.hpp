#pragma once

#include <memory>

#include "driver/shm/command.hpp"
#include "driver/shm/ring.hpp"
#include "driver/shm/socket.hpp"
#include "driver/shm/watch.hpp"

namespace braid::driver::shm {

/// The sending end of a segment. All routes to a peer share one, and it outlives them, which keeps the
/// order of their datagrams. Until open() succeeds it takes nothing.
class Outbound {
public:
    explicit Outbound(std::uint64_t incarnation) : peer(incarnation) {}

    /// Status::peer_died if nobody listens.
    Status open(std::uint64_t own_incarnation, Watch& watch);

    /// Call after filling slots.
    void notify() {
        std::atomic_signal_fence(std::memory_order_seq_cst);  // No real fence: see cooling_time in inbox.cpp.
        if (segment_->attention.load(std::memory_order_relaxed) != Attention::watched) [[unlikely]]
            ring_doorbell();
    }

    /// Reads what the receiver has said. Returns ok, or why it will never touch the segment again.
    Status check_receiver();
    void report_corruption() const { socket_.send({Note::Kind::corrupt}); }

    /// Zero if the peer's process cannot be seen from here.
    pid_t pid() const { return pid_; }
    /// From now on, the end of that process counts even if another has kept its socket open.
    void watch_process(Watch& watch);

    RingWriter ring;
    CommandTable commands;
    const std::uint64_t peer;
    std::uint32_t id = 0;
    std::uint32_t routes = 0;
    Status failure = Status::ok;
    bool receiver_left = false;
    bool attach_denied = false;
    std::uint64_t wakes = 0;

private:
    void ring_doorbell();
    void read_welcome();

    std::shared_ptr<Segment> segment_;
    std::shared_ptr<Doorbell> doorbell_;
    std::uint64_t doorbell_bit_ = 0;
    std::uint64_t sleep_woken_ = 0;
    Socket socket_;
    pid_t pid_ = 0;
    PrivateDescriptor process_;
    bool watches_process_ = false;
};

}  // namespace braid::driver::shm
