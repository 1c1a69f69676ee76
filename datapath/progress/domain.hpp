#pragma once

#include <memory>
#include <vector>

#include "datapath/inspect/statistics_segment.hpp"
#include "datapath/memory/device_buffers.hpp"
#include "datapath/memory/handles.hpp"
#include "datapath/message/completions.hpp"
#include "datapath/progress/domain_lock.hpp"
#include "datapath/progress/flush_timer.hpp"
#include "datapath/progress/inert.hpp"
#include "datapath/progress/platform.hpp"
#include "datapath/progress/transports.hpp"
#include "datapath/progress/wakeup.hpp"
#include "datapath/progress/yield_policy.hpp"

namespace braid::progress {

class ProgressThread;
class WaitDescriptor;

/// A thread, or a descriptor in the program's epoll, that sleeps until the domain needs attention.
struct Sleeper : Hook<Sleeper> {
    Wakeup wakeup;
    bool is_signalled = false;

    void wake() {
        unlink();
        if (!std::exchange(is_signalled, true)) wakeup.signal();
    }
    void clear() {
        if (std::exchange(is_signalled, false)) wakeup.clear();
    }
};

/// A reference to a lambda, which must outlive it.
class Condition {
public:
    template <class Check>
    Condition(const Check& check)
        : check_(&check),
          call_([](const void* object) -> bool { return (*static_cast<const Check*>(object))(); }) {}

    bool operator()() const { return call_(check_); }

private:
    const void* check_;
    bool (*call_)(const void*);
};

// Completions wake no one. Instead, each call of the program wakes all sleepers as it takes the lock, and
// they check their own conditions. Sleepers take the lock with Manner::quiet, which wakes no one, or they
// would keep each other awake. They wake the others only after doing some work, or when they stop watching
// the links.
class Domain {
public:
    Domain(Settings settings, std::unique_ptr<Platform> platform);
    Domain(const Domain&) = delete;
    Domain& operator=(const Domain&) = delete;
    ~Domain();

    /// Holds the domain lock for one call. It is false in a forked child, where nothing may be touched.
    class Entry {
    public:
        enum class Manner : std::uint8_t { ordinary, quiet };

        explicit Entry(Domain& domain, Manner manner = Manner::ordinary)
            : domain_(domain), entered_(domain.enter(manner)) {}
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        ~Entry() {
            if (entered_) domain_.lock_.leave();
        }

        explicit operator bool() const { return entered_; }
        /// For set-up calls. Throws Error unless the lock was taken.
        void require() const;

    private:
        Domain& domain_;
        bool entered_;
    };

    /// For the calls that are made for each message. It runs `attempt` inside the lock, if that is biased and
    /// nothing else is due. If it returns false, because of the lock or the attempt, the caller must go on
    /// with an Entry.
    template <class Attempt>
    [[gnu::always_inline]] bool try_call(Attempt attempt) {
        if (!lock_.try_enter_biased()) [[unlikely]]
            return false;
        transports_.clock().start_batch();
        if (!attempt()) [[unlikely]]
            return false;
        lock_.leave_biased();
        return true;
    }

    const Settings& settings() const { return settings_; }
    Platform& platform() { return *platform_; }
    DomainLock& lock() { return lock_; }
    /// Any thread may read it.
    std::uint32_t passes() const { return transports_.passes(); }
    /// Whether the program may be spinning on memory that peers write. Any thread may ask.
    bool wants_prompt_progress() const { return settings_.prompt_progress && regions_.has_writable(); }
    /// Whether a thread sleeps in a blocking call. Any thread may ask.
    bool has_sleeping_thread() const { return sleeping_threads_.load(std::memory_order_relaxed) > 0; }
    /// Call outside the domain lock, after closing links.
    void forget_closed_descriptors();
    /// Null if there is none. It is set before the progress thread adopts the domain.
    const inspect::StatisticsSegment* statistics_segment() const { return statistics_segment_.get(); }
    /// Any thread may call it.
    message::TableId next_table_id() { return message::TableId{++tables_}; }
    const FlushTimer& flush_timer() const { return flush_timer_; }

    // All the rest is for callers inside the domain lock.

