#include "driver/dpdk/loader.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <braid/status.hpp>

namespace braid::driver::dpdk {
namespace {

constexpr const char* module_name = "libbraid-dpdk.so";

/// Beside the file that holds this code, so that an installation can be moved. A program that links Braid
/// statically falls back on the dynamic linker's search.
std::string module_path() {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&module_path), &self);
    const std::string_view file = self.dli_fname != nullptr ? self.dli_fname : "";
    const std::size_t slash = file.rfind('/');
    if (slash == std::string_view::npos) return module_name;
    constexpr const char* installed = "braid";
    constexpr const char* build_tree = "driver/dpdk";
    for (const char* folder : {installed, build_tree}) {
        std::string path = fmt::format("{}/{}/{}", file.substr(0, slash), folder, module_name);
        if (access(path.c_str(), F_OK) == 0) return path;
    }
    return module_name;
}

const Module& load() {
    const std::string path = module_path();
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);  // Never closed: the EAL cannot restart.
    const auto* module =
        static_cast<const Module*>(library != nullptr ? dlsym(library, module_symbol) : nullptr);
    if (module == nullptr) {
        throw Error(
            Status::device_error,
            fmt::format("cannot load Braid's DPDK module: {}; install DPDK's libraries, and keep {} in "
                        "the folder braid/ beside libbraid.so",
                        dlerror(), module_name));
    }
    if (module->version != std::string_view(BRAID_VERSION)) {
        throw Error(Status::device_error,
                    fmt::format("{} belongs to Braid {}, not to {}; install Braid again", path,
                                module->version, BRAID_VERSION));
    }
    return *module;
}

}  // namespace

const Module& load_module() {
    static const Module& module = load();
    return module;
}

}  // namespace braid::driver::dpdk
