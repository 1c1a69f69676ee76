// What the EFA_MODEL_* variables ask for. `braid efa-model --help` describes each.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace efa_model {

inline constexpr std::uint32_t max_hosts = 1024;
inline constexpr std::uint32_t max_devices = 32;
inline constexpr std::uint32_t max_nodes = 32;
inline constexpr std::uint32_t max_gpus = 16;
/// Open device nodes of one device.
inline constexpr std::uint32_t max_users = 1024;

// The size of the device's tables. EFA_MODEL_LIMITS can only lower what is offered.
inline constexpr std::uint32_t max_queue_pairs = 256;
inline constexpr std::uint32_t max_completion_queues = 512;
inline constexpr std::uint32_t max_protection_domains = 256;
inline constexpr std::uint32_t max_address_handles = 4096;
inline constexpr std::uint32_t max_regions = 65536;
inline constexpr std::uint64_t device_page_size = 4096;
inline constexpr std::uint64_t max_pinned_pages = (std::uint64_t{96} << 30) / device_page_size;

/// The size limit of an io_uring buffer.
inline constexpr std::uint64_t max_pinned_region = 1 << 30;

inline constexpr std::uint32_t min_send_depth = 32;
inline constexpr std::uint32_t max_send_depth = 4096;
inline constexpr std::uint32_t max_receive_depth = 32768;
inline constexpr std::uint32_t max_completion_depth = 32768;
inline constexpr std::uint32_t completion_vectors = 4;
inline constexpr std::uint32_t max_send_buffers = 2;
inline constexpr std::uint32_t max_receive_buffers = 3;

struct Faults {
    // In packets per thousand.
    std::uint64_t reorder = 0;
    std::uint64_t late = 0;
    std::uint64_t rnr = 0;
    std::uint64_t loss = 0;
    std::uint64_t unresponsive = 0;

    std::uint64_t cut_after = UINT64_MAX;
    bool dead_hosts = false;
    bool port_down = false;
    bool no_device_node = false;
};

struct Capabilities {
    bool read = true;
    bool write = true;
    bool unsolicited = true;
    bool rnr_retry = true;
    bool interrupts = true;
    bool dmabuf = true;
    bool wide_wqe = false;
    bool wide_ids = false;
    bool sub_cqs = false;
    std::uint8_t generation = 1;

    std::uint32_t device_id() const { return 0xefa0 + generation; }
};

struct Limits {
    std::uint64_t qp = max_queue_pairs;
    std::uint64_t pd = max_protection_domains;
    std::uint64_t ah = 1024;
    std::uint64_t pages = max_pinned_pages;
    std::uint64_t mr = max_regions;
    std::uint64_t batch = 16;  ///< In 64-byte blocks between doorbells; 0 is no limit.
    std::uint64_t message = 8928;
    std::uint64_t rdma = 1 << 30;
    std::uint64_t memlock = UINT64_MAX;
    std::uint64_t timeout_ms = 200;
};

using PerDevice = std::array<std::uint8_t, max_devices>;

struct Settings {
    std::uint32_t host = 0;
    std::uint32_t devices = 1;
    std::uint32_t nodes = 1;
    std::uint32_t gpus = 0;
    PerDevice zones{};
    PerDevice generations{};
    std::string fabric = "default";
    std::uint64_t seed = 0;
    Faults faults;
    Capabilities capabilities;
    Limits limits;
    /// In bytes. Larger regions are reached by their address.
    std::uint64_t largest_pinned = 0;
    bool trap_doorbells = true;
    std::string counters_file;
    std::string dump_file;

    /// Throws std::runtime_error, naming the variable and the valid choices.
    static Settings from_environment();
    /// With the capabilities of that device's generation.
    Settings for_device(std::uint32_t device) const;
};

}  // namespace efa_model
