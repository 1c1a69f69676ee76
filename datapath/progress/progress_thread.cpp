#include "datapath/progress/progress_thread.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>

#include "datapath/progress/domain.hpp"
#include "driver/thread.hpp"

namespace braid::progress {
namespace {

/// A program that has not polled between two checks is taken to have stopped: 8 ms at worst.
constexpr Duration check_interval = std::chrono::milliseconds(4);
/// For Settings::prompt_progress. Two checks must fit its 100 µs, and in a virtual machine each comes 30 µs
/// late.
constexpr Duration prompt_check_interval = std::chrono::microseconds(10);

/// How soon to try again for a burst that must leave, if the program is in the middle of a call. If the
/// program shares this thread's CPU, a shorter time would leave it none in which to end that call.
constexpr Duration flush_retry = std::chrono::microseconds(25);

struct Current {
    std::mutex mutex;
    std::weak_ptr<ProgressThread> thread;
};

// Never destroyed, and replaced in a forked child, which has no progress thread and may have a locked mutex.
Current*& current() {
    static Current* instance = [] {
        pthread_atfork(nullptr, nullptr, [] { new (current()) Current; });
        return new Current;
    }();
    return instance;
}

}  // namespace

std::shared_ptr<ProgressThread> ProgressThread::acquire() {
    const std::lock_guard lock(current()->mutex);
    std::shared_ptr<ProgressThread> thread = current()->thread.lock();
    if (thread == nullptr) current()->thread = thread = std::make_shared<ProgressThread>();
    return thread;
}

ProgressThread::ProgressThread() : descriptors_(1) {
    // The thread inherits the mask, so the program's signals are never delivered to it.
    std::string problem = "out of descriptors";
    try {
        if (wakeup_) thread_ = start_quiet_thread([this] { run(); });
    } catch (const std::system_error& error) {
        problem = error.what();
    }
    if (thread_.joinable()) return;
    throw Error(Status::out_of_memory, "cannot start the progress thread (" + problem +
                                           "); raise the limit, or set BRAID_PROGRESS=manual");
}

ProgressThread::~ProgressThread() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    wake();
    thread_.join();
}

void ProgressThread::adopt(Domain& domain) {
    const std::lock_guard lock(mutex_);
    clients_.push_back({&domain});
    wake();
}

void ProgressThread::release(Domain& domain) {
    const std::lock_guard lock(mutex_);
    std::erase_if(clients_, [&](const Client& client) { return client.domain == &domain; });
    wake();
}

void ProgressThread::synchronize() {
    std::unique_lock lock(mutex_);
    const std::uint64_t round = rounds_;
    wake();
    round_started_.wait(lock, [&] { return rounds_ != round; });
}

void ProgressThread::run() {
    pthread_setname_np(pthread_self(), "braid-progress");
    prctl(PR_SET_TIMERSLACK, 1000);  // The default would add 50 µs to each retry.
    std::unique_lock lock(mutex_);
    bool has_news = false;
    while (!stopping_) {
        ++rounds_;
        round_started_.notify_all();
        descriptors_.assign(1, {.fd = wakeup_.descriptor(), .events = POLLIN});
        listen_to_domains(has_news);
        const std::size_t listeners = descriptors_.size() - 1;
        const Time now = std::chrono::steady_clock::now();
        Time deadline = never;
        for (Client& client : clients_) deadline = std::min(deadline, visit(client, now));

        lock.unlock();
        sleep_on(descriptors_, deadline);
        if (descriptors_[0].revents != 0) wakeup_.clear();
        has_news = std::ranges::any_of(std::span(descriptors_).subspan(1, listeners), &pollfd::revents);
        lock.lock();
    }
}

/// Notes expired flush timers and the questions of `braid stat`, and listens for more.
void ProgressThread::listen_to_domains(bool has_news) {
    for (Client& client : clients_) {
        const FlushTimer& timer = client.domain->flush_timer();
        client.must_flush = timer.is_set() && (client.must_flush || (has_news && timer.take_expiry()));
        try_to_grow([&] { descriptors_.push_back({.fd = timer.descriptor(), .events = POLLIN}); });

        const inspect::StatisticsSegment* segment = client.domain->statistics_segment();
        if (segment == nullptr) continue;
        if (has_news && segment->take_requests()) client.domain->lock().ask();
        try_to_grow([&] { descriptors_.push_back({.fd = segment->request_pipe(), .events = POLLIN}); });
    }
}

/// Returns when the domain should be visited again, if none of its descriptors says so sooner.
Time ProgressThread::visit(Client& client, Time now) {
    DomainLock& domain_lock = client.domain->lock();
    if (!domain_lock.is_taken_over() && !client.must_flush && !has_stopped_polling(client, now))
        return client.next_check;
    if (!domain_lock.try_take_over()) {
        if (client.must_flush) return now + flush_retry;
        return client.next_check > now ? client.next_check : now + check_interval;
    }
    const Time deadline = client.domain->poll_on_thread(descriptors_);
    domain_lock.hand_back();
    client.taken_over = true;
    client.must_flush = false;
    return deadline;
}

/// Checks the domain's count of passes, if that is due. If the program has paused too briefly to count as
/// stopped, this may poll for it.
bool ProgressThread::has_stopped_polling(Client& client, Time now) {
    Domain& domain = *client.domain;
    const bool has_come_back = std::exchange(client.taken_over, false);
    if (!has_come_back && now < client.next_check) return false;
    const bool is_prompt = domain.wants_prompt_progress() && free_cores_.has_one(now);
    client.next_check = now + (is_prompt ? prompt_check_interval : check_interval);

    const std::uint32_t passes = domain.passes();
    if (std::exchange(client.passes, passes) != passes || has_come_back) {
        client.active_at = now;
        if (now - client.polled_in_pause_at >= check_interval) domain.lock().restore_bias();
        return false;
    }
    if (now - client.active_at >= check_interval) return true;
    if (!domain.has_sleeping_thread() && domain.lock().try_take_over()) {
        domain.poll_in_pause();
        client.passes = domain.passes();
        client.polled_in_pause_at = now;
        domain.lock().hand_back_awake();
    }
    return false;
}

}  // namespace braid::progress
