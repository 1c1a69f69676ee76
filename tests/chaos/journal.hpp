// What the processes of a run share: their addresses, and what became of each operation. It is shared memory,
// so it outlives a process that is killed, and does not depend on Braid.
#pragma once

#include <array>
#include <atomic>
#include <stdexcept>

#include <braid/braid.hpp>

#include "tests/support/pattern.hpp"
#include "tests/support/rig.hpp"

namespace braid::test::chaos {

using namespace std::chrono_literals;

/// How many workers run at a time. One that ends is replaced by another at the same place of the rig.
inline constexpr std::size_t place_count = 4;

/// Numbers the workers of a run, from 1.
using WorkerId = std::uint16_t;

enum class Kind : std::uint8_t { send, inject, write, write_with_data, read, atomic };
inline constexpr std::array kind_names = {"send", "inject", "write", "write with data", "read", "atomic"};

enum class Outcome : std::uint8_t { unposted, pending, succeeded, may_have_arrived, never_arrives };

/// One operation. Its index is its tag, its remote data and the seed of its bytes.
struct Entry {
    /// The target counts each message and remote data here. Atomics add to this word.
    std::atomic<std::uint32_t> arrivals;
    std::uint32_t size;
    WorkerId source;
    WorkerId target;
    Kind kind;
    Status status;
    std::atomic<Outcome> outcome;
};

struct WorkerState {
    Address address;
    std::atomic<bool> is_open;
    std::atomic<bool> is_to_close;
    std::atomic<bool> has_closed;  ///< close() has returned, and what it reported is in the journal.
    std::atomic<bool> has_ended;
    std::atomic<std::uint32_t> pause_seen;
};

/// It lies in zeroed pages, and is never constructed.
struct Journal {
    static constexpr std::size_t slots_per_place = 12;
    /// Above the size from which each link moves data by RDMA or cross-memory attach.
    static constexpr std::size_t largest = 600'001;

    std::array<std::atomic<WorkerId>, place_count> worker_at;
    std::array<WorkerState, 10'000> workers;
    /// While it is not zero, workers post nothing. Each pause has a number of its own.
    std::atomic<std::uint32_t> pause;
    std::atomic<std::uint32_t> entry_count;
    std::array<Entry, 1 << 24> entries;

    /// Every worker exposes this, so that an initiator sees what it wrote without asking through Braid.
    struct alignas(4096) Exposed {
        std::array<std::byte, 2 * largest> readable;
        std::array<std::array<std::array<std::byte, largest>, slots_per_place>, place_count> writable;
    } exposed;
};

inline constexpr std::uint64_t readable_seed = 1;

inline std::chrono::milliseconds peer_timeout() {
    return scaled(500ms);
}

}  // namespace braid::test::chaos
