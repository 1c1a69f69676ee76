#pragma once

#include <memory>
#include <vector>

#include "datapath/inspect/board.hpp"
#include "datapath/message/region.hpp"
#include "datapath/progress/bell.hpp"
#include "datapath/progress/courtesy.hpp"
#include "datapath/progress/gate.hpp"
#include "datapath/progress/platform.hpp"

namespace braid::progress {

class Keeper;
class Watch;

/// A thread, or a descriptor in the program's epoll, that sleeps until the domain needs attention.
struct Sleeper : Hook<Sleeper> {
    Bell bell;
    bool rung = false;

    void wake() {
        unlink();
        if (!std::exchange(rung, true)) bell.ring();
    }
    void silence() {
        if (std::exchange(rung, false)) bell.silence();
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

// Nobody signals a completion. Instead, each call of the program wakes all sleepers as it enters, and they
// look for themselves. Sleepers pass the gate quietly, or they would keep each other awake, and wake the
// rest only when they have done some work or stop watching the links.
class Domain {
public:
    Domain(Settings settings, std::unique_ptr<Platform> platform);
    Domain(const Domain&) = delete;
    Domain& operator=(const Domain&) = delete;
    ~Domain();

    /// Holds the gate for one call. It is false in a forked child, where nothing may be touched.
    class Entry {
    public:
        enum class Manner : std::uint8_t { ordinary, quiet };

        explicit Entry(Domain& domain, Manner manner = Manner::ordinary)
            : domain_(domain), entered_(domain.enter(manner)) {}
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        ~Entry() {
            if (entered_) domain_.gate_.leave();
        }

        explicit operator bool() const { return entered_; }
        /// For set-up calls.
        void require() const;

    private:
        Domain& domain_;
        bool entered_;
    };

    const Settings& settings() const { return settings_; }
    Platform& platform() { return *platform_; }
    Gate& gate() { return gate_; }
    /// Call outside the gate, when poll_politely() has asked for it.
    void yield();
    /// Any thread may read it.
    std::uint32_t passes() const { return passes_.load(std::memory_order_relaxed); }
    /// Call outside the gate, after closing links.
    void forget_closed_descriptors();
    /// Null if there is none. It is settled before the keeper adopts the domain.
    const inspect::Board* board() const { return board_.get(); }

    // All the rest is for callers inside the gate.

    BatchClock& clock() { return clock_; }
    message::Regions& regions() { return regions_; }
    const std::vector<Endpoint*>& endpoints() const { return endpoints_; }
    /// Throws.
    void add(Endpoint& endpoint);
    void remove(Endpoint& endpoint);
    List<Watch, Watch>& watches() { return watches_; }

    /// One pass over all endpoints. True if anything happened.
    bool poll(bool thorough = false);
    /// A pass for a program that is polling. True if it should then yield, once it has left the gate.
    bool poll_politely() {
        if (!poll()) return gate_.is_wanted() || courtesy_.should_yield(*platform_);
        courtesy_.on_work();
        return gate_.is_wanted();
    }
    Time deadline();

    /// Makes progress until the condition holds (true) or the time is up. It leaves the gate meanwhile.
    /// `interrupter` is one more bell that ends a sleep.
    bool wait(Timeout timeout, Condition condition, const Bell* interrupter = nullptr);

    /// Arms every link and polls once more. Returns how long a sleep may last: not at all if it found work.
    Time arm();
    void add_sleeper(Sleeper& sleeper);
    void wake_sleepers();

    /// The keeper's turn. Adds what it should sleep on, and returns until when.
    Time tend(std::vector<pollfd>& descriptors);

private:
    struct SleepingThread : Sleeper {
        std::vector<pollfd> descriptors;
    };

    bool enter(Entry::Manner manner) {
        if (gate_.enter() != 0 && !finish_entering(manner)) [[unlikely]]
            return false;
        clock_.start_batch();
        return true;
    }
    bool finish_entering(Entry::Manner manner);
    void sleep(Time deadline, const Bell* interrupter);
    bool list_descriptors(std::vector<pollfd>& descriptors) const;

    void answer_inspector();
    /// With no keeper to mind the board's doorbell, the program does so when it has nothing else to do.
    bool minds_doorbell() const { return keeper_ == nullptr && board_ != nullptr; }
    void glance_at_doorbell();

    Gate gate_;
    std::atomic<std::uint32_t> passes_{0};
    Settings settings_;
    std::unique_ptr<Platform> platform_;
    BatchClock clock_;
    Courtesy courtesy_;
    std::vector<Endpoint*> endpoints_;
    message::Regions regions_;

    List<Sleeper, Sleeper> sleepers_;
    List<Watch, Watch> watches_;
    std::vector<std::unique_ptr<SleepingThread>> spare_sleepers_;
    int sleeping_threads_ = 0;
    std::shared_ptr<Keeper> keeper_;
    std::unique_ptr<inspect::Board> board_;
    Time glanced_at_{};
};

}  // namespace braid::progress
