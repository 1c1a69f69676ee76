// What the EFA_MODEL_* variables ask for. In a list, a field's name is written with hyphens.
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

/// They apply to what the device sends. `hostile` stands for reorder=200,late=100,rnr=20,loss=20.
struct Faults {
    // In packets per thousand.
    std::uint64_t reorder = 0;  ///< It waits up to 500 µs. An RDMA is also copied from its end to its start.
    std::uint64_t late = 0;     ///< The send completion waits up to 500 µs.
    std::uint64_t rnr = 0;      ///< The receiver is "not ready", although it has a receive posted.
    std::uint64_t loss = 0;     ///< A UD packet vanishes.
    std::uint64_t unresponsive = 0;  ///< An SRD operation times out with status 13. Half of these did arrive.

    std::uint64_t cut_after = UINT64_MAX;  ///< After so many operations it neither sends nor receives.
    bool dead_hosts = false;  ///< A queue pair that is gone gives a timeout, in place of status 9.
    bool port_down = false;
    bool no_device_node = false;
};

/// NAME adds one, and no-NAME takes it away.
struct Capabilities {
    bool read = true;
    bool write = true;
    bool unsolicited = true;      ///< Writes with an immediate that use no receive.
    bool rnr_retry = true;        ///< A finite number of RNR retries.
    bool interrupts = true;       ///< Completion channels.
    bool dmabuf = true;           ///< Of a memfd, or of GPU memory, for which ibv_reg_mr always fails.
    bool wide_wqe = false;        ///< 128-byte send descriptors, with 80 bytes inline in place of 32.
    bool wide_ids = false;        ///< 64-bit request ids.
    bool sub_cqs = false;         ///< Two sub-queues in each completion queue, as in generation 0.
    std::uint8_t generation = 1;  ///< An RDMA read between generation 0 and a later one fails with status 18.

    std::uint32_t device_id() const { return 0xefa0 + generation; }
};

/// A command that passes one fails with ENOMEM.
struct Limits {
    // Of a device, over all processes. Duplicate handles and pages count again.
    std::uint64_t qp = max_queue_pairs;
    std::uint64_t pd = max_protection_domains;
    std::uint64_t ah = 1024;
    std::uint64_t pages = max_pinned_pages;

    std::uint64_t mr = max_regions;      ///< Of one open device.
    std::uint64_t batch = 16;            ///< In 64-byte blocks between doorbells; 0 is no limit.
    std::uint64_t message = 8928;        ///< Bytes in one send.
    std::uint64_t rdma = 1 << 30;        ///< Bytes in one RDMA.
    std::uint64_t memlock = UINT64_MAX;  ///< Per open device, less dmabufs. `ulimit -l` is not applied.
    std::uint64_t timeout_ms = 200;      ///< How long SRD tries before it reports a silent peer.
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
