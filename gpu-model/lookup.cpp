// Entry points: finding functions, and the names of errors.
#include <dlfcn.h>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"
#include "gpu-model/errors.hpp"

namespace gpu_model {
namespace {

/// A function whose parameters changed: from this version of CUDA on, the name means this symbol.
struct Revision {
    std::string_view name;
    int since;
    const char* suffix;
};

/// Newest first. Any other name means its "_v2" if there is one.
constexpr Revision revisions[] = {
    {"cuCtxCreate", 12050, "_v4"}, {"cuCtxCreate", 11040, "_v3"},      {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxGetDevice", 0, ""},     {"cuCtxSynchronize", 13000, "_v2"}, {"cuGetProcAddress", 12000, "_v2"},
    {"cuGetProcAddress", 0, ""},
};

void* own_symbol(const std::string& name) {
    static void* const self = [] {
        Dl_info module{};
        dladdr(revisions, &module);
        return dlopen(module.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    }();
    return name.starts_with("cu") ? dlsym(self, name.c_str()) : nullptr;
}

void* find_function(const std::string& name, int version) {
    for (const Revision& revision : revisions) {
        if (revision.name == name && version >= revision.since) return own_symbol(name + revision.suffix);
    }
    void* second = own_symbol(name + "_v2");
    return second ? second : own_symbol(name);
}

void look_up(Call& call, const char* name, void** function, int version) {
    require(name && function && version <= cuda_version);
    // A library's constructor may call the driver while it holds the loader's lock.
    call.lock.unlock();
    *function = find_function(name, version);
    if (!*function)
        complain("the stand-in lacks " + std::string(name) + " of CUDA " + std::to_string(version));
}

void describe(Result result, const char* ErrorText::* field, const char** text) {
    const ErrorText* found = text_of(result);
    out(text) = found ? found->*field : nullptr;
    require(found != nullptr);
}

}  // namespace

Result cuGetProcAddress(const char* name, void** function, int version, std::uint64_t /*flags*/) {
    return enter(harmless | needs_no_init, [&](Call& call) {
        look_up(call, name, function, version);
        require(*function != nullptr, Result::not_found);
    });
}

Result cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t /*flags*/,
                           int* is_missing) {
    return enter(harmless | needs_no_init, [&](Call& call) {
        look_up(call, name, function, version);
        if (is_missing) *is_missing = *function == nullptr;
    });
}

Result cuGetErrorName(Result result, const char** name) {
    return enter(harmless | needs_no_init, [&](Call&) { describe(result, &ErrorText::driver_name, name); });
}

Result cuGetErrorString(Result result, const char** text) {
    return enter(harmless | needs_no_init, [&](Call&) { describe(result, &ErrorText::description, text); });
}

}  // namespace gpu_model
