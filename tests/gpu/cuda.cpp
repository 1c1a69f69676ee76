#include "tests/gpu/cuda.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace braid::test::cuda {

void* symbol(const char* name) {
    static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) throw std::runtime_error("this test needs libcuda.so.1, or the GPU stand-in");
    void* found = ::dlsym(library, name);
    if (found == nullptr) throw std::runtime_error(std::string("libcuda.so.1 has no ") + name);
    return found;
}

void check(int result, const char* name) {
    if (result != 0) throw std::runtime_error(std::string(name) + " returned " + std::to_string(result));
}

void start() {
    static void* const context = [] {
        int device = 0;
        void* primary = nullptr;
        call("cuInit", 0U);
        call("cuDeviceGet", &device, 0);
        call("cuDevicePrimaryCtxRetain", &primary, device);
        return primary;
    }();
    call("cuCtxSetCurrent", context);
}

int export_dmabuf(std::span<std::byte> memory) {
    constexpr int dmabuf_handle = 1;
    int descriptor = -1;
    call("cuMemGetHandleForAddressRange", &descriptor, memory.data(), memory.size(), dmabuf_handle, 0ULL);
    return descriptor;
}

}  // namespace braid::test::cuda

namespace braid::test {
namespace {

struct Location {
    int type = 1;  // A device.
    int ordinal = 0;
};

/// CUmemAllocationProp.
struct VmmProperties {
    int type = 1;  // Pinned.
    int handle_types = 0;
    Location location{};
    void* windows_only = nullptr;
    unsigned char compression = 0;
    unsigned char is_rdma_capable = 0;
    std::array<unsigned char, 6> unused{};
};

/// CUmemAccessDesc.
struct VmmAccess {
    Location location{};
    int flags = 3;  // Read and write.
};

bool has_vmm_rdma() {
    constexpr int gpu_direct_rdma_with_vmm = 110;
    int value = 0;
    cuda::call("cuDeviceGetAttribute", &value, gpu_direct_rdma_with_vmm, 0);
    return value != 0;
}

}  // namespace

std::byte* cuda::reserve(std::size_t size) {
    std::byte* start = nullptr;
    call("cuMemAddressReserve", &start, size, std::size_t{0}, 0ULL, 0ULL);
    return start;
}

void cuda::map_new(std::span<std::byte> addresses) {
    const VmmProperties properties{.is_rdma_capable = has_vmm_rdma()};
    const VmmAccess access;
    unsigned long long handle = 0;
    call("cuMemCreate", &handle, addresses.size(), &properties, 0ULL);
    call("cuMemMap", addresses.data(), addresses.size(), std::size_t{0}, handle, 0ULL);
    call("cuMemRelease", handle);
    call("cuMemSetAccess", addresses.data(), addresses.size(), &access, std::size_t{1});
}

const char* name_of(Memory memory) {
    constexpr std::array names{"Host", "Device", "Managed", "Vmm"};
    return names.at(static_cast<std::size_t>(memory));
}

Allocation::Allocation(Memory memory, std::size_t size) : memory_(memory), size_(size) {
    allocate();
}

Allocation::~Allocation() {
    EXPECT_NO_THROW({
        free();
        if (reserved_ != 0) cuda::call("cuMemAddressFree", data_, reserved_);
    });
}

void Allocation::allocate() {
    constexpr unsigned attach_global = 1;
    if (memory_ != Memory::host) cuda::start();
    switch (memory_) {
    case Memory::host: data_ = new std::byte[size_]; break;
    case Memory::device: cuda::call("cuMemAlloc_v2", &data_, size_); break;
    case Memory::managed: cuda::call("cuMemAllocManaged", &data_, size_, attach_global); break;
    case Memory::vmm: map_vmm(); break;
    }
    is_allocated_ = true;
    clear();
}

void Allocation::map_vmm() {
    const VmmProperties properties{.is_rdma_capable = has_vmm_rdma()};
    if (reserved_ == 0) {
        std::size_t granule = 0;
        cuda::call("cuMemGetAllocationGranularity", &granule, &properties, 0);
        reserved_ = (size_ + granule - 1) / granule * granule;
        data_ = cuda::reserve(reserved_);
    }
    cuda::map_new({data_, reserved_});
}

void Allocation::free() {
    if (!std::exchange(is_allocated_, false)) return;
    if (memory_ == Memory::host) {
        delete[] data_;
    } else if (memory_ == Memory::vmm) {
        cuda::call("cuMemUnmap", data_, reserved_);
    } else {
        cuda::call("cuMemFree_v2", data_);
    }
}

bool Allocation::renew() {
    const auto before = reinterpret_cast<std::uintptr_t>(data_);
    free();
    allocate();
    return reinterpret_cast<std::uintptr_t>(data_) == before;
}

void Allocation::assign(std::span<const std::byte> contents) {
    if (memory_ == Memory::host) {
        std::ranges::copy(contents, data_);
        return;
    }
    cuda::call("cuMemcpyHtoD_v2", data_, contents.data(), contents.size());
    // A copy from pageable memory may return before it has reached the device. This waits for the default
    // stream alone, so it cannot hide a copy of Braid's that is late.
    cuda::call("cuStreamSynchronize", static_cast<void*>(nullptr));
}

Buffer Allocation::contents() const {
    if (memory_ == Memory::host) return {data_, data_ + size_};
    Buffer copy(size_);
    cuda::call("cuMemcpyDtoH_v2", copy.data(), data_, size_);
    return copy;
}

}  // namespace braid::test
