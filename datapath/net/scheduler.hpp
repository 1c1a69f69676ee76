#pragma once

#include <utility>

#include "datapath/base/clock.hpp"
#include "datapath/base/flush_alarm.hpp"
#include "driver/list.hpp"

namespace braid::net {

class Connection;
struct Scheduled;

/// Knows which connections have something to send, and when each gets its turn.
class Scheduler {
public:
    /// `alarm` is null if nothing polls while the program computes. Then nothing is ever held back.
    Scheduler(BatchClock& clock, FlushAlarm* alarm) : clock_(clock), alarm_(alarm) {}

    /// At the end of this batch, or else at the start of the next pass.
    void schedule(Hook<Scheduled>& connection) {
        connection.unlink();
        ready_.push_back(connection);
    }

    /// For a connection whose link has refused a datagram.
    void block(Hook<Scheduled>& connection) {
        connection.unlink();
        blocked_.push_back(connection);
    }

    bool can_hold() const { return alarm_ != nullptr; }

    /// For a connection that needs a poll soon, even if the program computes. Needs can_hold().
    void hold(Hook<Scheduled>& connection) {
        schedule(connection);
        if (!std::exchange(is_alarm_set_, true)) alarm_->set();
    }

    /// While packets are being received or connections served, replies wait to share packets.
    bool is_in_batch() const { return is_in_batch_; }
    void start_batch() { is_in_batch_ = true; }

    /// Serves the scheduled connections. With `may_delay_acks`, an ack that is not urgent, and has no packet
    /// to ride on, waits for the next pass.
    void end_batch(bool may_delay_acks) {
        if (!ready_.empty()) serve_ready(may_delay_acks);
        if (has_sent_) blocked_since_ = never;
        is_in_batch_ = false;
    }

    std::uint32_t passes() const { return passes_; }

    /// Sends what was held back or refused. True if there was any, and not all was refused again.
    bool start_pass() {
        ++passes_;
        return (!ready_.empty() || !blocked_.empty() || is_alarm_set_) && resume();
    }

    Time deadline();

private:
    void serve_ready(bool may_delay_acks);
    bool resume();

    BatchClock& clock_;
    FlushAlarm* alarm_;
    List<Connection, Scheduled> ready_;
    List<Connection, Scheduled> blocked_;
    Time blocked_since_ = never;
    std::uint32_t passes_ = 0;
    bool is_in_batch_ = false;
    bool is_alarm_set_ = false;
    bool has_sent_ = false;
};

}  // namespace braid::net
