#include "tools/cuda.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>

#include "tools/sizes.hpp"

namespace braid::tools::cuda {
namespace {

// The declarations follow the CUDA Driver API reference.
using Result = int;
using DevicePointer = unsigned long long;
constexpr Result success = 0;

void* load_driver() {
    if (void* module = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) return module;
    throw std::runtime_error(fmt::format("there is no CUDA driver ({})", dlerror()));
}

/// The arguments must have just the types that the driver's function takes. Throws if that is missing.
template <class... Arguments>
Result call(const char* name, Arguments... arguments) {
    static void* const module = load_driver();
    const auto function = reinterpret_cast<Result (*)(Arguments...)>(dlsym(module, name));
    if (function == nullptr) throw std::runtime_error(fmt::format("the CUDA driver lacks {}", name));
    return function(arguments...);
}

void require(Result result, std::string_view otherwise) {
    if (result == success) return;
    const char* name = nullptr;
    const bool is_known = call("cuGetErrorName", result, &name) == success;
    throw std::runtime_error(
        fmt::format("{} ({})", otherwise, is_known ? name : fmt::format("CUDA error {}", result)));
}

void* retain_context() {
    constexpr const char* no_gpu = "the CUDA driver finds no usable GPU";
    int device = 0;
    void* context = nullptr;
    require(call("cuInit", 0U), no_gpu);
    require(call("cuDeviceGet", &device, 0), no_gpu);
    require(call("cuDevicePrimaryCtxRetain", &context, device), "the GPU gives this process no context");
    return context;
}

DevicePointer pointer_to(ConstBytes bytes) {
    return reinterpret_cast<std::uintptr_t>(bytes.data());
}

}  // namespace

void open() {
    static void* const context = retain_context();
    require(call("cuCtxSetCurrent", context), "cannot use the GPU's context");
}

Memory::Memory(std::size_t size) {
    open();
    DevicePointer first = 0;
    require(call("cuMemAlloc_v2", &first, size), "cannot allocate " + format_size(size) + " on the GPU");
    bytes_ = {reinterpret_cast<std::byte*>(first), size};
}

Memory::~Memory() {
    try {
        require(call("cuMemFree_v2", pointer_to(bytes_)), "cannot free memory of the GPU");
    } catch (const std::exception& error) {
        std::fprintf(stderr, "braid: %s\n", error.what());
    }
}

void copy_to_gpu(Bytes to, ConstBytes from) {
    if (from.empty()) return;
    constexpr const char* failure = "cannot copy to the GPU";
    require(call("cuMemcpyHtoD_v2", pointer_to(to), from.data(), from.size()), failure);
    // A copy from pageable memory may return before its bytes have arrived. It runs on the null stream.
    require(call("cuStreamSynchronize", static_cast<void*>(nullptr)), failure);
}

void copy_to_host(Bytes to, ConstBytes from) {
    if (from.empty()) return;
    require(call("cuMemcpyDtoH_v2", to.data(), pointer_to(from), from.size()), "cannot copy from the GPU");
}

}  // namespace braid::tools::cuda
