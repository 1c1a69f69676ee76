#include "datapath/progress/keeper.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>

#include "datapath/progress/domain.hpp"

namespace braid::progress {
namespace {

/// A program that has not polled between two looks is taken to have stopped: 8 ms at worst.
constexpr Duration look_interval = std::chrono::milliseconds(4);

struct Current {
    std::mutex mutex;
    std::weak_ptr<Keeper> keeper;
};

// Never destroyed, and replaced in a forked child, which has no keeper and may have a locked mutex.
Current*& current() {
    static Current* instance = [] {
        pthread_atfork(nullptr, nullptr, [] { new (current()) Current; });
        return new Current;
    }();
    return instance;
}

}  // namespace

std::shared_ptr<Keeper> Keeper::acquire() {
    const std::lock_guard lock(current()->mutex);
    std::shared_ptr<Keeper> keeper = current()->keeper.lock();
    if (keeper == nullptr) current()->keeper = keeper = std::make_shared<Keeper>();
    return keeper;
}

Keeper::Keeper() : descriptors_(1) {
    // The thread inherits the mask, so the program's signals never land on it.
    sigset_t all;
    sigset_t original;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &original);
    std::string problem = "out of descriptors";
    try {
        if (bell_) thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& error) {
        problem = error.what();
    }
    pthread_sigmask(SIG_SETMASK, &original, nullptr);
    if (thread_.joinable()) return;
    throw Error(Status::out_of_memory, "cannot start the keeper thread (" + problem +
                                           "); raise the limit, or set BRAID_PROGRESS=manual");
}

Keeper::~Keeper() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    wake();
    thread_.join();
}

void Keeper::adopt(Domain& domain) {
    const std::lock_guard lock(mutex_);
    wards_.push_back({&domain});
    wake();
}

void Keeper::release(Domain& domain) {
    const std::lock_guard lock(mutex_);
    std::erase_if(wards_, [&](const Ward& ward) { return ward.domain == &domain; });
    wake();
}

void Keeper::synchronize() {
    std::unique_lock lock(mutex_);
    const std::uint64_t round = rounds_;
    wake();
    round_started_.wait(lock, [&] { return rounds_ != round; });
}

void Keeper::run() {
    pthread_setname_np(pthread_self(), "braid-keeper");
    std::unique_lock lock(mutex_);
    bool has_rung = false;
    while (!stopping_) {
        ++rounds_;
        round_started_.notify_all();
        descriptors_.assign(1, {.fd = bell_.descriptor(), .events = POLLIN});
        mind_doorbells(has_rung);
        const std::size_t doorbells = descriptors_.size() - 1;
        const Time now = std::chrono::steady_clock::now();
        Time deadline = never;
        for (Ward& ward : wards_) deadline = std::min(deadline, visit(ward, now));

        lock.unlock();
        sleep_on(descriptors_, deadline);
        if (descriptors_[0].revents != 0) bell_.silence();
        has_rung = std::ranges::any_of(std::span(descriptors_).subspan(1, doorbells), &pollfd::revents);
        lock.lock();
    }
}

/// Passes on what `braid stat` has asked, and listens for more.
void Keeper::mind_doorbells(bool has_rung) {
    for (const Ward& ward : wards_) {
        const inspect::Board* board = ward.domain->board();
        if (board == nullptr) continue;
        if (has_rung && board->take_questions()) ward.domain->gate().ask();
        try_to_grow([&] { descriptors_.push_back({.fd = board->doorbell(), .events = POLLIN}); });
    }
}

/// Returns when the domain should be visited again, if none of its descriptors says so sooner.
Time Keeper::visit(Ward& ward, Time now) {
    Gate& gate = ward.domain->gate();
    if (!gate.is_left_to_keeper()) {
        const bool has_come_back = std::exchange(ward.taken_over, false);
        if (!has_come_back && now < ward.next_look) return ward.next_look;
        const std::uint32_t passes = ward.domain->passes();
        const bool has_polled = std::exchange(ward.passes, passes) != passes;
        ward.next_look = now + look_interval;
        if (has_come_back || has_polled) return ward.next_look;
    }
    if (!gate.try_take_over()) return now + look_interval;
    const Time deadline = ward.domain->tend(descriptors_);
    gate.hand_back();
    ward.taken_over = true;
    return deadline;
}

}  // namespace braid::progress
