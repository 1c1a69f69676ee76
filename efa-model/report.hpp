// What the model tells its user: counters, breaches and the descriptors it consumed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "efa-model/settings.hpp"
#include "efa-model/system.hpp"

namespace efa_model {

/// Operations count when they end, even with an error; but `receives` counts only successes.
enum class Counter {
    // Send descriptors, by who wrote the doorbell: libefa, other code, or unknown because it is polled.
    posts_by_libefa,
    posts_direct,
    posts_unobserved,

    srd_sends,
    ud_sends,
    inline_sends,
    gathered_sends,  ///< From two buffers.
    send_bytes,
    receives,
    rdma_reads,
    rdma_read_bytes,
    rdma_writes,
    rdma_writes_with_immediate,
    rdma_write_bytes,
    rnr_retries,
    rnr_errors,
    ud_drops,
    reordered,
    late_completions,
    timeouts,
    remote_errors,
    stale_remote_accesses,
    interrupts,
    protection_domains,
    address_handles,
    registrations,
    unpinned_registrations,
    dmabuf_registrations,
    device_bytes,        ///< Moved to or from a dmabuf.
    live_registrations,  ///< This and the next also fall, unless a process ends with its device open.
    registered_bytes,
    refused_commands,  ///< Except dmabuf registrations, with which programs probe for support.
    breaches,
    breach_batch,
    breach_send_overflow,
    breach_receive_overflow,
    breach_completion_overrun,
    breach_phase,
    breach_descriptor,
    breach_operation,
    breach_length,
    breach_address_handle,
    breach_local_key,
    breach_memory,
    breach_stale_registration,
    breach_state,
};

inline constexpr std::array counter_names = {
    "posts_by_libefa",
    "posts_direct",
    "posts_unobserved",
    "srd_sends",
    "ud_sends",
    "inline_sends",
    "gathered_sends",
    "send_bytes",
    "receives",
    "rdma_reads",
    "rdma_read_bytes",
    "rdma_writes",
    "rdma_writes_with_immediate",
    "rdma_write_bytes",
    "rnr_retries",
    "rnr_errors",
    "ud_drops",
    "reordered",
    "late_completions",
    "timeouts",
    "remote_errors",
    "stale_remote_accesses",
    "interrupts",
    "protection_domains",
    "address_handles",
    "registrations",
    "unpinned_registrations",
    "dmabuf_registrations",
    "device_bytes",
    "live_registrations",
    "registered_bytes",
    "refused_commands",
    "breaches",
    "breach_batch",
    "breach_send_overflow",
    "breach_receive_overflow",
    "breach_completion_overrun",
    "breach_phase",
    "breach_descriptor",
    "breach_operation",
    "breach_length",
    "breach_address_handle",
    "breach_local_key",
    "breach_memory",
    "breach_stale_registration",
    "breach_state",
};
static_assert(counter_names.size() == static_cast<std::size_t>(Counter::breach_state) + 1);

/// A queue pair, as messages name it.
struct Place {
    std::uint32_t host;
    std::uint32_t queue_pair;
};

class Report {
public:
    /// Turns to the files that the settings name, if they are not the ones in use.
    void follow(const Settings& settings);

    void count(Counter counter, std::uint64_t amount = 1);
    /// For a gauge. It stops at 0, since what is given back may have been counted in another file.
    void lower(Counter counter, std::uint64_t amount);
    std::uint64_t value(std::size_t index) const { return (*values_)[index]; }

    void breach(Counter kind, Place place, const std::string& what);
    void dump(const char* queue, Place place, const void* descriptor, std::size_t size);

private:
    using Values = std::array<std::atomic<std::uint64_t>, counter_names.size()>;

    void share_counters(const std::string& path);

    Values own_{};
    Mapped<Values> shared_;
    Values* values_ = &own_;
    std::string counters_path_;
    std::array<std::uint64_t, counter_names.size()> printed_{};
    File dump_;
    std::string dump_path_;
};

}  // namespace efa_model
