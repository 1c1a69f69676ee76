#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>

#include "datapath/net/network.hpp"
#include "datapath/progress/platform.hpp"

namespace braid::progress {

/// A domain's transports and timers, and the event loop over them. Endpoints share them, so an idle endpoint
/// costs a poll nothing.
class Transports {
public:
    Transports(Platform& platform, FlushAlarm* alarm, Duration peer_timeout)
        : clock_(platform), platform_(platform), network_(clock_, timers_, alarm, peer_timeout) {}

    BatchClock& clock() { return clock_; }
    Timers& timers() { return timers_; }
    net::Network& network() { return network_; }

    /// One pass: shared memory, the network, then timers. True if anything happened. Unless it is thorough,
    /// links that lead to no peer may be skipped.
    [[gnu::always_inline]] bool poll(bool thorough) {
        passes_.store(passes() + 1, std::memory_order_relaxed);
        bool busy = local_ != nullptr && local_->poll();
        if (thorough || !skips_idle_links_) {
            if (network_.link_count() != 0) busy |= network_.poll_all();
        } else if (network_.has_connections()) {
            if (busy) network_.on_local_work();
            busy |= network_.poll();
        }
        if (busy && passes() % busy_passes_per_timer_check != 0) return true;
        return (has_idle_links_ || timers_.earliest() != never ? poll_clock(thorough) : false) || busy;
    }

    /// Any thread may read it.
    std::uint32_t passes() const { return passes_.load(std::memory_order_relaxed); }

    void arm();
    Time deadline();

    /// Those of the transports that some endpoint uses. Throws std::bad_alloc, but only if they have grown.
    const std::vector<int>& descriptors();

    // For endpoints as they open. These throw.
    std::uint64_t take_incarnation();
    /// False if the endpoint is to do without shm.
    bool open_local(const driver::Selection& selection, std::uint64_t incarnation);
    std::unique_ptr<driver::LocalConnector> attach_local(const driver::Address& self,
                                                         driver::Acceptor& acceptor);

    /// The endpoint has destroyed its connectors.
    void release(std::uint64_t incarnation);

    /// Call after endpoints have opened or closed, once nothing sleeps on descriptors that are not listed.
    void close_unused();
    /// Call after a link has opened for a peer.
    void count_links();

private:
    /// Receives are drained before timers fire, so that an ack already here prevents a resend; but not for
    /// ever.
    static constexpr unsigned busy_passes_per_timer_check = 16;

    bool poll_clock(bool thorough);

    BatchClock clock_;
    std::unique_ptr<driver::LocalTransport> local_;
    bool skips_idle_links_ = false;
    bool has_idle_links_ = false;  ///< It skips them, and there are links.
    std::atomic<std::uint32_t> passes_{0};
    Timers timers_;
    Platform& platform_;
    net::Network network_;
    Time idle_links_polled_at_{};
    std::uint64_t latest_incarnation_ = 0;
    std::vector<int> descriptors_;
    std::unordered_set<std::uint64_t> local_users_;
};

}  // namespace braid::progress
