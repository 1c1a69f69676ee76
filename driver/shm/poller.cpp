#include "driver/shm/poller.hpp"

#include <algorithm>

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// A connection is watched once it has brought this many frames with no sleep in between.
constexpr std::uint32_t busy_streak = 8;
constexpr Duration idle_time = 20ms;

}  // namespace

[[gnu::noinline]] bool Poller::receive_from(ShmConnection* const* at) {
    // A frame after a send is likely to be answered. The peer polls the slot for that, and taking its line
    // back takes about as long as the program needs to reply.
    if (reply_slot_ != nullptr) prefetch_for_writing(std::exchange(reply_slot_, nullptr));
    do {
        (*at)->receive(burst_);
    } while (*++at != nullptr);
    burst_ = frames_per_poll;
    return waiting_.empty() || check_progress(true);
}

[[gnu::noinline]] bool Poller::check_progress(bool found) {
    for (ShmConnection& connection : waiting_) {
        if (connection.is_waiting() && connection.check_progress()) found = true;
    }
    return found;
}

void Poller::schedule(ShmConnection& connection) {
    if (linked<Due>(connection)) return;
    due_.push_back(connection);
    events_.request_poll();
}

void Poller::schedule_at(ShmConnection& connection, Time time) {
    if (linked<Delayed>(connection) && connection.retry_at <= time) return;
    if (delayed_.empty() || time < next_delayed_) {
        next_delayed_ = time;
        events_.request_poll();  // To set the timer.
    }
    connection.retry_at = time;
    if (!linked<Delayed>(connection)) delayed_.push_back(connection);
}

void Poller::schedule_delayed(Time now) {
    next_delayed_ = never;
    for (ShmConnection& connection : delayed_) {
        if (connection.retry_at > now) {
            next_delayed_ = std::min(next_delayed_, connection.retry_at);
            continue;
        }
        unlink<Delayed>(connection);
        schedule(connection);
    }
}

void Poller::schedule_those_without_doorbell() {
    for (ShmConnection& connection : without_doorbell_) {
        if (connection.is_finished() || connection.writer_has_doorbell()) unlink<NoDoorbell>(connection);
        schedule(connection);
    }
}

void Poller::add_reader(ShmConnection& connection) {
    if (!connection.writer_has_doorbell()) without_doorbell_.push_back(connection);
    schedule(connection);
}

void Poller::add_waiting(ShmConnection& connection) {
    if (!linked<Waiting>(connection)) waiting_.push_back(connection);
    if (!events_.is_armed()) return;
    // The sleeper has had its last poll, and the reader may have moved already.
    connection.ask_for_progress();
    schedule(connection);
}

void Poller::remove(ShmConnection& connection) {
    unlink<Due>(connection);
    unlink<Delayed>(connection);
    unlink<Waiting>(connection);
    unlink<NoDoorbell>(connection);
    if (connection.is_polled) unwatch(connection);
}

void Poller::begin_service(ShmConnection& connection) const {
    if (std::exchange(connection.sleep, sleeps_) != sleeps_) connection.mark = connection.read_position();
}

void Poller::end_service(ShmConnection& connection) {
    const bool is_watched = connection.is_polled && connection.cooled_at == never;
    if (is_watched || connection.read_position() - connection.mark < busy_streak) return;
    if (!connection.may_be_watched()) return;
    if (!connection.is_polled) {
        if (watched_count_ == max_watched) return;
        watched_[watched_count_++] = &connection;
        connection.is_polled = true;
    }
    connection.cooled_at = never;
    connection.set_attention(Attention::watched);
}

void Poller::cool(ShmConnection& connection, Time now) {
    connection.mark = connection.read_position();
    connection.sleep = sleeps_;
    if (connection.cooled_at != never) return;
    connection.cooled_at = now;
    connection.set_attention(Attention::doorbell);
}

void Poller::unwatch(ShmConnection& connection) {
    ShmConnection*& last = watched_[--watched_count_];
    *std::ranges::find(watched_, &connection) = last;
    last = nullptr;
    connection.is_polled = false;
}

void Poller::unwatch_cold(Time now) {
    for (std::size_t i = watched_count_; i-- > 0;) {
        ShmConnection& connection = *watched_[i];
        if (now < after(connection.cooled_at, store_delay)) continue;
        unwatch(connection);
        schedule(connection);  // For one last look.
    }
}

void Poller::forget_satisfied() {
    for (ShmConnection& connection : waiting_) {
        if (!connection.is_waiting()) unlink<Waiting>(connection);
    }
}

void Poller::review() {
    forget_satisfied();
    if (watched_count_ == 0) return;
    const Time now = read_clock();
    for (ShmConnection* connection : std::span(watched_).first(watched_count_)) {
        if (connection->cooled_at != never) continue;
        const Position position = connection->read_position();
        if (std::exchange(connection->mark, position) != position) connection->busy_at = now;
        if (now - connection->busy_at >= idle_time) cool(*connection, now);
    }
    unwatch_cold(now);
}

void Poller::arm() {
    ++sleeps_;
    forget_satisfied();
    if (watched_count_ == 0 && waiting_.empty()) return;

    const Time now = read_clock();
    for (ShmConnection* connection : std::span(watched_).first(watched_count_)) cool(*connection, now);
    unwatch_cold(now);
    bool must_look_again = watched_count_ != 0;
    for (ShmConnection& connection : waiting_) must_look_again |= connection.ask_for_progress();
    if (must_look_again) deadline_ = now + store_delay;
}

}  // namespace braid::driver::shm
