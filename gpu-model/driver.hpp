// The entry points of the stand-in for libcuda.so.1, by the file that defines them.
#pragma once

#include "gpu-model/abi.hpp"

namespace gpu_model {

#pragma GCC visibility push(default)
extern "C" {
// devices.cpp
Result cuInit(unsigned flags);
Result cuDriverGetVersion(int* version);
Result cuDeviceGetCount(int* count);
Result cuDeviceGet(int* device, int ordinal);
Result cuDeviceGetName(char* name, int size, int device);
Result cuDeviceTotalMem_v2(std::size_t* bytes, int device);
Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int device);
Result cuDeviceGetPCIBusId(char* text, int size, int device);
Result cuDeviceGetByPCIBusId(int* device, const char* text);
Result cuDeviceCanAccessPeer(int* can_access, int device, int peer);
Result cuFlushGPUDirectRDMAWrites(int target, int scope);

// contexts.cpp
Result cuDevicePrimaryCtxRetain(Handle* context, int device);
Result cuDevicePrimaryCtxRelease_v2(int device);
Result cuDevicePrimaryCtxReset_v2(int device);
Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active);
Result cuCtxCreate_v2(Handle* context, unsigned flags, int device);
Result cuCtxCreate_v4(Handle* context, const void* parameters, unsigned flags, int device);
Result cuCtxDestroy_v2(Handle context);
Result cuCtxPushCurrent_v2(Handle context);
Result cuCtxPopCurrent_v2(Handle* context);
Result cuCtxSetCurrent(Handle context);
Result cuCtxGetCurrent(Handle* context);
Result cuCtxGetDevice(int* device);
Result cuCtxGetDevice_v2(int* device, Handle context);
Result cuCtxGetId(Handle context, std::uint64_t* id);
Result cuCtxGetFlags(unsigned* flags);
Result cuCtxSetFlags(unsigned flags);
Result cuCtxSynchronize();

// allocations.cpp
Result cuMemAlloc_v2(Address* address, std::size_t size);
Result cuMemAllocManaged(Address* address, std::size_t size, unsigned flags);
Result cuMemFree_v2(Address address);
Result cuMemGetInfo_v2(std::size_t* free, std::size_t* total);
Result cuMemHostAlloc(Address* address, std::size_t size, unsigned flags);
Result cuMemAllocHost_v2(Address* address, std::size_t size);
Result cuMemFreeHost(Address address);
Result cuMemHostRegister_v2(Address address, std::size_t size, unsigned flags);
Result cuMemHostUnregister(Address address);
Result cuMemHostGetDevicePointer_v2(Address* on_device, Address address, unsigned flags);

// pointers.cpp
Result cuPointerGetAttribute(void* value, PointerAttribute attribute, Address address);
Result cuPointerGetAttributes(unsigned count, const PointerAttribute* attributes, void** values,
                              Address address);
Result cuPointerSetAttribute(const unsigned* value, PointerAttribute attribute, Address address);
Result cuMemGetAddressRange_v2(Address* start, std::size_t* size, Address address);
Result cuMemGetHandleForAddressRange(int* fd, Address start, std::size_t size, int type, std::uint64_t flags);

// copies.cpp
Result cuMemcpy(Address to, Address from, std::size_t size);
Result cuMemcpyHtoD_v2(Address to, Address from, std::size_t size);
Result cuMemcpyDtoH_v2(Address to, Address from, std::size_t size);
Result cuMemcpyDtoD_v2(Address to, Address from, std::size_t size);
Result cuMemcpyAsync(Address to, Address from, std::size_t size, Handle stream);
Result cuMemcpyHtoDAsync_v2(Address to, Address from, std::size_t size, Handle stream);
Result cuMemcpyDtoHAsync_v2(Address to, Address from, std::size_t size, Handle stream);
Result cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t size, Handle stream);
Result cuMemsetD8_v2(Address address, std::uint8_t value, std::size_t count);
Result cuMemsetD32_v2(Address address, std::uint32_t value, std::size_t count);
Result cuMemsetD8Async(Address address, std::uint8_t value, std::size_t count, Handle stream);
Result cuMemsetD32Async(Address address, std::uint32_t value, std::size_t count, Handle stream);

// streams.cpp
Result cuStreamCreate(Handle* stream, unsigned flags);
Result cuStreamCreateWithPriority(Handle* stream, unsigned flags, int priority);
Result cuStreamDestroy_v2(Handle stream);
Result cuStreamQuery(Handle stream);
Result cuStreamSynchronize(Handle stream);
Result cuStreamWaitEvent(Handle stream, Handle event, unsigned flags);
Result cuThreadExchangeStreamCaptureMode(int* mode);
Result cuEventCreate(Handle* event, unsigned flags);
Result cuEventDestroy_v2(Handle event);
Result cuEventRecord(Handle event, Handle stream);
Result cuEventQuery(Handle event);
Result cuEventSynchronize(Handle event);

// vmm.cpp
Result cuMemGetAllocationGranularity(std::size_t* granularity, const AllocationProperties* properties,
                                     int minimum_or_recommended);
Result cuMemCreate(Handle* handle, std::size_t size, const AllocationProperties* properties,
                   std::uint64_t flags);
Result cuMemRelease(Handle handle);
Result cuMemRetainAllocationHandle(Handle* handle, Address address);
Result cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties, Handle handle);
Result cuMemAddressReserve(Address* address, std::size_t size, std::size_t alignment, Address hint,
                           std::uint64_t flags);
Result cuMemAddressFree(Address address, std::size_t size);
Result cuMemMap(Address address, std::size_t size, std::size_t offset, Handle handle, std::uint64_t flags);
Result cuMemUnmap(Address address, std::size_t size);
Result cuMemSetAccess(Address address, std::size_t size, const AccessDescriptor* descriptors,
                      std::size_t count);
Result cuMemGetAccess(std::uint64_t* access, const Location* location, Address address);
Result cuMemPoolGetAccess(Access* access, Handle pool, const Location* location);

// ipc.cpp
Result cuIpcGetMemHandle(IpcHandle* handle, Address address);
Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags);
Result cuIpcCloseMemHandle(Address address);

// lookup.cpp
Result cuGetProcAddress(const char* name, void** function, int version, std::uint64_t flags);
Result cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags,
                           int* is_missing);
Result cuGetErrorName(Result result, const char** name);
Result cuGetErrorString(Result result, const char** text);
}
#pragma GCC visibility pop

}  // namespace gpu_model
