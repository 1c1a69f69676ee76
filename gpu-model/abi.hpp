// The types and constants of the CUDA driver's interface, as its reference manual gives them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace gpu_model {

inline constexpr int cuda_version = 13000;

/// CUresult. The runtime's cudaError_t uses the same numbers for these.
enum class Result : int {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    no_device = 100,
    invalid_device = 101,
    invalid_context = 201,
    operating_system = 304,
    invalid_handle = 400,
    not_found = 500,
    not_ready = 600,
    illegal_address = 700,
    context_is_destroyed = 709,
    host_memory_already_registered = 712,
    host_memory_not_registered = 713,
    not_supported = 801,
    unknown = 999,
};

/// CUdeviceptr, or any pointer of the unified address space.
using Address = std::uint64_t;
/// A context, stream, event or VMM allocation. Programs see a pointer, and never follow it.
using Handle = std::uint64_t;

/// 0, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
inline constexpr Handle last_default_stream = 2;
inline constexpr unsigned stream_non_blocking = 1;

/// CUmemorytype.
enum class MemoryType : unsigned { none, host, device };

/// CUpointer_attribute.
enum class PointerAttribute : int {
    context = 1,
    memory_type = 2,
    device_pointer = 3,
    host_pointer = 4,
    sync_memops = 6,
    buffer_id = 7,
    is_managed = 8,
    device_ordinal = 9,
    is_legacy_ipc_capable = 10,
    range_start = 11,
    range_size = 12,
    mapped = 13,
    is_rdma_capable = 15,
    mapping_size = 18,
    mapping_base = 19,
};

/// CUdevice_attribute.
enum class DeviceAttribute : int {
    warp_size = 10,
    multiprocessors = 16,
    can_map_host_memory = 19,
    pci_bus = 33,
    pci_device = 34,
    copy_engines = 40,
    unified_addressing = 41,
    pci_domain = 50,
    capability_major = 75,
    managed_memory = 83,
    concurrent_managed_access = 89,
    host_register = 99,
    vmm = 102,
    rdma_with_vmm = 110,
    rdma = 116,
    rdma_flush_options = 117,
    rdma_write_ordering = 118,
    dmabuf = 124,
    last = 147,
};

/// CUipcMemHandle.
struct IpcHandle {
    std::array<char, 64> bytes;
};

/// CUmemLocation.
struct Location {
    static constexpr int device = 1;
    int type;
    int id;
};

/// CUmemAllocationProp.
struct AllocationProperties {
    static constexpr int pinned = 1;
    int type;
    int handle_types;
    Location location;
    void* windows_attributes;
    std::uint8_t compression;
    std::uint8_t is_rdma_capable;
    std::uint16_t usage;
    std::uint8_t reserved[4];
};
static_assert(sizeof(AllocationProperties) == 32);

/// CUmemAccess_flags.
enum class Access : unsigned { none = 0, read = 1, read_write = 3 };

/// CUmemAccessDesc.
struct AccessDescriptor {
    Location location;
    Access access;
};

}  // namespace gpu_model
