#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <braid/types.hpp>

namespace braid {

enum class Progress : std::uint8_t {
    automatic,  ///< A progress thread takes over within 10 ms when the program stops polling.
    manual,     ///< No progress between calls. Peers time this endpoint out if it stops polling.
};

enum class Threading : std::uint8_t {
    single,  ///< One thread at a time uses the domain and everything in it. No lock is taken.
    safe,    ///< Any thread may make any call at any time.
};

/// How the bytes of device memory move.
enum class GpuPath : std::uint8_t {
    automatic,  ///< By a NIC or CUDA IPC where that works and pays, and otherwise staged through the host.
    direct,     ///< By a NIC alone: no transfer and no poll calls CUDA. Regions are taken as pinned.
    staged,     ///< By CUDA copies through the host alone.
};

/// The sizes, in bytes, at which a transfer changes its method.
struct Thresholds {
    /// From this size, a registered buffer is sent with no copy.
    std::uint64_t zero_copy = 2 << 10;
    /// Above this size, a buffer that is sent is worth registering through the cache.
    std::uint64_t registration = 64 << 10;
    /// Above this size, a payload moves by RDMA. A message then waits for its receive, as one above 64 KiB
    /// always does. Unset: the link's own.
    std::optional<std::uint64_t> rdma{};
    /// Below this size, a one-sided region on this host is reached through its owner, which is faster as long
    /// as that polls. Unset: zero.
    std::optional<std::uint64_t> attach{};
};

/// A field that the initializer leaves out takes the value of its variable, and throws Error if that is not
/// valid. The variables of the other fields are not read.
struct Settings {
    /// BRAID_DEVICES, such as "shm,udp:eth0". Empty: shm and the best of efa, verbs and udp.
    std::string devices = read_text("BRAID_DEVICES");
    /// BRAID_PEER_TIMEOUT_MS: how long a peer may leave an operation unanswered. Zero or max(): no limit.
    std::chrono::milliseconds peer_timeout = read_peer_timeout();
    /// BRAID_PROGRESS: "auto" or "manual".
    Progress progress = read_progress();
    /// BRAID_JOB_KEY: only endpoints with the same key can connect. Traffic is not encrypted.
    std::string job_key = read_text("BRAID_JOB_KEY");
    Threading threading = Threading::single;
    /// BRAID_CAPTURE: a directory in which each endpoint writes its network packets to a pcap file.
    std::string capture = read_text("BRAID_CAPTURE");
    /// BRAID_REGISTRATION_CACHE: how many bytes of ordinary buffers the process keeps registered. Zero: none.
    std::uint64_t registration_cache = read_registration_cache();
    /// BRAID_THRESHOLDS, such as "zero-copy=4k,rdma=32k".
    Thresholds thresholds = read_thresholds();
    /// BRAID_GPU_PATH: "auto", "direct" or "staged".
    GpuPath gpu_path = read_gpu_path();
    /// BRAID_GPU: the PCI address of the GPU whose nearest NICs are to be chosen, or its index in
    /// list_gpus(). Empty: the GPU of the calling thread's CUDA context, if it has one.
    std::string gpu = read_text("BRAID_GPU");
    /// With Progress::automatic: while peers may write to a region and a core is free, the progress thread
    /// polls within 100 µs of the program's last poll, for a program that spins on that memory.
    bool prompt_progress = true;

    /// The same as Settings{}.
    BRAID_API static Settings from_environment();

private:
    BRAID_API static std::string read_text(const char* variable);
    BRAID_API static std::chrono::milliseconds read_peer_timeout();
    BRAID_API static Progress read_progress();
    BRAID_API static std::uint64_t read_registration_cache();
    BRAID_API static Thresholds read_thresholds();
    BRAID_API static GpuPath read_gpu_path();
};

/// The unit of progress and of locking: polling or waiting on any object in a domain progresses them all.
class BRAID_API Domain {
public:
    /// Throws Error if the settings name a device that cannot be used.
    explicit Domain(const Settings& settings = {});
    /// For Braid's simulator, which supplies its own clock and links.
    explicit Domain(std::shared_ptr<progress::Domain> state) noexcept;
    Domain(Domain&&) noexcept = default;
    Domain& operator=(Domain&&) noexcept = default;
    ~Domain() = default;

    /// One pass over every link and timer. Never blocks.
    void poll() noexcept;

    /// Replaces Settings::gpu_path, for the transfers that start from now on. Throws Error.
    void set_gpu_path(GpuPath path);

private:
    friend class AddressTable;
    friend class CompletionQueue;
    friend class Counter;
    friend class MemoryRegion;
    friend class SharedReceiveQueue;

    progress::Handle<std::shared_ptr<progress::Domain>> state_;
};

}  // namespace braid
