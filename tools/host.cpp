#include "tools/host.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <tuple>

namespace braid::tools {
namespace {

/// What follows `key` on the first line of the file that holds it.
std::string text_after(const std::string& key, const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        const std::size_t found = line.find(key);
        if (found == std::string::npos) continue;
        constexpr const char* padding = " \t:\"";
        line.erase(0, line.find_first_not_of(padding, found + key.size()));
        return line.erase(line.find_last_not_of(padding) + 1);
    }
    return {};
}

std::string first_line_of(const std::string& path) {
    return text_after("", path);
}

/// The library reads the topology under SYSFS_PATH, if that is set.
std::string about_nodes(const std::string& name) {
    const char* root = std::getenv("SYSFS_PATH");
    return first_line_of(fmt::format("{}/devices/system/node/{}", root && *root ? root : "/sys", name));
}

/// Behind a switch, a device has above it a root port, an upstream port and a downstream port.
std::string pcie_switch_of(const Device& device) {
    return device.pci_bridges.size() >= 3 ? device.pci_bridges[1] : "";
}

utsname system_names() {
    utsname names{};
    uname(&names);
    return names;
}

std::string processors() {
    const std::string model = processor_name();
    return fmt::format("{}{}{}", sysconf(_SC_NPROCESSORS_ONLN), model.empty() ? "" : " x ", model);
}

/// Its file is libibverbs.so.1.ABI.RELEASE.
std::string rdma_core_release() {
    const std::string version = text_after("/libibverbs.so.1.", "/proc/self/maps");
    return version.substr(version.find('.') + 1);
}

}  // namespace

std::string host_name() {
    return system_names().nodename;
}

std::string kernel_name() {
    const utsname names = system_names();
    return fmt::format("{} {} {}", names.sysname, names.release, names.machine);
}

std::string processor_name() {
    return text_after("model name", "/proc/cpuinfo");
}

bool is_rdma(const Device& device) {
    return device.name.starts_with("verbs:") || device.name.starts_with("efa:");
}

std::vector<Fact> describe_host(const std::vector<Device>& devices) {
    const bool is_on_model = !text_after("/libbraid-efa-model", "/proc/self/maps").empty();
    std::vector<Fact> facts = {
        {"system", text_after("PRETTY_NAME=", "/etc/os-release")},
        {"kernel", kernel_name()},
        {"machine", first_line_of("/sys/class/dmi/id/product_name")},  // On EC2, the instance type.
        {"processors", processors()},
        {"NUMA nodes", about_nodes("online")},
        {"rdma-core", rdma_core_release()},
        {"efa module",
         is_on_model ? "none: this is Braid's EFA model" : first_line_of("/sys/module/efa/version")},
    };
    for (const Device& device : devices) {
        if (!is_rdma(device) || is_on_model) continue;
        const std::string name = device.name.substr(device.name.find(':') + 1);
        facts.push_back({name + " model", first_line_of("/sys/class/infiniband/" + name + "/device/device")});
        facts.push_back({name + " firmware", first_line_of("/sys/class/infiniband/" + name + "/fw_ver")});
    }
    std::erase_if(facts, [](const Fact& fact) { return fact.value.empty(); });
    return facts;
}

std::vector<NicGroup> describe_topology(std::vector<Device> devices) {
    std::erase_if(devices, [](const Device& device) { return !is_rdma(device); });
    std::ranges::sort(devices, {}, [](const Device& nic) {
        return std::tuple(nic.numa_node, pcie_switch_of(nic), nic.pci_address, nic.name);
    });
    std::vector<NicGroup> groups;
    for (const Device& nic : devices) {
        const std::string above = pcie_switch_of(nic);
        if (groups.empty() || groups.back().numa_node != nic.numa_node ||
            groups.back().pcie_switch != above) {
            groups.push_back(
                {nic.numa_node, about_nodes(fmt::format("node{}/cpulist", nic.numa_node)), above, {}});
        }
        groups.back().nics.push_back(nic);
    }
    return groups;
}

std::optional<std::uint64_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
    return limit.rlim_cur;
}

}  // namespace braid::tools