    Transports& transports() { return transports_; }
    memory::Regions& regions() { return regions_; }
    const memory::Handles& handles() const { return handles_; }
    memory::DeviceBuffers& devices() { return devices_; }
    /// Throws.
    void set_gpu_path(GpuPath path);
    /// Null if nothing polls while the program computes.
    FlushAlarm* flush_alarm() { return settings_.progress == Progress::automatic ? &flush_timer_ : nullptr; }
    const std::vector<Endpoint*>& endpoints() const { return endpoints_; }
    /// Throws.
    void add(Endpoint& endpoint);
    void remove(Endpoint& endpoint);
    /// From now on, peers reach that region only through this process. It may leave the domain lock
    /// meanwhile.
    void end_one_sided_access(std::uint64_t key);
    List<WaitDescriptor, WaitDescriptor>& wait_descriptors() { return wait_descriptors_; }
    List<message::CompletionRing, message::CompletionRing>& rings() { return rings_; }
    const std::vector<int>& descriptors() const { return descriptors_; }

    /// As Transports::poll().
    [[gnu::always_inline]] bool poll(bool thorough = false) {
        if (!transports_.poll(thorough)) return false;
        yield_policy_.on_work();
        return true;
    }

    /// For a polling call that has nothing to return, after a pass that was busy or not. If another thread
    /// or process should have a turn, it leaves the domain lock meanwhile.
    void yield_if_due(bool was_busy) {
        if (lock_.is_wanted() || (!was_busy && yield_policy_.should_yield(*platform_))) [[unlikely]]
            yield();
    }

    Time deadline() { return transports_.deadline(); }

    /// Makes progress until the condition holds (true) or the time is up. It leaves the domain lock
    /// meanwhile. `interrupter` is one more descriptor that ends a sleep.
    bool wait(Timeout timeout, Condition condition, const Wakeup* interrupter = nullptr);

    /// Arms every link and polls once more. Returns how long a sleep may last: not at all if it found work.
    Time arm();
    void add_sleeper(Sleeper& sleeper);
    void wake_sleepers();

    /// For the progress thread, when the program may be back at any moment. It arms nothing. False if work is
    /// left.
    bool poll_in_pause();
    /// One visit of the progress thread. Adds what it should sleep on, and returns until when.
    Time poll_on_thread(std::vector<pollfd>& descriptors);

private:
    struct SleepingThread : Sleeper {
        std::vector<pollfd> descriptors;
    };

    bool enter(Entry::Manner manner) {
        if (lock_.enter() != 0 && !finish_entering(manner)) [[unlikely]]
            return false;
        transports_.clock().start_batch();
        return true;
    }
    bool finish_entering(Entry::Manner manner);
    void add_new_descriptors();
    void drop_old_descriptors();
    void sleep(Time deadline, const Wakeup* interrupter);
    bool list_descriptors(std::vector<pollfd>& descriptors) const;

    void yield();
    void answer_inspector();
    /// With no progress thread to listen for `braid stat`, the program does so when it is idle.
    bool serves_request_pipe() const { return progress_thread_ == nullptr && statistics_segment_ != nullptr; }
    void check_request_pipe();

    DomainLock lock_;
    Settings settings_;
    std::unique_ptr<Platform> platform_;
    FlushTimer flush_timer_;
    Transports transports_;
    std::vector<int> descriptors_;  ///< Of the transports.
    YieldPolicy yield_policy_;
    std::vector<Endpoint*> endpoints_;
    memory::Regions regions_;
    memory::Handles handles_;
    memory::Staging staging_;
    memory::DeviceBuffers devices_{regions_.on_devices(), staging_};

    std::atomic<std::uint32_t> tables_{0};
    List<message::CompletionRing, message::CompletionRing> rings_;  ///< Of its completion queues.
    List<Sleeper, Sleeper> sleepers_;
    List<WaitDescriptor, WaitDescriptor> wait_descriptors_;
    std::vector<std::unique_ptr<SleepingThread>> spare_sleepers_;
    std::atomic<int> sleeping_threads_{0};
    std::shared_ptr<ProgressThread> progress_thread_;
    std::unique_ptr<inspect::StatisticsSegment> statistics_segment_;
    Time request_pipe_checked_at_{};
};

}  // namespace braid::progress
