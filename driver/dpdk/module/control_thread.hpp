#pragma once

#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "driver/descriptor.hpp"
#include "driver/dpdk/module/ethdev.hpp"
#include "driver/time.hpp"

namespace braid::driver::dpdk {

/// What the data path knows of its port. The Nic's lock guards it.
struct PortState {
    NicTraits traits{};
    bool is_started = false;  ///< Otherwise it takes no bursts.
    bool link_is_up = true;   ///< Of a PCI port.
    std::uint64_t resets = 0;
    std::vector<rte_mbuf*> arp_frames{};  ///< From the kernel's side of a bifurcated port.
};

/// The slow work of a PCI port, kept off the data path. The thread starts the port, runs its driver's
/// timers, watches its link, resets it when the driver asks, and stops it.
class ControlThread {
public:
    /// Returns once the port is started and its link is up. Call this and the destructor without the lock.
    /// Throws Error.
    ControlThread(Ethdev& port, PortState& state, PortLock& lock, LogSink log);
    ControlThread(const ControlThread&) = delete;
    ControlThread& operator=(const ControlThread&) = delete;
    ~ControlThread();

    /// Other threads hold this for their own calls on the Ethdev. It is held for the whole of a reset, so
    /// take it with the Nic's lock only while the port is started.
    std::mutex& mutex() { return mutex_; }

private:
    static int on_reset_event(std::uint16_t port, rte_eth_event_type event, void* self, void* result);

    void run(std::promise<void> ready) noexcept;
    void start();
    void await_link();
    void serve();
    void tick();
    void reset();
    void forward_arp();
    void finish() noexcept;

    Ethdev& port_;
    PortState& state_;
    PortLock& lock_;
    LogSink log_;
    std::mutex mutex_;
    Descriptor stop_;  ///< An eventfd.
    std::atomic<bool> wants_reset_ = false;
    Time retry_reset_at_{};
    bool runs_timers_ = false;
    std::thread thread_;
};

}  // namespace braid::driver::dpdk
