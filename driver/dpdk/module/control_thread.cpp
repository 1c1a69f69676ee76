#include "driver/dpdk/module/control_thread.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <rte_errno.h>
#include <rte_timer.h>
#include <sys/eventfd.h>

#include <cstring>

#include <braid/status.hpp>

#include "driver/dpdk/module/eal.hpp"
#include "driver/grow.hpp"
#include "driver/thread.hpp"

namespace braid::driver::dpdk {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds tick_interval = 100ms;
constexpr Duration reset_retry_interval = 1s;

}  // namespace

ControlThread::ControlThread(Ethdev& port, PortState& state, PortLock& lock, LogSink log)
    : port_(port), state_(state), lock_(lock), log_(log), stop_(eventfd(0, EFD_CLOEXEC)) {
    if (!stop_)
        port_.refuse(Status::device_error, "there is no descriptor for its thread", "raise ulimit -n");
    if (port_.isolation() != nullptr) state_.arp_frames.reserve(Ethdev::max_arp_frames);
    std::promise<void> promise;
    std::future<void> ready = promise.get_future();
    try {
        thread_ =
            start_quiet_thread([this, promise = std::move(promise)]() mutable { run(std::move(promise)); });
    } catch (const std::system_error&) {
        port_.refuse(Status::device_error, "its thread did not start", "raise ulimit -u");
    }
    try {
        ready.get();
    } catch (...) {
        thread_.join();
        throw;
    }
}

ControlThread::~ControlThread() {
    eventfd_write(stop_.get(), 1);
    thread_.join();
}

// Drivers call this from the EAL's interrupt thread or from a timer, and neither may stop the port.
int ControlThread::on_reset_event(std::uint16_t /*port*/, rte_eth_event_type /*event*/, void* self,
                                  void* /*result*/) {
    static_cast<ControlThread*>(self)->wants_reset_ = true;
    return 0;
}

void ControlThread::run(std::promise<void> ready) noexcept {
    block_signals();
    try {
        start();
        await_link();
    } catch (...) {
        finish();
        ready.set_exception(std::current_exception());
        return;
    }
    ready.set_value();
    serve();
    finish();
}

// A timer belongs to the lcore that started the port. Becoming an lcore ends the EAL's support for
// secondary processes, so only a thread with timers does.
void ControlThread::start() {
    runs_timers_ = port_.has_timers() && rte_thread_register() == 0;
    if (port_.has_timers() && !runs_timers_) {
        log_(LogLevel::warn,
             fmt::format("{}: cannot run its watchdog ({}); call rte_timer_manage on the main lcore",
                         port_.request().device, rte_strerror(rte_errno)));
    }
    if (rte_eth_dev_callback_register(port_.id(), RTE_ETH_EVENT_INTR_RESET, on_reset_event, this) != 0) {
        port_.refuse(Status::out_of_memory, "there is no room for its reset handler",
                     "reserve more huge pages");
    }
    state_.traits = port_.start();
    state_.is_started = true;
}

void ControlThread::await_link() {
    const std::chrono::seconds limit = port_.request().link_wait;
    const Time give_up_at = Clock::now() + limit;
    while (limit > 0s && !port_.link_is_up()) {
        if (Clock::now() >= give_up_at) {
            port_.refuse(Status::device_error,
                         fmt::format("its link is still down after {} s", limit.count()),
                         "check its cable and its other end, or wait longer with +link_wait=SECONDS");
        }
        std::this_thread::sleep_for(tick_interval);
    }
}

void ControlThread::serve() {
    const Isolation* const isolation = port_.isolation();
    std::array<pollfd, 2> sources = {
        {{.fd = stop_.get(), .events = POLLIN},
         {.fd = isolation != nullptr ? isolation->arp_socket() : -1, .events = POLLIN}}};
    const auto& [stop, arp] = sources;
    for (Time tick_at{}; stop.revents == 0; poll(sources.data(), sources.size(), tick_interval.count())) {
        if (arp.revents != 0) forward_arp();
        if (Clock::now() < tick_at) continue;
        tick_at = Clock::now() + tick_interval;
        try_to_grow([&] { tick(); });  // Only a message takes memory, and the next tick tries again.
    }
}

void ControlThread::tick() {
    if (wants_reset_ && Clock::now() >= retry_reset_at_) reset();
    if (!state_.is_started) return;

    std::unique_lock control(mutex_);
    if (runs_timers_) rte_timer_manage();
    const bool is_up = port_.link_is_up();
    control.unlock();
    if (is_up == state_.link_is_up) return;

    std::unique_lock guard(lock_);
    state_.link_is_up = is_up;
    guard.unlock();
    const char* news = is_up ? "up again" : "down; check its cable and its other end";
    log_(is_up ? LogLevel::info : LogLevel::warn,
         fmt::format("{}: its link is {}", port_.request().device, news));
}

// A reset can take seconds, so the lock is not held. The data path meanwhile loses what it sends, and the
// driver empties and fills its rings through the shared pool.
void ControlThread::reset() {
    const std::string& device = port_.request().device;
    const bool is_first_try = state_.is_started;
    if (is_first_try)
        log_(LogLevel::warn, fmt::format("{}: its driver asks for a reset; resetting it", device));

    std::unique_lock guard(lock_);
    state_.is_started = false;
    set_shared(port_.pool(), true);
    guard.unlock();

    wants_reset_ = false;
    Mac mac{};
    try {
        const std::lock_guard control(mutex_);
        port_.reset();
        mac = port_.start().mac;
    } catch (const std::exception& error) {
        wants_reset_ = true;
        retry_reset_at_ = Clock::now() + reset_retry_interval;
        log_(is_first_try ? LogLevel::warn : LogLevel::debug,
             fmt::format("{} (trying again each second)", error.what()));
        return;
    }

    guard.lock();
    set_shared(port_.pool(), false);
    state_.traits.mac = mac;
    state_.is_started = true;
    ++state_.resets;
    guard.unlock();
    log_(LogLevel::info, fmt::format("{}: it runs again after a reset", device));
}

void ControlThread::forward_arp() {
    std::array<std::byte, min_frame_size> buffer;
    const std::optional<Bytes> frame = port_.isolation()->read_arp(buffer);
    if (!frame) return;

    const std::lock_guard guard(lock_);
    if (state_.arp_frames.size() == Ethdev::max_arp_frames) return;
    rte_mbuf* const mbuf = rte_pktmbuf_alloc(port_.pool());
    if (mbuf == nullptr) return;
    std::memcpy(rte_pktmbuf_mtod(mbuf, void*), frame->data(), frame->size());
    mbuf->data_len = mbuf->pkt_len = frame->size();
    state_.arp_frames.push_back(mbuf);
}

// Nothing else uses the port by now. It is stopped here, so that no timer outlives its lcore.
void ControlThread::finish() noexcept {
    port_.stop();
    while (rte_eth_dev_callback_unregister(port_.id(), RTE_ETH_EVENT_INTR_RESET, on_reset_event, this) ==
           -EAGAIN) {
        std::this_thread::yield();
    }
    if (runs_timers_) rte_thread_unregister();
}

}  // namespace braid::driver::dpdk
