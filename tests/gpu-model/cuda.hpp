// A program's view of libcuda.so.1, whichever one the loader finds. Nothing here knows the stand-in's
// insides.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include "tests/support/hosts.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test::cuda {

using Address = std::uint64_t;
using Handle = void*;
using std::size_t;

inline constexpr size_t mib = 1 << 20;

enum Result : int {
    ok = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    no_device = 100,
    invalid_device = 101,
    invalid_context = 201,
    invalid_handle = 400,
    not_ready = 600,
    illegal_address = 700,
    context_is_destroyed = 709,
    already_registered = 712,
    not_supported = 801,
};

enum class Attribute : int {
    context = 1,
    memory_type = 2,
    sync_memops = 6,
    buffer_id = 7,
    is_managed = 8,
    device_ordinal = 9,
    is_ipc_capable = 10,
    range_start = 11,
    range_size = 12,
};

inline constexpr unsigned host_memory = 1, device_memory = 2;
inline constexpr unsigned non_blocking = 1;

struct IpcHandle {
    std::array<char, 64> bytes;
};

/// Pinned memory of GPU 0.
struct VmmProperties {
    int type = 1;
    int handle_types = 0;
    int location_type = 1;
    int device = 0;
    void* windows_attributes = nullptr;
    std::uint64_t flags = 0;
};

/// Reading and writing by GPU 0.
struct VmmAccess {
    int location_type = 1;
    int device = 0;
    unsigned rights = 3;
};

inline constexpr const char* driver = "libcuda.so.1";

/// Null if the library has no such symbol. Throws if there is no library.
void* find_symbol(const char* name, const char* library = driver);

template <class Signature>
struct Function;

template <class Value, class... Arguments>
struct Function<Value(Arguments...)> {
    Value operator()(Arguments... arguments) const {
        void* address = find_symbol(name, library);
        if (!address) throw std::runtime_error(std::string(library) + " lacks " + name);
        return reinterpret_cast<Value (*)(Arguments...)>(address)(arguments...);
    }

    const char* name;
    const char* library = driver;
};

template <class... Arguments>
using Call = Function<Result(Arguments...)>;

inline constexpr Call<unsigned> cuInit{"cuInit"};
inline constexpr Call<int*> cuDriverGetVersion{"cuDriverGetVersion"};
inline constexpr Call<int, const char**> cuGetErrorName{"cuGetErrorName"};
inline constexpr Call<const char*, void**, int, std::uint64_t, int*> cuGetProcAddress{"cuGetProcAddress_v2"};
inline constexpr Call<int*> cuDeviceGetCount{"cuDeviceGetCount"};
inline constexpr Call<int*, int> cuDeviceGet{"cuDeviceGet"};
inline constexpr Call<int*, int, int> cuDeviceGetAttribute{"cuDeviceGetAttribute"};
inline constexpr Call<char*, int, int> cuDeviceGetPCIBusId{"cuDeviceGetPCIBusId"};
inline constexpr Call<int*, const char*> cuDeviceGetByPCIBusId{"cuDeviceGetByPCIBusId"};

inline constexpr Call<Handle*, int> cuDevicePrimaryCtxRetain{"cuDevicePrimaryCtxRetain"};
inline constexpr Call<int> cuDevicePrimaryCtxRelease{"cuDevicePrimaryCtxRelease_v2"};
inline constexpr Call<Handle*, unsigned, int> cuCtxCreate{"cuCtxCreate_v2"};
inline constexpr Call<Handle> cuCtxDestroy{"cuCtxDestroy_v2"};
inline constexpr Call<Handle> cuCtxPushCurrent{"cuCtxPushCurrent_v2"};
inline constexpr Call<Handle*> cuCtxPopCurrent{"cuCtxPopCurrent_v2"};
inline constexpr Call<Handle*> cuCtxGetCurrent{"cuCtxGetCurrent"};
inline constexpr Call<int*> cuCtxGetDevice{"cuCtxGetDevice"};
inline constexpr Call<Handle, std::uint64_t*> cuCtxGetId{"cuCtxGetId"};
inline constexpr Call<unsigned*> cuCtxGetFlags{"cuCtxGetFlags"};
inline constexpr Call<unsigned> cuCtxSetFlags{"cuCtxSetFlags"};
inline constexpr Call<> cuCtxSynchronize{"cuCtxSynchronize"};

