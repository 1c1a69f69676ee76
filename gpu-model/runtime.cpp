// A stand-in for the CUDA runtime, libcudart.so.13: the calls that programs with no kernels make. The real
// one cannot run on the stand-in driver, since it needs private tables of NVIDIA's.
#include "gpu-model/runtime.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "gpu-model/driver.hpp"
#include "gpu-model/errors.hpp"
#include "gpu-model/settings.hpp"

namespace gpu_model {
namespace {

thread_local Result last_error = Result::success;

Result noted(Result result) {
    if (result != Result::success && result != Result::not_ready) last_error = result;
    return result;
}

/// The runtime retains each primary context once, and keeps it.
Result use_device(int device) {
    static std::mutex mutex;
    static std::array<Handle, max_gpus> primaries;
    if (const Result result = cuDeviceGet(&device, device); result != Result::success) return result;
    const std::lock_guard lock(mutex);
    Handle& primary = primaries.at(device);
    const Result result = primary != 0 ? Result::success : cuDevicePrimaryCtxRetain(&primary, device);
    return result == Result::success ? cuCtxSetCurrent(primary) : result;
}

template <class Function, class... Arguments>
Result after_init(Function function, Arguments... arguments) {
    const Result result = cuInit(0);
    return noted(result == Result::success ? function(arguments...) : result);
}

/// A thread with no context gets that of GPU 0.
template <class Function, class... Arguments>
Result in_context(Function function, Arguments... arguments) {
    return after_init([&] {
        Handle current = 0;
        cuCtxGetCurrent(&current);
        const Result result = current != 0 ? Result::success : use_device(0);
        return result == Result::success ? function(arguments...) : result;
    });
}

/// Unlike the driver, the runtime allocates 0 bytes: it gives a null pointer.
template <class Function, class... Arguments>
Result allocate(Function function, Address* address, std::size_t size, Arguments... flags) {
    if (address) *address = 0;
    return address && size == 0 ? Result::success : in_context(function, address, size, flags...);
}

Result describe_device(DeviceProperties* properties, int device) {
    if (!properties) return Result::invalid_value;
    *properties = {};
    const Result result = cuDeviceGetName(properties->name, sizeof properties->name, device);
    if (result != Result::success) return result;
    cuDeviceTotalMem_v2(&properties->total_memory, device);
    for (const auto& [attribute, offset] : DeviceProperties::attribute_offsets) {
        int value = 0;
        cuDeviceGetAttribute(&value, attribute, device);
        std::memcpy(reinterpret_cast<char*>(properties) + offset, &value, sizeof value);
    }
    return Result::success;
}

Result describe_pointer(PointerDescription* description, Address address) {
    if (!description) return Result::invalid_value;
    *description = {};
    using enum PointerAttribute;
    unsigned managed = 0;
    const std::array attributes{memory_type, device_ordinal, device_pointer, host_pointer, is_managed};
    std::array<void*, attributes.size()> values{&description->type, &description->device,
                                                &description->on_device, &description->on_host, &managed};
    const Result result =
        cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address);
    if (managed) description->type = PointerDescription::managed;
    return result;
}

const char* text_or_unknown(Result result, const char* ErrorText::* field) {
    const ErrorText* found = text_of(result);
    return found ? found->*field : "unrecognized error code";
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Result cudaRuntimeGetVersion(int* version) {
    return noted(cuDriverGetVersion(version));
}

Result cudaDriverGetVersion(int* version) {
    return noted(cuDriverGetVersion(version));
}

Result cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                        std::uint64_t flags, int* status) {
    return after_init(cuGetProcAddress_v2, name, function, version, flags, status);
}

Result cudaGetDriverEntryPoint(const char* name, void** function, std::uint64_t flags, int* status) {
    return after_init(cuGetProcAddress_v2, name, function, cuda_version, flags, status);
}

Result cudaGetLastError() {
    return std::exchange(last_error, Result::success);
}

Result cudaPeekAtLastError() {
    return last_error;
}

const char* cudaGetErrorName(Result result) {
    return text_or_unknown(result, &ErrorText::runtime_name);
}

const char* cudaGetErrorString(Result result) {
    return text_or_unknown(result, &ErrorText::description);
}

Result cudaGetDeviceCount(int* count) {
    if (count) *count = 0;
    return after_init(cuDeviceGetCount, count);
}

Result cudaSetDevice(int device) {
    return after_init(use_device, device);
}

Result cudaGetDevice(int* device) {
    return in_context(cuCtxGetDevice, device);
}

Result cudaGetDeviceProperties(DeviceProperties* properties, int device) {
    return after_init(describe_device, properties, device);
}

Result cudaDeviceGetAttribute(int* value, DeviceAttribute attribute, int device) {
    return after_init(cuDeviceGetAttribute, value, attribute, device);
}

Result cudaDeviceGetPCIBusId(char* text, int size, int device) {
    return after_init(cuDeviceGetPCIBusId, text, size, device);
}

Result cudaDeviceSynchronize() {
    return in_context(cuCtxSynchronize);
}

Result cudaDeviceFlushGPUDirectRDMAWrites(int target, int scope) {
    return in_context(cuFlushGPUDirectRDMAWrites, target, scope);
}

Result cudaPointerGetAttributes(PointerDescription* description, Address address) {
    return after_init(describe_pointer, description, address);
}

Result cudaMalloc(Address* address, std::size_t size) {
    return allocate(cuMemAlloc_v2, address, size);
}

Result cudaMallocManaged(Address* address, std::size_t size, unsigned flags) {
    return allocate(cuMemAllocManaged, address, size, flags);
}

Result cudaFree(Address address) {
    return in_context(cuMemFree_v2, address);
}

Result cudaMemGetInfo(std::size_t* free, std::size_t* total) {
    return in_context(cuMemGetInfo_v2, free, total);
}

Result cudaHostAlloc(Address* address, std::size_t size, unsigned flags) {
    return allocate(cuMemHostAlloc, address, size, flags);
}

Result cudaMallocHost(Address* address, std::size_t size) {
    return allocate(cuMemHostAlloc, address, size, 0);
}

Result cudaFreeHost(Address address) {
    return in_context(cuMemFreeHost, address);
}

Result cudaHostRegister(Address address, std::size_t size, unsigned flags) {
    return in_context(cuMemHostRegister_v2, address, size, flags);
}

Result cudaHostUnregister(Address address) {
    return in_context(cuMemHostUnregister, address);
}

Result cudaHostGetDevicePointer(Address* on_device, Address address, unsigned flags) {
    return in_context(cuMemHostGetDevicePointer_v2, on_device, address, flags);
}

// With unified addresses, the pointers say which way a copy goes.
Result cudaMemcpy(Address to, Address from, std::size_t size, int /*direction*/) {
    return in_context(cuMemcpy, to, from, size);
}

Result cudaMemcpyAsync(Address to, Address from, std::size_t size, int /*direction*/, Handle stream) {
    return in_context(cuMemcpyAsync, to, from, size, stream);
}

Result cudaMemset(Address address, int value, std::size_t size) {
    return in_context(cuMemsetD8_v2, address, value, size);
}

Result cudaMemsetAsync(Address address, int value, std::size_t size, Handle stream) {
    return in_context(cuMemsetD8Async, address, value, size, stream);
}

Result cudaStreamCreate(Handle* stream) {
    return in_context(cuStreamCreate, stream, 0);
}

Result cudaStreamCreateWithFlags(Handle* stream, unsigned flags) {
    return in_context(cuStreamCreate, stream, flags);
}

Result cudaStreamDestroy(Handle stream) {
    return in_context(cuStreamDestroy_v2, stream);
}

Result cudaStreamQuery(Handle stream) {
    return in_context(cuStreamQuery, stream);
}

Result cudaStreamSynchronize(Handle stream) {
    return in_context(cuStreamSynchronize, stream);
}

Result cudaEventCreate(Handle* event) {
    return in_context(cuEventCreate, event, 0);
}

Result cudaEventCreateWithFlags(Handle* event, unsigned flags) {
    return in_context(cuEventCreate, event, flags);
}

Result cudaEventDestroy(Handle event) {
    return in_context(cuEventDestroy_v2, event);
}

Result cudaEventRecord(Handle event, Handle stream) {
    return in_context(cuEventRecord, event, stream);
}

Result cudaEventQuery(Handle event) {
    return in_context(cuEventQuery, event);
}

Result cudaEventSynchronize(Handle event) {
    return in_context(cuEventSynchronize, event);
}

Result cudaIpcGetMemHandle(IpcHandle* handle, Address address) {
    return in_context(cuIpcGetMemHandle, handle, address);
}

Result cudaIpcOpenMemHandle(Address* address, IpcHandle handle, unsigned flags) {
    return in_context(cuIpcOpenMemHandle_v2, address, handle, flags);
}

Result cudaIpcCloseMemHandle(Address address) {
    return in_context(cuIpcCloseMemHandle, address);
}
}
#pragma GCC visibility pop

}  // namespace gpu_model
