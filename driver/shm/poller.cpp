#include "driver/shm/poller.hpp"

#include <algorithm>

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// A connection is watched once it has brought this many frames with no sleep in between.
constexpr std::uint32_t busy_streak = 8;
constexpr Duration idle_time = 20ms;

// Takes the connections for which the predicate holds out of a singly linked list.
template <class Predicate>
void remove_if(ShmConnection*& first, ShmConnection* PollState::* next, Predicate predicate) {
    for (ShmConnection** link = &first; *link != nullptr;) {
        ShmConnection& connection = **link;
        if (predicate(connection)) {
            *link = connection.*next;
        } else {
            link = &(connection.*next);
        }
    }
}

}  // namespace

// The first frame that a poll finds. Anything more is left to receive_all().
[[gnu::noinline]] bool Poller::receive_from(ShmConnection& connection) noexcept {
    // A frame after a send is likely to be answered. The peer polls the slot for that, and taking its line
    // back takes about as long as the program needs to reply.
    if (reply_slot != nullptr) prefetch_for_writing(std::exchange(reply_slot, nullptr));

    if (!connection.try_receive_inline()) [[unlikely]] {
        connection.receive(is_in_burst_ ? frames_per_poll : 1);
        is_in_burst_ = true;
        return receive_all(connection.next_polled);
    }
    // After a pause, only the first frame is delivered, since reading the next slot is a cache miss.
    if (!is_in_burst_) {
        is_in_burst_ = true;
    } else if (connection.has_input()) {
        return receive_all(&connection);
    }
    connection.publish_position();
    if (connection.next_polled != nullptr) return receive_all(connection.next_polled);
    return waiting_ == nullptr || check_progress(true);
}

[[gnu::noinline]] bool Poller::receive_all(ShmConnection* first) noexcept {
    for (ShmConnection* connection = first; connection != nullptr; connection = connection->next_polled) {
        if (connection->has_input()) connection->receive(frames_per_poll);
    }
    return waiting_ == nullptr || check_progress(true);
}

[[gnu::noinline]] bool Poller::check_progress(bool found) noexcept {
    ShmConnection* connection = waiting_;
    do {
        if (connection->check_progress()) found = true;
        connection = connection->next_waiting;
    } while (connection != nullptr);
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
    if (!std::exchange(connection.is_listed_as_waiting, true)) {
        connection.next_waiting = std::exchange(waiting_, &connection);
    }
    if (!events_.is_armed()) return;
    // The sleeper has had its last poll, and the reader may have moved already.
    if (connection.ask_for_progress()) deadline_ = read_clock() + store_delay;
    schedule(connection);
}

void Poller::remove(ShmConnection& connection) {
    unlink<Due>(connection);
    unlink<Delayed>(connection);
    unlink<NoDoorbell>(connection);
    const auto is_it = [&](const ShmConnection& other) { return &other == &connection; };
    if (connection.is_listed_as_waiting) remove_if(waiting_, &PollState::next_waiting, is_it);
    if (!connection.is_polled) return;
    remove_if(polled_, &PollState::next_polled, is_it);
    --watched_count_;
}

void Poller::begin_service(ShmConnection& connection) const {
    if (std::exchange(connection.sleep, sleeps_) != sleeps_) connection.mark = connection.read_position();
}

void Poller::end_service(ShmConnection& connection) {
    const bool is_watched = connection.is_polled && connection.unwatched_at == never;
    if (is_watched || connection.read_position() - connection.mark < busy_streak) return;
    if (!connection.may_be_watched()) return;
    if (!connection.is_polled) {
        if (watched_count_ == max_watched) return;
        ++watched_count_;
        connection.next_polled = std::exchange(polled_, &connection);
        connection.is_polled = true;
    }
    connection.unwatched_at = never;
    connection.set_attention(Attention::watched);
}

void Poller::start_unwatching(ShmConnection& connection) {
    connection.mark = connection.read_position();
    connection.sleep = sleeps_;
    if (connection.unwatched_at != never) return;
    connection.set_attention(Attention::doorbell);
    connection.unwatched_at = read_clock();  // After the mark, since store_delay counts from there.
}

void Poller::finish_unwatching(Time now) {
    remove_if(polled_, &PollState::next_polled, [&](ShmConnection& connection) {
        if (now < after(connection.unwatched_at, store_delay)) return false;
        connection.is_polled = false;
        --watched_count_;
        schedule(connection);  // For one last look.
        return true;
    });
}

void Poller::prune_waiting() {
    remove_if(waiting_, &PollState::next_waiting, [](ShmConnection& connection) {
        connection.is_listed_as_waiting = connection.is_waiting();
        return !connection.is_listed_as_waiting;
    });
}

void Poller::review() {
    prune_waiting();
    if (watched_count_ == 0) return;
    const Time now = read_clock();
    for (ShmConnection* connection = polled_; connection != nullptr; connection = connection->next_polled) {
        if (connection->unwatched_at != never) continue;
        const Position position = connection->read_position();
        if (std::exchange(connection->mark, position) != position) connection->busy_at = now;
        if (now - connection->busy_at >= idle_time) start_unwatching(*connection);
    }
    finish_unwatching(now);
}

void Poller::arm() {
    ++sleeps_;
    prune_waiting();
    if (watched_count_ == 0 && waiting_ == nullptr) return;

    for (ShmConnection* connection = polled_; connection != nullptr; connection = connection->next_polled) {
        start_unwatching(*connection);
    }
    if (watched_count_ != 0) finish_unwatching(read_clock());
    bool must_look_again = watched_count_ != 0;
    for (ShmConnection* connection = waiting_; connection != nullptr; connection = connection->next_waiting) {
        must_look_again |= connection->ask_for_progress();
    }
    if (must_look_again) deadline_ = read_clock() + store_delay;
}

}  // namespace braid::driver::shm
