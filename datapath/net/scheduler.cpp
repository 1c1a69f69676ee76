#include "datapath/net/scheduler.hpp"

#include "datapath/net/connection.hpp"

namespace braid::net {

using namespace std::chrono_literals;

void Scheduler::serve_ready(bool may_delay_acks) {
    List<Connection, Scheduled> delayed;
    while (Connection* connection = ready_.pop_front()) {
        switch (connection->serve(may_delay_acks && can_hold())) {
        case Connection::Served::all: has_sent_ = true; break;
        case Connection::Served::but_an_ack: delayed.push_back(*connection); break;
        case Connection::Served::refused: block(*connection); break;
        }
    }
    while (Connection* connection = delayed.pop_front()) ready_.push_back(*connection);
}

bool Scheduler::resume() {
    while (Connection* connection = blocked_.pop_front()) ready_.push_back(*connection);
    has_sent_ = false;
    clock_.start_batch();
    start_batch();
    // Cancel the alarm first, or it might expire during the sends and wake the progress thread for nothing.
    if (std::exchange(is_alarm_set_, false)) alarm_->cancel();
    end_batch(false);
    return has_sent_;
}

// A full link gives no signal when it has room again, so it is retried at growing intervals.
Time Scheduler::deadline() {
    if (!ready_.empty()) return clock_.now();
    if (blocked_.empty()) return never;
    const Time now = clock_.now();
    blocked_since_ = std::min(blocked_since_, now);
    return now + std::clamp<Duration>((now - blocked_since_) / 4, 2us, 5ms);
}

}  // namespace braid::net
