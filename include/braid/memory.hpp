#pragma once

#include <memory>
#include <optional>

#include <braid/completion.hpp>
#include <braid/domain.hpp>
#include <braid/types.hpp>

namespace braid {

/// The values travel in packets.
enum class MemoryKind : std::uint8_t {
    host,
    cuda,    ///< Device or managed memory of the CUDA driver.
    device,  ///< Memory of any other device. It needs a DmaBuf, and a NIC that can register that.
};

/// Where device memory lies in a dmabuf.
struct DmaBuf {
    int descriptor = -1;       ///< The region keeps a duplicate.
    std::uint64_t offset = 0;  ///< Of the region's first byte.
};

struct RegionOptions {
    bool remote_read = false;   ///< Peers may read, and fetch with atomics.
    bool remote_write = false;  ///< Peers may write, and modify with atomics.
    /// The key by which peers name the region. Unset: a random one.
    std::optional<std::uint64_t> key{};
    /// The offset by which peers name the first byte. Pass its address to use virtual addresses.
    std::uint64_t base = 0;
    /// A promise that the same pages stay mapped until the region closes. NICs then register it once,
    /// and every transfer to or from a buffer inside it skips that cost.
    bool pinned = false;
    /// Peers read and write it by RDMA or cross-memory attach, with no help from this process. It implies
    /// `pinned`. A write's remote data may then complete here with a null Completion::buffer. Atomics, and
    /// accesses that a counter here counts, still need this process to make progress.
    bool one_sided = false;
    /// A buffer is device memory if, and only if, it lies in a region of that kind. Atomics on it are
    /// refused. Unless the region is pinned, CUDA memory may be freed and allocated again between operations.
    MemoryKind kind = MemoryKind::host;
    /// What NICs register. It implies `pinned`. Unset: Braid asks the CUDA driver for one.
    std::optional<DmaBuf> dmabuf{};
};

/// A place in a peer's region.
struct RemoteMemory {
    std::uint64_t key = 0;
    std::uint64_t offset = 0;
};

/// Memory that peers may reach through any endpoint of the domain. Local host buffers need no region.
/// Destroying it fails accesses that are under way; afterwards no byte of it is touched.
class BRAID_API MemoryRegion {
public:
    /// Throws Error: with key_in_use if the key is taken, invalid_argument if the memory is of another kind,
    /// and device_error if the CUDA driver is missing or fails.
    MemoryRegion(Domain& domain, Bytes memory, const RegionOptions& options = {});
    MemoryRegion(MemoryRegion&&) noexcept = default;
    MemoryRegion& operator=(MemoryRegion&&) noexcept = default;
    ~MemoryRegion() = default;

    std::uint64_t key() const noexcept;
    /// For CUDA memory: the ordinal of the GPU that has it.
    std::optional<int> gpu() const noexcept;

    /// From now on, counts each remote write or modifying atomic on the region.
    /// Throws Error if the counter is of another domain.
    void count_writes(Counter& counter);

private:
    std::shared_ptr<progress::Region> state_;
};

}  // namespace braid