inline constexpr Call<Address*, size_t> cuMemAlloc{"cuMemAlloc_v2"};
inline constexpr Call<Address*, size_t, unsigned> cuMemAllocManaged{"cuMemAllocManaged"};
inline constexpr Call<Address> cuMemFree{"cuMemFree_v2"};
inline constexpr Call<std::byte**, size_t, unsigned> cuMemHostAlloc{"cuMemHostAlloc"};
inline constexpr Call<void*> cuMemFreeHost{"cuMemFreeHost"};
inline constexpr Call<void*, size_t, unsigned> cuMemHostRegister{"cuMemHostRegister_v2"};
inline constexpr Call<void*> cuMemHostUnregister{"cuMemHostUnregister"};
inline constexpr Call<Address*, size_t*, Address> cuMemGetAddressRange{"cuMemGetAddressRange_v2"};
inline constexpr Call<void*, Attribute, Address> cuPointerGetAttribute{"cuPointerGetAttribute"};
inline constexpr Call<unsigned, const Attribute*, void**, Address> cuPointerGetAttributes{
    "cuPointerGetAttributes"};
inline constexpr Call<const unsigned*, Attribute, Address> cuPointerSetAttribute{"cuPointerSetAttribute"};
inline constexpr Call<int*, Address, size_t, int, std::uint64_t> cuMemGetHandleForAddressRange{
    "cuMemGetHandleForAddressRange"};

inline constexpr Call<Address, Address, size_t> cuMemcpy{"cuMemcpy"};
inline constexpr Call<Address, Address, size_t, Handle> cuMemcpyAsync{"cuMemcpyAsync"};
inline constexpr Call<Address, std::uint8_t, size_t> cuMemsetD8{"cuMemsetD8_v2"};
inline constexpr Call<Address, std::uint32_t, size_t, Handle> cuMemsetD32Async{"cuMemsetD32Async"};
inline constexpr Call<Handle*, unsigned> cuStreamCreate{"cuStreamCreate"};
inline constexpr Call<Handle> cuStreamQuery{"cuStreamQuery"};
inline constexpr Call<Handle> cuStreamSynchronize{"cuStreamSynchronize"};
inline constexpr Call<Handle, Handle, unsigned> cuStreamWaitEvent{"cuStreamWaitEvent"};
inline constexpr Call<Handle> cuStreamDestroy{"cuStreamDestroy_v2"};
inline constexpr Call<Handle*, unsigned> cuEventCreate{"cuEventCreate"};
inline constexpr Call<Handle, Handle> cuEventRecord{"cuEventRecord"};
inline constexpr Call<Handle> cuEventQuery{"cuEventQuery"};
inline constexpr Call<Handle> cuEventSynchronize{"cuEventSynchronize"};
inline constexpr Call<Handle> cuEventDestroy{"cuEventDestroy_v2"};

inline constexpr Call<IpcHandle*, Address> cuIpcGetMemHandle{"cuIpcGetMemHandle"};
inline constexpr Call<Address*, IpcHandle, unsigned> cuIpcOpenMemHandle{"cuIpcOpenMemHandle_v2"};
inline constexpr Call<Address> cuIpcCloseMemHandle{"cuIpcCloseMemHandle"};

inline constexpr Call<size_t*, const VmmProperties*, int> cuMemGetAllocationGranularity{
    "cuMemGetAllocationGranularity"};
inline constexpr Call<Handle*, size_t, const VmmProperties*, std::uint64_t> cuMemCreate{"cuMemCreate"};
inline constexpr Call<Handle> cuMemRelease{"cuMemRelease"};
inline constexpr Call<Address*, size_t, size_t, Address, std::uint64_t> cuMemAddressReserve{
    "cuMemAddressReserve"};
inline constexpr Call<Address, size_t> cuMemAddressFree{"cuMemAddressFree"};
inline constexpr Call<Address, size_t, size_t, Handle, std::uint64_t> cuMemMap{"cuMemMap"};
inline constexpr Call<Address, size_t> cuMemUnmap{"cuMemUnmap"};
inline constexpr Call<Address, size_t, const VmmAccess*, size_t> cuMemSetAccess{"cuMemSetAccess"};

// The helpers below throw on any failure.
void must(Result result, Where where = Where::current());

/// Initialises the driver, and makes GPU 0's primary context current.
Handle start();
/// Runs the body in a new process, after start(). The test's own process never uses the driver, since a child
/// of fork could not use it then.
void on_gpu(const std::function<void()>& body);

Address allocate(size_t size);
std::span<std::byte> allocate_pinned(size_t size);
Handle make_stream(unsigned flags = non_blocking);
/// A new event, recorded on the stream.
Handle record(Handle stream);

/// Writes the seed's pattern, and waits until it is in the GPU.
void upload(Address address, size_t size, std::uint64_t seed);
Buffer download(Address address, size_t size);

/// A reservation in which each granule is mapped to an allocation of its own.
struct VmmRange {
    explicit VmmRange(size_t granules);
    void map(size_t granule) const;

    size_t granularity = 0;
    size_t size = 0;
    Address start = 0;
};

/// By cuPointerGetAttributes, which answers for any address.
std::uint64_t attribute(Attribute which, Address address);

inline Address address_of(const void* pointer) {
    return reinterpret_cast<Address>(pointer);
}

/// Whether the condition comes true within the rig's patience.
bool eventually(const std::function<bool()>& condition);

}  // namespace braid::test::cuda
