// How a domain sleeps: in a blocking call, and on the progress thread.

#include "datapath/progress/domain.hpp"

namespace braid::progress {
namespace {

/// How often to poll when there is no memory or descriptor to sleep properly.
constexpr Duration unprepared_sleep = std::chrono::milliseconds(1);
/// The progress thread lets the program back in after so many passes.
constexpr int passes_per_visit = 8;

}  // namespace

bool Domain::wait(Timeout timeout, Condition condition, const Wakeup* interrupter) {
    if (condition()) return true;
    Time now = platform_->now();
    const Time deadline = after(now, std::max(timeout, Timeout::zero()));
    Time spin_until = now + platform_->spin_time();

    bool done = false;
    for (;;) {
        transports_.clock().start_batch();
        const bool busy = poll(timeout <= Timeout::zero());
        done = condition();
        if (done) break;
        now = platform_->now();
        if (now >= deadline) break;
        if (busy) {
            spin_until = now + platform_->spin_time();
            wake_sleepers();
        }
        if (now < spin_until && (busy || !yield_policy_.is_hogged(now))) {
            yield_if_due(busy);
            // Lets the progress thread in, or a thread that is about to ask for the lock.
            lock_.leave();
            enter(Entry::Manner::quiet);
            continue;
        }
        const Time wake_by = arm();
        done = condition();
        if (done) break;
        // The condition may have made work, as a close does.
        sleep(std::min({deadline, wake_by, this->deadline()}), interrupter);
    }
    wake_sleepers();
    return done;
}

Time Domain::arm() {
    transports_.arm();
    transports_.clock().start_batch();
    if (!poll(true)) return deadline();
    wake_sleepers();
    return transports_.clock().now();
}

void Domain::sleep(Time deadline, const Wakeup* interrupter) {
    std::unique_ptr<SleepingThread> self;
    if (!spare_sleepers_.empty()) {
        self = std::move(spare_sleepers_.back());
        spare_sleepers_.pop_back();
    }
    const bool listens = serves_request_pipe();
    const auto prepare = [&] {
        if (self == nullptr) self = std::make_unique<SleepingThread>();
        self->descriptors = {{self->wakeup.descriptor(), POLLIN, 0}};
        if (listens) self->descriptors.push_back({statistics_segment_->request_pipe(), POLLIN, 0});
        if (interrupter != nullptr) self->descriptors.push_back({interrupter->descriptor(), POLLIN, 0});
    };
    const bool can_be_interrupted = interrupter == nullptr || *interrupter;
    const bool is_prepared =
        can_be_interrupted && try_to_grow(prepare) && self->wakeup && list_descriptors(self->descriptors);
    if (is_prepared) {
        add_sleeper(*self);
    } else {
        deadline = std::min(deadline, transports_.clock().now() + unprepared_sleep);
    }

    ++sleeping_threads_;
    lock_.leave();
    platform_->sleep(is_prepared ? std::span(self->descriptors) : std::span<pollfd>(), deadline);
    enter(Entry::Manner::quiet);
    --sleeping_threads_;

    if (!is_prepared) return;
    if (listens && self->descriptors[1].revents != 0 && statistics_segment_->take_requests())
        answer_inspector();
    self->unlink();
    self->clear();
    try_to_grow([&] { spare_sleepers_.push_back(std::move(self)); });
}

bool Domain::list_descriptors(std::vector<pollfd>& descriptors) const {
    return try_to_grow([&] {
        for (const int descriptor : descriptors_) descriptors.push_back({descriptor, POLLIN, 0});
    });
}

void Domain::add_sleeper(Sleeper& sleeper) {
    if (!sleeper.linked()) sleepers_.push_back(sleeper);
    lock_.set_watched();
}

void Domain::wake_sleepers() {
    for (Sleeper& sleeper : sleepers_) sleeper.wake();
}

bool Domain::poll_in_pause() {
    transports_.clock().start_batch();
    int passes = 0;
    for (; passes < passes_per_visit && poll(true); ++passes) transports_.clock().start_batch();
    if (passes > 0) wake_sleepers();
    return passes < passes_per_visit;
}

Time Domain::poll_on_thread(std::vector<pollfd>& descriptors) {
    if (lock_.is_asked()) answer_inspector();
    if (has_sleeping_thread()) return never;
    if (!poll_in_pause()) return transports_.clock().now();

    const Time wake_by = arm();
    return list_descriptors(descriptors) ? wake_by
                                         : std::min(wake_by, transports_.clock().now() + unprepared_sleep);
}

}  // namespace braid::progress
