// What the stand-in tells its user: counters and breaches.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace gpu_model {

enum class Counter {
    calls,
    blocking_calls,  ///< Those that may wait for the GPU, such as allocating, or a copy of pageable memory.
    copies,          ///< When they are submitted.
    bytes_to_device,
    bytes_to_host,
    bytes_device_to_device,
    ipc_opens,
    dmabuf_exports,
    breaches,
    breach_no_context,
    breach_forbidden_call,
    breach_use_after_free,
    breach_bounds,
    breach_destroyed_handle,
};

inline constexpr std::array counter_names = {
    "calls",
    "blocking_calls",
    "copies",
    "bytes_to_device",
    "bytes_to_host",
    "bytes_device_to_device",
    "ipc_opens",
    "dmabuf_exports",
    "breaches",
    "breach_no_context",
    "breach_forbidden_call",
    "breach_use_after_free",
    "breach_bounds",
    "breach_destroyed_handle",
};
static_assert(counter_names.size() == static_cast<std::size_t>(Counter::breach_destroyed_handle) + 1);

/// Any thread may use it without a lock.
class Report {
public:
    /// Also adds to the totals in the file that GPU_MODEL_COUNTERS names, if it names one.
    Report();
    Report(const Report&) = delete;
    Report& operator=(const Report&) = delete;
    ~Report();

    void count(Counter counter, std::uint64_t amount = 1);
    void breach(Counter kind, const std::string& what);

    /// Of this process.
    std::uint64_t value(Counter counter) const { return own_[static_cast<std::size_t>(counter)]; }
    /// Of all processes that share the file. UINT64_MAX if there is none.
    std::uint64_t total(Counter counter) const;

private:
    using Values = std::array<std::atomic<std::uint64_t>, counter_names.size()>;

    Values own_{};
    Values* totals_ = nullptr;
};

}  // namespace gpu_model
