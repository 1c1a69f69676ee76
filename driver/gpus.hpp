// The host's GPUs, as sysfs shows them, and which of them a process works for. Nothing here calls CUDA.
#pragma once

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <braid/device.hpp>

namespace braid::driver {

/// Where a GPU is plugged in. The fields are as in Device.
struct GpuSlot {
    std::string pci_address{};
    int numa_node = -1;
    std::vector<std::string> pci_bridges{};
};

/// NVIDIA's, in the order of their PCI addresses.
std::vector<GpuSlot> find_gpus();

/// The GPU whose nearest NICs are to be chosen, among those that it may have to share them with.
struct GpuChoice {
    std::vector<GpuSlot> all{};
    std::size_t index = 0;

    const GpuSlot& own() const { return all[index]; }
};

/// Reads Settings::gpu. If that is empty, `current` counts: the address of the GPU of a CUDA context.
/// Throws Error, naming the choices.
std::optional<GpuChoice> choose_gpu(std::string_view setting, const std::optional<std::string>& current);

/// Between a GPU and a NIC. The greater is the nearer.
struct Nearness {
    std::size_t shared_bridges = 0;
    bool shares_node = false;

    auto operator<=>(const Nearness&) const = default;
};

Nearness nearness(const GpuSlot& gpu, const Device& nic);

/// The NICs that are nearest to the GPU, in their original order.
std::vector<const Device*> nearest_nics(const GpuSlot& gpu, std::span<const Device* const> nics);

}  // namespace braid::driver
