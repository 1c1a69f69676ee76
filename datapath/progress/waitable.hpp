// The state behind completion queues and counters.
#pragma once

#include "datapath/message/completions.hpp"
#include "datapath/progress/wait_descriptor.hpp"

namespace braid::progress {

/// Its calls take the domain lock themselves.
class Waitable {
public:
    explicit Waitable(std::shared_ptr<Domain> domain) : domain_(std::move(domain)) {}
    Waitable(const Waitable&) = delete;
    Waitable& operator=(const Waitable&) = delete;
    virtual ~Waitable();

    Domain& domain() const { return *domain_; }

    int descriptor();
    Status prepare_wait();

private:
    /// Whether there is something to collect that prepare_wait() should report.
    virtual bool take_news() = 0;

    std::shared_ptr<Domain> domain_;
    std::unique_ptr<WaitDescriptor> wait_descriptor_;
};

class Queue final : public Waitable {
public:
    explicit Queue(std::shared_ptr<Domain> its_domain);
    ~Queue() override;

    message::CompletionRing ring;

    template <bool StopAtFailure>
    [[gnu::always_inline]] CompletionQueue::Batch poll(std::span<Completion> out) {
        CompletionQueue::Batch batch;
        const bool is_done = domain().try_call([&]() __attribute__((always_inline)) {
            batch = take<StopAtFailure>(out);
            return true;
        });
        return is_done ? batch : poll_with_entry<StopAtFailure>(out);
    }

    /// With `next`, takes the completion too.
    Status wait(Timeout timeout, Completion* next);
    void interrupt();

private:
    static constexpr unsigned reads_per_pass = 16;

    /// Completions that are ready are returned without a pass, so that a reply can carry the ack.
    template <bool StopAtFailure>
    [[gnu::always_inline]] CompletionQueue::Batch take(std::span<Completion> out) {
        if (ring.empty() || ++reads_ % reads_per_pass == 0 || out.empty()) {
            const bool busy = domain().poll();
            if (ring.empty() || out.empty()) domain().yield_if_due(busy);
        }
        return {ring.take(out, StopAtFailure), StopAtFailure && ring.failure_is_next()};
    }

    template <bool StopAtFailure>
    [[gnu::noinline]] CompletionQueue::Batch poll_with_entry(std::span<Completion> out) noexcept {
        const Domain::Entry entry(domain());
        return entry ? take<StopAtFailure>(out) : CompletionQueue::Batch{};
    }

    bool take_news() override { return !ring.empty(); }
    bool take_interrupt();

    unsigned reads_ = 0;
    std::optional<Wakeup> interrupter_;  ///< Made by the first wait that finds a descriptor free.
    std::mutex interrupt_mutex_;         ///< interrupt() cannot use the domain lock.
    std::atomic<bool> interrupted_{false};
};

class Counter final : public Waitable {
public:
    using Waitable::Waitable;

    braid::Counter::Value value;
    std::uint64_t failures_reported = 0;

    Status wait(std::uint64_t threshold, Timeout timeout);

private:
    bool take_news() override { return std::exchange(announced_, value) != value; }

    braid::Counter::Value announced_;
};

}  // namespace braid::progress
