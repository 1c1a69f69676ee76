// Types and limits shared by the whole API.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#define BRAID_API __attribute__((visibility("default")))

namespace braid {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// How long a call may block. Zero checks once.
using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever = Timeout::max();

/// The nearest Timeout, so that seconds::max() is `forever`.
template <class Rep, class Period>
constexpr Timeout to_timeout(std::chrono::duration<Rep, Period> duration) noexcept {
    const std::chrono::duration<double> seconds = duration;
    if (seconds >= forever) return forever;
    return seconds.count() > 0 ? std::chrono::duration_cast<Timeout>(duration) : Timeout::zero();
}

/// A Timeout as calls and options take it: any duration converts to it, by to_timeout().
struct TimeLimit : Timeout {
    constexpr TimeLimit() noexcept : Timeout(0) {}
    constexpr TimeLimit(Timeout timeout) noexcept : Timeout(timeout) {}
    template <class Rep, class Period>
    constexpr TimeLimit(std::chrono::duration<Rep, Period> limit) noexcept : Timeout(to_timeout(limit)) {}
    /// For what is no duration but converts to one, such as a std::atomic<Timeout>.
    template <std::convertible_to<Timeout> Other>
        requires(!requires(Other other) { to_timeout(other); })
    constexpr TimeLimit(Other&& other) : Timeout(std::forward<Other>(other)) {}
};

/// When an operation gives up: at a time, or after a duration from now. By default, never.
class Deadline {
public:
    using Time = std::chrono::steady_clock::time_point;

    constexpr Deadline() noexcept = default;
    constexpr Deadline(Time time) noexcept : time_(time) {}
    template <class Rep, class Period>
    Deadline(std::chrono::duration<Rep, Period> duration) noexcept {
        const Time now = Time::clock::now();
        const Timeout left = to_timeout(duration);
        if (left < Time::max() - now) time_ = now + left;
    }

    constexpr Time time() const noexcept { return time_; }
    constexpr bool is_set() const noexcept { return time_ != Time::max(); }

private:
    Time time_ = Time::max();
};

/// A peer's index in an AddressTable, or the id under which an endpoint has accepted it.
enum class PeerId : std::uint32_t {};
/// As a receive's source: anyone. In a completion: a peer that is not in the table.
inline constexpr PeerId any_peer{UINT32_MAX};

/// Contexts behind one address. See Endpoint::add_context().
inline constexpr std::size_t max_contexts = 256;

/// As a destination: that context of the peer. Only the first 8,388,607 peers of a table have any but 0.
constexpr PeerId context_of(PeerId peer, std::size_t index) noexcept {
    const auto entry = static_cast<std::uint32_t>(peer);
    if (index == 0) return peer;
    if (index >= max_contexts || entry >= (1U << 23) - 1) return any_peer;
    return PeerId{1U << 31 | static_cast<std::uint32_t>(index) << 23 | entry};
}

/// One page or range of a batch. See Endpoint::write_batch().
struct Range {
    std::uint64_t local = 0;   ///< From the start of the batch's buffer.
    std::uint64_t remote = 0;  ///< From its RemoteMemory::offset.
    std::uint64_t length = 0;
};

/// Buffers in one scatter/gather list.
inline constexpr std::size_t max_parts = 8;
/// Bytes that an operation can copy before the call returns.
inline constexpr std::size_t max_inject_size = 4096;
/// Bytes in the operand of one atomic operation.
inline constexpr std::size_t max_atomic_size = 4096;
/// The largest EndpointOptions::transmit_depth.
inline constexpr std::size_t max_transmit_depth = 1 << 16;
/// Bytes in one message or RMA.
inline constexpr std::uint64_t max_transfer_size = std::uint64_t{1} << 47;

/// The library's version, as "major.minor.patch".
BRAID_API const char* version() noexcept;

// The state behind the handles.
namespace progress {
class Counter;
class Domain;
class Endpoint;
class Queue;
class Region;
class SharedQueue;
class Table;
class Waitable;

/// A state on which every call fails, as on one that is closed.
template <class State>
State& inert() noexcept;

/// A smart pointer that leads to the inert state once it has been moved from.
template <class Pointer>
struct Handle : Pointer {
    using Pointer::Pointer;
    using Pointer::operator=;
    using State = typename Pointer::element_type;

    State& operator*() const noexcept { return this->get() != nullptr ? *this->get() : inert<State>(); }
    State* operator->() const noexcept { return &**this; }
};
}  // namespace progress

}  // namespace braid
