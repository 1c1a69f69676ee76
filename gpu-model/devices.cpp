// Entry points: initialisation and devices.
#include <glob.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

/// For GPUs that no sysfs tree shows. No real device is likely to be in it.
constexpr unsigned unlisted_pci_domain = 0xfe;

bool parse_pci_address(const char* text, Gpu& gpu) {
    return std::sscanf(text, "%x:%x:%x", &gpu.pci_domain, &gpu.pci_bus, &gpu.pci_device) == 3;
}

std::string first_word_of(const std::string& path) {
    std::string word;
    std::ifstream(path) >> word;
    return word;
}

/// NVIDIA's 3D controllers in the EFA model's sysfs tree, in the order of their addresses.
std::vector<Gpu> gpus_in_sysfs() {
    const char* root = std::getenv("SYSFS_PATH");
    if (!root) return {};
    std::vector<Gpu> gpus;
    glob_t functions{};
    glob((std::string(root) + "/bus/pci/devices/*").c_str(), 0, nullptr, &functions);
    for (std::size_t i = 0; i < functions.gl_pathc; ++i) {
        const std::string path = functions.gl_pathv[i];
        if (first_word_of(path + "/vendor") != "0x10de" || first_word_of(path + "/class") != "0x030200")
            continue;
        if (Gpu gpu; parse_pci_address(basename(path.c_str()), gpu)) gpus.push_back(gpu);
    }
    globfree(&functions);
    return gpus;
}

/// As in the real driver, CUDA_VISIBLE_DEVICES counts up to its first entry that names no GPU.
std::vector<Gpu> visible_gpus(std::uint32_t count) {
    std::vector<Gpu> all = gpus_in_sysfs();
    while (all.size() < count) all.push_back({unlisted_pci_domain, static_cast<unsigned>(all.size())});
    all.resize(count);
    const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
    if (!chosen) return all;
    std::vector<Gpu> visible;
    std::istringstream list(chosen);
    for (std::uint32_t index = 0; list >> index && index < count; list.ignore())
        visible.push_back(all[index]);
    return visible;
}

Settings checked_settings() try {
    return Settings::from_environment();
} catch (const std::runtime_error& error) {
    complain(error.what());
    throw Refusal{Result::invalid_value};
}

bool descends_from_initialized(const Machine& machine) {
    const Machine* parent = machine.inherited;
    return parent && (parent->is_initialized || descends_from_initialized(*parent));
}

/// Those of an H100, for what concerns memory. All others are 0.
int attribute_of(const Gpu& gpu, DeviceAttribute attribute, const Settings& settings) {
    using enum DeviceAttribute;
    constexpr int ordered_for_the_owner = 100;
    switch (attribute) {
    case pci_domain: return gpu.pci_domain;
    case pci_bus: return gpu.pci_bus;
    case pci_device: return gpu.pci_device;
    case warp_size: return 32;
    case multiprocessors: return 132;
    case copy_engines: return 3;
    case capability_major: return 9;
    case rdma_write_ordering: return ordered_for_the_owner;
    case dmabuf: return settings.dmabuf;
    case can_map_host_memory:
    case unified_addressing:
    case managed_memory:
    case concurrent_managed_access:
    case host_register:
    case vmm:
    case rdma_with_vmm:
    case rdma:
    case rdma_flush_options: return 1;
    default: return 0;
    }
}

}  // namespace

Result cuInit(unsigned flags) {
    return enter(needs_no_init, [&](Call& call) {
        Machine& machine = call.machine;
        require(flags == 0);
        if (machine.is_initialized) return;
        machine.settings = checked_settings();
        if (descends_from_initialized(machine) && !machine.settings.init_after_fork) {
            complain(
                "cuInit fails in a child of a process that had called it; fork first, or set "
                "init-after-fork=on in GPU_MODEL");
            throw Refusal{Result::not_initialized};
        }
        machine.gpus = visible_gpus(machine.settings.gpus);
        require(!machine.gpus.empty(), Result::no_device);
        for (Gpu& gpu : machine.gpus) gpu.primary = machine.new_handle();
        machine.forbids_braid = !machine.settings.braid_calls;
        machine.is_initialized = true;
    });
}

Result cuDriverGetVersion(int* version) {
    return enter(harmless | needs_no_init, [&](Call&) { out(version) = cuda_version; });
}

Result cuDeviceGetCount(int* count) {
    return enter(harmless, [&](Call& call) { out(count) = call.machine.gpus.size(); });
}

Result cuDeviceGet(int* device, int ordinal) {
    return enter(harmless, [&](Call& call) {
        call.gpu(ordinal);
        out(device) = ordinal;
    });
}

Result cuDeviceGetName(char* name, int size, int device) {
    return enter(harmless, [&](Call& call) {
        call.gpu(device);
        require(name && size > 0);
        std::snprintf(name, size, "Braid GPU model");
    });
}

Result cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
    return enter(harmless, [&](Call& call) {
        call.gpu(device);
        out(bytes) = memory_of_a_gpu;
    });
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int device) {
    return enter(harmless, [&](Call& call) {
        require(attribute > DeviceAttribute{0} && attribute <= DeviceAttribute::last);
        out(value) = attribute_of(call.gpu(device), attribute, call.machine.settings);
    });
}

// In upper case, unlike sysfs.
Result cuDeviceGetPCIBusId(char* text, int size, int device) {
    return enter(harmless, [&](Call& call) {
        const Gpu& gpu = call.gpu(device);
        require(text && size > 0);
        std::snprintf(text, size, "%04X:%02X:%02X.0", gpu.pci_domain, gpu.pci_bus, gpu.pci_device);
    });
}

Result cuDeviceGetByPCIBusId(int* device, const char* text) {
    return enter(harmless, [&](Call& call) {
        Gpu wanted;
        require(text && parse_pci_address(text, wanted));
        const std::vector<Gpu>& gpus = call.machine.gpus;
        const auto found = std::ranges::find_if(gpus, [&](const Gpu& gpu) {
            return gpu.pci_domain == wanted.pci_domain && gpu.pci_bus == wanted.pci_bus &&
                   gpu.pci_device == wanted.pci_device;
        });
        require(found != gpus.end(), Result::invalid_device);
        out(device) = found - gpus.begin();
    });
}

Result cuDeviceCanAccessPeer(int* can_access, int device, int peer) {
    return enter(harmless, [&](Call& call) { out(can_access) = &call.gpu(device) != &call.gpu(peer); });
}

// The EFA model's writes are visible as soon as they complete.
Result cuFlushGPUDirectRDMAWrites(int target, int scope) {
    constexpr int to_owner = 100, to_all_devices = 200;
    return enter(needs_context | blocks,
                 [&](Call&) { require(target == 0 && (scope == to_owner || scope == to_all_devices)); });
}

}  // namespace gpu_model
