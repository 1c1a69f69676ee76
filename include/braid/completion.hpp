// How a program learns that operations have ended, and how it sleeps until they do.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <braid/address.hpp>
#include <braid/domain.hpp>
#include <braid/status.hpp>
#include <braid/types.hpp>

namespace braid {

enum class Operation : std::uint8_t {
    send,
    receive,
    write,
    read,
    atomic,         ///< One that fetches nothing.
    fetch_atomic,   ///< One that fetches or compares.
    remote_write,   ///< A peer's write with remote data is in this process's memory. It has no context.
    remote_atomic,  ///< Likewise for a peer's atomic operation.
    release,        ///< A multi-receive buffer is returned to the caller, with no message.
    // These have no context. See EndpointOptions::accept_peers and report_arrivals.
    peer_joined,
    peer_left,  ///< Its status is the cause.
    arrival,    ///< A message waits for a receive. It has the message's length, tag, data and claim().
};

/// A message that is taken out of matching. Pass it once to Endpoint::receive() or discard().
enum class Claim : std::uintptr_t {};

/// The end of one operation.
struct Completion {
    void* context = nullptr;
    std::byte* buffer = nullptr;  ///< Receives and remote writes: where the bytes start.
    std::uint64_t length = 0;     ///< Bytes moved.
    std::uint64_t cut_off = 0;    ///< With Status::truncated: bytes that did not fit.
    std::uint64_t tag = 0;
    std::uint64_t data = 0;  ///< The sender's remote data, if has_data.
    PeerId peer = any_peer;
    Status status = Status::ok;
    Operation operation = Operation::send;
    bool tagged = false;
    bool has_data = false;
    bool released = false;  ///< The last use of a multi-receive buffer: the caller may reuse it.
    /// With a failed send, RMA or atomic: the peer may have it, or may still get it. If false, it never will.
    bool may_have_arrived = false;

    /// With Operation::arrival.
    Claim claim() const noexcept { return Claim{cut_off}; }
};

/// A completion whose status is not ok, with the address of the peer involved, if there is one.
struct Failure {
    Completion completion;
    Address address;
};

/// What a program can sleep on in its own poll or epoll loop.
class BRAID_API Waitable {
public:
    /// Readable when there may be something to collect or progress is due. Never read or close it.
    /// Throws Error if the process is out of descriptors.
    int descriptor();

    /// Call before each sleep on descriptor(). Status::ok: every link is armed and the descriptor is
    /// unreadable until there is work. Status::again: do not sleep; collect what there is first. For a
    /// counter, that means it has changed since the previous call.
    Status prepare_wait() noexcept;

protected:
    explicit Waitable(std::shared_ptr<progress::Waitable> state) noexcept { state_ = std::move(state); }
    Waitable(Waitable&&) noexcept = default;
    Waitable& operator=(Waitable&&) noexcept = default;
    ~Waitable() = default;

private:
    friend class CompletionQueue;
    friend class Counter;
    friend class Endpoint;
    friend class MemoryRegion;
    friend class WaitSet;

    progress::Handle<std::shared_ptr<progress::Waitable>> state_;
};

/// Completions in the order in which operations ended. It grows as needed and cannot overrun.
class BRAID_API CompletionQueue : public Waitable {
public:
    explicit CompletionQueue(Domain& domain);

    /// Takes up to out.size() completions, failed ones too. It makes progress whenever the queue is empty,
    /// and now and then otherwise. Never blocks.
    std::size_t poll(std::span<Completion> out) noexcept;

    /// Waits for one completion. If none comes, the result holds only the status of wait().
    Completion next(TimeLimit timeout) noexcept;

    /// Blocks until the queue holds something: ok, timed_out or interrupted. Takes nothing.
    Status wait(TimeLimit timeout) noexcept;

    /// Ends the current wait(), or else the next one. Any thread may call it, in any threading mode.
    void interrupt() noexcept;

    struct Batch {
        std::size_t count = 0;
        bool failure_is_next = false;
    };
    /// Like poll(), for programs that handle failures separately: it stops before the first one.
    Batch poll_until_failure(std::span<Completion> out) noexcept;

    /// Takes the oldest failure, whatever successes precede it. Makes no progress.
    std::optional<Failure> take_failure() noexcept;

    /// Adds a completion of the caller's own, and wakes waiters.
    Status push(const Completion& completion) noexcept;

    /// push() in two steps, of which only the first can fail. Each reservation is for one completion.
    Status reserve() noexcept;
    void push_reserved(const Completion& completion) noexcept;
};

/// Counts operations that succeeded and operations that failed.
class BRAID_API Counter : public Waitable {
public:
    explicit Counter(Domain& domain);

    struct Value {
        std::uint64_t successes = 0;
        std::uint64_t failures = 0;

        bool operator==(const Value&) const = default;
    };

    /// Makes progress, then reads.
    Value read() noexcept;
    void add(Value amount) noexcept;
    void set_successes(std::uint64_t count) noexcept;
    void set_failures(std::uint64_t count) noexcept;

    /// Blocks until successes reach the threshold: ok, timed_out, or operation_failed as soon as the
    /// failure count differs from what read() or wait() last reported.
    Status wait(std::uint64_t threshold, TimeLimit timeout) noexcept;
};

/// Sleeps on several queues and counters at once, of one domain or of many.
/// Any thread may call it, as far as the threading mode of its members allows.
class BRAID_API WaitSet {
public:
    WaitSet();
    WaitSet(WaitSet&&) noexcept;
    WaitSet& operator=(WaitSet&&) noexcept;
    ~WaitSet();

    void add(Waitable& member);
    void remove(Waitable& member) noexcept;

    /// Blocks until a queue holds something or a counter has changed: ok or timed_out.
    Status wait(TimeLimit timeout) noexcept;

    /// As on Waitable, for all members together.
    int descriptor() const noexcept;
    Status prepare_wait() noexcept;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace braid
