// Which connections a poll looks at. The few busiest are watched: every poll reads their next slot, and their
// writers do nothing but fill it. All other writers ring the doorbell, so idle connections cost nothing.
#pragma once

#include "driver/shm/connection.hpp"
#include "driver/shm/event_set.hpp"

namespace braid::driver::shm {

/// A writer fills a slot and then reads Channel::attention with no fence in between, since a fence would
/// stall it until it had fetched the slot's cache line from the reader. So it may still read `watched` just
/// after the reader has changed that and found the slot empty. Its store is then on its way, which takes
/// microseconds at worst, and the reader keeps looking for this long. The same goes for Channel::handled and
/// Channel::wants_progress.
inline constexpr Duration store_delay = std::chrono::milliseconds(1);

class Poller {
public:
    static constexpr unsigned frames_per_poll = 32;

    explicit Poller(EventSet& events) : events_(events) {}

    /// The slot behind the latest send, until a frame arrives. Only ever prefetched: it may be unmapped.
    const Slot* reply_slot = nullptr;

    /// Reads the watched connections, and the positions that handlers wait for. True if anything happened.
    /// All work is in tail calls, so an empty poll saves no registers.
    bool poll() noexcept {
        for (ShmConnection* connection = polled_; connection != nullptr;
             connection = connection->next_polled) {
            if (connection->has_input()) return receive_from(*connection);
        }
        is_in_burst_ = false;
        return waiting_ != nullptr && check_progress(false);
    }

    /// Has the next poll call ShmConnection::service().
    void schedule(ShmConnection& connection);
    /// Likewise, by that time at the latest.
    void schedule_at(ShmConnection& connection, Time time);
    void schedule_delayed(Time now);
    Time next_delayed() const { return delayed_.empty() ? never : next_delayed_; }
    /// After a wake-up: schedules the connections whose writers could not ring the doorbell.
    void schedule_those_without_doorbell();

    bool has_due() const { return !due_.empty(); }
    ShmConnection* take_due() { return due_.pop_front(); }
    /// Before and after service(), to see whether the connection is busy enough to be watched.
    void begin_service(ShmConnection& connection) const;
    void end_service(ShmConnection& connection);

    /// It has opened its incoming channel.
    void add_reader(ShmConnection& connection);
    /// Polls look at its Channel::handled for as long as it is_waiting().
    void add_waiting(ShmConnection& connection);
    void remove(ShmConnection& connection);

    /// Stops looking at connections that have gone quiet.
    void review();

    /// Has every peer ring the doorbell.
    void arm();
    /// When a sleeper must look again because of store_delay.
    Time deadline() const { return deadline_; }
    void clear_deadline() { deadline_ = never; }

    std::size_t watched_count() const { return watched_count_; }

private:
    static constexpr std::size_t max_watched = 16;

    bool receive_from(ShmConnection& connection) noexcept;
    bool receive_all(ShmConnection* first) noexcept;
    bool check_progress(bool found) noexcept;
    void start_unwatching(ShmConnection& connection);
    void finish_unwatching(Time now);
    void prune_waiting();

    ShmConnection* polled_ = nullptr;
    ShmConnection* waiting_ = nullptr;
    bool is_in_burst_ = false;  ///< The latest poll found a frame.
    EventSet& events_;

    std::size_t watched_count_ = 0;
    List<ShmConnection, Due> due_;
    List<ShmConnection, Delayed> delayed_;
    List<ShmConnection, NoDoorbell> without_doorbell_;
    Time next_delayed_ = never;
    Time deadline_ = never;
    std::uint64_t sleeps_ = 0;
};

}  // namespace braid::driver::shm
