// The structures of the CUDA runtime's interface, as CUDA 13 lays them out.
#pragma once

#include <utility>

#include "gpu-model/abi.hpp"

namespace gpu_model {

/// cudaDeviceProp. Most of its fields repeat a device attribute, as an int.
struct DeviceProperties {
    static constexpr std::pair<DeviceAttribute, std::size_t> attribute_offsets[] = {
        {DeviceAttribute::warp_size, 308},
        {DeviceAttribute::capability_major, 360},
        {DeviceAttribute::multiprocessors, 384},
        {DeviceAttribute::can_map_host_memory, 392},
        {DeviceAttribute::pci_bus, 568},
        {DeviceAttribute::pci_device, 572},
        {DeviceAttribute::pci_domain, 576},
        {DeviceAttribute::copy_engines, 584},
        {DeviceAttribute::unified_addressing, 588},
        {DeviceAttribute::managed_memory, 636},
        {DeviceAttribute::rdma, 724},
    };

    char name[256];
    char identifiers[32];
    std::size_t total_memory;
    char attributes[712];
};
static_assert(sizeof(DeviceProperties) == 1008);

/// cudaPointerAttributes.
struct PointerDescription {
    /// The other types are those of MemoryType.
    static constexpr unsigned managed = 3;

    unsigned type;
    int device;
    Address on_device;
    Address on_host;
    long reserved[8];
};
static_assert(sizeof(PointerDescription) == 88);

}  // namespace gpu_model
