#include "tests/gpu-model/cuda.hpp"

#include <dlfcn.h>

#include <thread>

namespace braid::test::cuda {

void* find_symbol(const char* name, const char* library) {
    void* module = dlopen(library, RTLD_NOW);
    if (!module) throw std::runtime_error(dlerror());
    return dlsym(module, name);
}

void must(Result result, Where where) {
    if (result == ok) return;
    throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) +
                             ": CUDA error " + std::to_string(result));
}

Handle start() {
    Handle context = nullptr;
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxPushCurrent(context));
    return context;
}

void on_gpu(const std::function<void()>& body) {
    run_hosts(1, [&](Host&) {
        start();
        body();
    });
}

Address allocate(size_t size) {
    Address address = 0;
    must(cuMemAlloc(&address, size));
    return address;
}

std::span<std::byte> allocate_pinned(size_t size) {
    std::byte* bytes = nullptr;
    must(cuMemHostAlloc(&bytes, size, 0));
    return {bytes, size};
}

Handle make_stream(unsigned flags) {
    Handle stream = nullptr;
    must(cuStreamCreate(&stream, flags));
    return stream;
}

Handle record(Handle stream) {
    constexpr unsigned no_timing = 2;
    Handle event = nullptr;
    must(cuEventCreate(&event, no_timing));
    must(cuEventRecord(event, stream));
    return event;
}

void upload(Address address, size_t size, std::uint64_t seed) {
    must(cuMemcpy(address, address_of(pattern(size, seed).data()), size));
    must(cuStreamSynchronize(nullptr));
}

Buffer download(Address address, size_t size) {
    Buffer bytes(size);
    must(cuMemcpy(address_of(bytes.data()), address, size));
    return bytes;
}

VmmRange::VmmRange(size_t granules) {
    const VmmProperties properties;
    must(cuMemGetAllocationGranularity(&granularity, &properties, 0));
    size = granules * granularity;
    must(cuMemAddressReserve(&start, size, 0, 0, 0));
    for (size_t granule = 0; granule < granules; ++granule) map(granule);
}

void VmmRange::map(size_t granule) const {
    const VmmProperties properties;
    const VmmAccess access;
    const Address address = start + granule * granularity;
    Handle physical = nullptr;
    must(cuMemCreate(&physical, granularity, &properties, 0));
    must(cuMemMap(address, granularity, 0, physical, 0));
    must(cuMemRelease(physical));
    must(cuMemSetAccess(address, granularity, &access, 1));
}

std::uint64_t attribute(Attribute which, Address address) {
    // The narrower values land in its low bytes.
    std::uint64_t value = 0;
    void* place = &value;
    must(cuPointerGetAttributes(1, &which, &place, address));
    return value;
}

bool eventually(const std::function<bool()>& condition) {
    for (const auto deadline = Clock::now() + patience(); !condition();) {
        if (Clock::now() > deadline) return false;
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return true;
}

}  // namespace braid::test::cuda
