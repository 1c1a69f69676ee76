#include "driver/cuda/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <cstring>

#include <braid/status.hpp>

#include "driver/text.hpp"

namespace braid::driver::cuda {
namespace {

constexpr const char* soname = "libcuda.so.1";

Library functions{};

template <class Function>
void resolve(void* module, const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(module, name));
    if (function != nullptr) return;
    throw Error(Status::device_error,
                fmt::format("{} lacks {}; install an NVIDIA driver for CUDA 12.1 or later", soname, name));
}

Library load() {
    void* module = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (module == nullptr) {
        throw Error(Status::device_error,
                    fmt::format("cannot load the CUDA driver ({}); install the NVIDIA driver, or give the "
                                "container access to it",
                                dlerror()));
    }
    Library loaded{};
#define RESOLVE(name) resolve(module, "cu" #name, loaded.name)
    RESOLVE(GetErrorName);
    RESOLVE(DeviceGet);
    RESOLVE(DeviceGetPCIBusId);
    RESOLVE(DevicePrimaryCtxRetain);
    RESOLVE(DevicePrimaryCtxRelease_v2);
    RESOLVE(CtxPushCurrent_v2);
    RESOLVE(CtxPopCurrent_v2);
    RESOLVE(CtxGetCurrent);
    RESOLVE(CtxGetDevice);
    RESOLVE(CtxGetId);
    RESOLVE(CtxGetFlags);
    RESOLVE(CtxSetFlags);
    RESOLVE(PointerGetAttributes);
    RESOLVE(PointerSetAttribute);
    RESOLVE(MemGetHandleForAddressRange);
    RESOLVE(MemHostAlloc);
    RESOLVE(MemFreeHost);
    RESOLVE(MemcpyAsync);
    RESOLVE(ThreadExchangeStreamCaptureMode);
    RESOLVE(StreamCreate);
    RESOLVE(StreamSynchronize);
    RESOLVE(StreamDestroy_v2);
    RESOLVE(EventCreate);
    RESOLVE(EventRecord);
    RESOLVE(EventQuery);
    RESOLVE(EventDestroy_v2);
    RESOLVE(IpcGetMemHandle);
    RESOLVE(IpcOpenMemHandle_v2);
    RESOLVE(IpcCloseMemHandle);
#undef RESOLVE
    return loaded;
}

}  // namespace

const Library& load_library() {
    static const Library& loaded = functions = load();
    return loaded;
}

const Library& library() noexcept {
    return functions;
}

const Library* library_if_loaded() noexcept try {
    // A miss by dlopen would search the file system.
    bool is_loaded = false;
    dl_iterate_phdr(
        [](dl_phdr_info* module, std::size_t, void* found) {
            const bool is_driver = std::string_view(basename(module->dlpi_name)).starts_with("libcuda.so");
            return (*static_cast<bool*>(found) = is_driver) ? 1 : 0;
        },
        &is_loaded);
    return is_loaded ? &load_library() : nullptr;
} catch (const std::exception&) {
    return nullptr;
}

const char* name_of(Result result) noexcept {
    const char* name = nullptr;
    return library().GetErrorName(result, &name) == Result::success ? name : "an unknown error";
}

void check(Result result, const char* call) {
    if (result == Result::success) return;
    throw Error(Status::device_error, fmt::format("{} failed with {}", call, name_of(result)));
}

std::optional<std::string> current_gpu() {
    const Library* cu = library_if_loaded();
    ContextHandle context = nullptr;
    if (cu == nullptr || cu->CtxGetCurrent(&context) != Result::success || context == nullptr)
        return std::nullopt;
    int device = 0;
    std::array<char, 32> address{};
    const bool is_known = cu->CtxGetDevice(&device) == Result::success &&
                          cu->DeviceGetPCIBusId(address.data(), address.size(), device) == Result::success;
    return is_known ? std::optional(fold(address.data())) : std::nullopt;
}

}  // namespace braid::driver::cuda
