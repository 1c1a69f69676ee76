#pragma once

#include <vector>

#include <braid/domain.hpp>

#include "driver/cuda/allocation.hpp"
#include "driver/cuda/context.hpp"
#include "driver/descriptor.hpp"
#include "driver/memory.hpp"

namespace braid::driver {

/// A range of memory that the CPU cannot touch, and the ways to reach it. It belongs to one domain.
class DeviceMemory {
public:
    /// How a NIC is to reach the memory. The two differ where the GPU also has a link to the CPU, as on
    /// Grace.
    enum class Mapping : std::uint8_t { usual, pcie };

    /// What a NIC registers.
    struct Exported {
        Descriptor dmabuf;
        std::uintptr_t start = 0;       ///< The address that offset zero stands for.
        const char* problem = nullptr;  ///< Why CUDA gave no dmabuf.
    };

    /// Throws Error if the range is not of that kind, or cannot be used.
    DeviceMemory(MemoryKind kind, Bytes range, const std::optional<DmaBuf>& dmabuf, GpuPath path);

    MemoryKind kind() const { return kind_; }
    /// Null if CUDA knows nothing of it, or was not to be asked.
    const std::shared_ptr<const cuda::Context>& context() const { return context_; }
    /// The allocation that holds the largest part of the range. Needs context().
    const cuda::Allocation& allocation() const { return allocation_; }
    /// The buffer ids of all its allocations, when it was made.
    const std::vector<std::uint64_t>& buffer_ids() const { return buffer_ids_; }

    /// Managed memory moves between the host and the GPU, so a NIC cannot pin it.
    bool suits_nics() const { return !allocation_.is_managed; }
    /// Without a descriptor if there is no dmabuf to be had.
    Exported export_dmabuf(Mapping mapping) const noexcept;
    /// From now on, export_dmabuf() does not call CUDA.
    void keep_dmabuf() noexcept;
    /// For ranges that overlap: whether an address names the same byte in both.
    bool agrees_with(const DeviceMemory& other) const;

    /// Empty if other processes cannot open these bytes.
    std::optional<cuda::IpcHandle> ipc_handle(ConstBytes bytes) noexcept;

private:
    void take(const DmaBuf& dmabuf);
    void ask_cuda(GpuPath path);
    Exported ask_for_dmabuf(Mapping mapping) const noexcept;

    MemoryKind kind_;
    Bytes range_;
    cuda::Allocation allocation_;
    std::vector<std::uint64_t> buffer_ids_;
    std::shared_ptr<const cuda::Context> context_;
    std::optional<Exported> kept_;
    Descriptor kept_for_pcie_;  ///< If the driver has that mapping.
    std::optional<cuda::IpcHandle> ipc_handle_;
};

/// Throws Error if the program has loaded CUDA, and the CPU cannot touch the range.
void require_host_memory(ConstBytes range);

}  // namespace braid::driver
