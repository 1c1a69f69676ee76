// The CUDA driver, loaded at run time. The declarations follow the CUDA Driver API reference, 12.1 or later.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace braid::driver::cuda {

enum class Result : int { success = 0, not_ready = 600, context_is_destroyed = 709 };

using DevicePointer = unsigned long long;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;

struct IpcHandle {
    std::array<char, 64> bytes;
};

/// CUpointer_attribute.
enum class Attribute : int {
    context = 1,
    memory_type = 2,
    sync_memops = 6,
    buffer_id = 7,
    is_managed = 8,
    device_ordinal = 9,
    is_legacy_ipc_capable = 10,
    range_start = 11,
    range_size = 12,
    mapping_size = 18,
    mapping_start = 19,
};

/// Each is the driver's function of that name, with "cu" before it.
struct Library {
    Result (*GetErrorName)(Result, const char**);
    Result (*DeviceGet)(int*, int ordinal);
    Result (*DeviceGetPCIBusId)(char*, int size, int device);
    Result (*DevicePrimaryCtxRetain)(ContextHandle*, int device);
    Result (*DevicePrimaryCtxRelease_v2)(int device);
    Result (*CtxPushCurrent_v2)(ContextHandle);
    Result (*CtxPopCurrent_v2)(ContextHandle*);
    Result (*CtxGetCurrent)(ContextHandle*);
    Result (*CtxGetDevice)(int*);
    Result (*CtxGetId)(ContextHandle, unsigned long long*);
    Result (*CtxGetFlags)(unsigned*);
    Result (*CtxSetFlags)(unsigned);
    Result (*PointerGetAttributes)(unsigned count, const Attribute*, void** values, DevicePointer);
    Result (*PointerSetAttribute)(const void* value, Attribute, DevicePointer);
    Result (*MemGetHandleForAddressRange)(void*, DevicePointer, std::size_t, int type,
                                          unsigned long long flags);
    Result (*MemHostAlloc)(void**, std::size_t, unsigned flags);
    Result (*MemFreeHost)(void*);
    Result (*MemcpyAsync)(DevicePointer to, DevicePointer from, std::size_t, StreamHandle);
    Result (*ThreadExchangeStreamCaptureMode)(int*);
    Result (*StreamCreate)(StreamHandle*, unsigned flags);
    Result (*StreamSynchronize)(StreamHandle);
    Result (*StreamDestroy_v2)(StreamHandle);
    Result (*EventCreate)(EventHandle*, unsigned flags);
    Result (*EventRecord)(EventHandle, StreamHandle);
    Result (*EventQuery)(EventHandle);
    Result (*EventDestroy_v2)(EventHandle);
    Result (*IpcGetMemHandle)(IpcHandle*, DevicePointer);
    Result (*IpcOpenMemHandle_v2)(DevicePointer*, IpcHandle, unsigned flags);
    Result (*IpcCloseMemHandle)(DevicePointer);
};

/// Loads libcuda.so.1 at the first call. Braid never initialises it: whoever allocated the memory has.
/// Throws Error.
const Library& load_library();
/// Needs load_library().
const Library& library() noexcept;
/// Null unless the program has loaded the driver.
const Library* library_if_loaded() noexcept;

/// "CUDA_ERROR_INVALID_VALUE". Needs load_library().
const char* name_of(Result result) noexcept;
/// Throws Error, naming the call, unless it succeeded.
void check(Result result, const char* call);

/// The PCI address of the GPU whose context is current on this thread, as sysfs spells it. It loads nothing.
std::optional<std::string> current_gpu();

inline DevicePointer pointer_to(const void* byte) {
    return reinterpret_cast<std::uintptr_t>(byte);
}

}  // namespace braid::driver::cuda
