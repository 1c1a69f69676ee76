// One pass of an endpoint: send what was held back, poll each link, then run timers.

#include "datapath/progress/endpoint.hpp"

namespace braid::progress {
namespace {

/// Receives are drained before timers fire, so that an ack already here prevents a resend; but not for ever.
constexpr int max_busy_passes = 8;
/// A link gives no signal when it has room for RDMA again.
constexpr Duration rdma_retry = std::chrono::microseconds(100);

}  // namespace

[[gnu::always_inline]] inline bool Endpoint::poll_port(session::Port& port, bool may_delay_acks) {
    const driver::Events events = port.link->poll();
    if (events.empty()) return false;
    domain_.clock().start_batch();
    engine_->on_events(port, events);
    engine_->sessions().flush(may_delay_acks);
    return true;
}

[[gnu::always_inline]] inline bool Endpoint::poll(bool thorough) {
    session::Sessions& sessions = engine_->sessions();
    const std::uint64_t sent_before = sessions.datagrams_sent();
    domain_.clock().start_batch();
    sessions.start_pass();

    bool busy = false;
    for (session::Port& port : ports_) {
        if (port.routes > 0 || thorough || !skips_idle_links_) busy |= poll_port(port, true);
    }
    if (engine_->copier().has_waiting()) busy |= engine_->copier().resume();
    if (!busy || ++busy_passes_ == max_busy_passes) {
        busy_passes_ = 0;
        if (skips_idle_links_ || sessions.next_timer() != never) busy |= do_chores(thorough);
    }
    return busy || sessions.datagrams_sent() != sent_before;
}

bool Domain::poll(bool thorough) {
    passes_.store(passes() + 1, std::memory_order_relaxed);
    bool busy = false;
    for (Endpoint* endpoint : endpoints_) busy |= endpoint->poll(thorough);
    return busy;
}

// The coarse clock costs a few nanoseconds, so a pass reads the real one only when a timer is near.
[[gnu::noinline]] bool Endpoint::do_chores(bool thorough) {
    session::Sessions& sessions = engine_->sessions();
    const Time coarse = domain_.platform().coarse_now();
    bool busy = false;

    // Polling a socket is a system call, which a program with only local peers should not pay each pass.
    if (skips_idle_links_ && !thorough && std::exchange(idle_links_polled_at_, coarse) != coarse) {
        for (session::Port& port : ports_) busy |= port.routes == 0 && poll_port(port, false);
        if (busy) idle_links_polled_at_ = {};
    }

    const Time next = sessions.next_timer();
    if ((!thorough && next > coarse + Platform::coarse_lag) || next == never || next > domain_.clock().now())
        return busy;
    sessions.run_timers();
    return true;
}

Duration Endpoint::arm() {
    Duration limit = forever;
    for (session::Port& port : ports_) limit = std::min(limit, port.link->arm());
    return limit;
}

Time Endpoint::deadline() {
    const Time next = engine_->sessions().deadline();
    return engine_->copier().has_waiting() ? std::min(next, domain_.clock().now() + rdma_retry) : next;
}

}  // namespace braid::progress
