#include "tools/info.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include <braid/endpoint.hpp>

#include "tools/json.hpp"
#include "tools/sizes.hpp"
#include "tools/text.hpp"

namespace braid::tools {
namespace {

bool is_in_this_build(const std::string& kind, Settings settings) {
    settings.devices = kind;
    try {
        list_devices(settings);
    } catch (const Error& error) {
        return error.status() != Status::invalid_argument;
    }
    return true;
}

/// Without its kernel module or its driver in Braid, a NIC is not even listed as unusable.
std::vector<AbsentKind> absent_kinds(const HostInfo& host) {
    std::vector<AbsentKind> absent = {
        {"efa", "on EC2, attach an EFA interface to the instance and run 'modprobe efa'"},
        {"verbs", "if there is an RDMA NIC, load its kernel module, such as mlx5_ib"},
        {"dpdk", "it takes an Ethernet NIC, or an Ethernet interface that is up"},
    };
    std::erase_if(absent, [&](const AbsentKind& candidate) {
        const auto is_one = [&](const Device& device) {
            return device.name.starts_with(candidate.kind + ":");
        };
        return std::ranges::any_of(host.devices, is_one);
    });
    for (auto& [kind, reason] : absent) {
        if (!is_in_this_build(kind, host.settings))
            reason = fmt::format("this build has no driver; configure with -D{}=enabled", kind);
    }
    return absent;
}

void print_field(const std::string& label, const std::string& value) {
    if (!value.empty()) fmt::print("  {:<15} {}\n", printable(label), printable(value));
}

void print_device(const Device& device) {
    const char* verdict = device.usable ? "not chosen" : "not usable";
    const std::string because = device.reason.empty() ? "" : ": " + device.reason;
    fmt::print("\n{:<17} {}\n", printable(device.name),
               device.chosen ? "chosen" : verdict + printable(because));
    print_field("because", device.why_chosen);
    print_field("address", device.address);
    print_field("PCI address", device.pci_address);
    if (device.numa_node >= 0 || !device.pci_address.empty())
        print_field("NUMA node", device.numa_node >= 0 ? std::to_string(device.numa_node) : "unknown");
    if (device.bits_per_second > 0) {
        print_field("speed", fmt::format("{:g} Gb/s", static_cast<double>(device.bits_per_second) / 1e9));
    }
    if (device.mtu > 0) print_field("largest packet", fmt::format("{} B", device.mtu));
    print_field("driven with", device.detail);
    if (is_rdma(device) && device.usable)
        print_field("GPU memory", device.reaches_gpus ? "reached directly" : "not reached directly");
}

void print_topology(const std::vector<NicGroup>& groups) {
    if (!groups.empty()) fmt::print("\nTopology (* is chosen)\n");
    std::optional<int> node;
    for (const NicGroup& group : groups) {
        if (std::exchange(node, group.numa_node) != group.numa_node) {
            fmt::print("  NUMA node {}{}\n",
                       group.numa_node >= 0 ? std::to_string(group.numa_node) : "unknown",
                       group.cpus.empty() ? "" : ", CPUs " + printable(group.cpus));
        }
        const std::string above = group.pcie_switch.empty() ? "no switch" : "switch " + group.pcie_switch;
        std::string line = fmt::format("    {:<20}", above);
        for (const Device& nic : group.nics) line += fmt::format(" {}{}", nic.name, nic.chosen ? "*" : "");
        fmt::print("{}\n", printable(line));
    }
}

void print_gpus(const std::vector<Gpu>& gpus) {
    if (gpus.empty()) fmt::print("\n{:<17} none found: sysfs shows no NVIDIA GPU\n", "GPU");
    for (std::size_t i = 0; i < gpus.size(); ++i) {
        const Gpu& gpu = gpus[i];
        const std::string nics = fmt::to_string(fmt::join(gpu.nearest_nics, " "));
        fmt::print("\nGPU {}\n", i);
        print_field("PCI address", gpu.pci_address);
        print_field("NUMA node", gpu.numa_node >= 0 ? std::to_string(gpu.numa_node) : "unknown");
        print_field("nearest NICs", nics.empty() ? "none: there is no usable RDMA NIC" : nics);
    }
}

void print_text(const HostInfo& host) {
    const Settings& settings = host.settings;
    const auto timeout = settings.peer_timeout.count();
    fmt::print("Braid {}\n", version());
    for (const Device& device : host.devices) print_device(device);
    for (const auto& [kind, reason] : host.absent) fmt::print("\n{:<17} none found: {}\n", kind, reason);
    print_gpus(host.gpus);
    print_topology(host.topology);

    fmt::print("\nHost\n");
    for (const Fact& fact : host.facts) print_field(fact.label, fact.value);

    fmt::print("\nSettings\n");
    print_field("devices", settings.devices.empty() ? "automatic" : settings.devices);
    print_field("peer timeout", timeout == 0 ? "never" : fmt::format("{} ms", timeout));
    print_field("progress", settings.progress == Progress::manual ? "manual" : "auto");
    print_field("job key", settings.job_key.empty() ? "none" : "set");
    print_field("capture", settings.capture.empty() ? "off" : settings.capture);
    print_field("memory cache",
                settings.registration_cache == 0
                    ? "off"
                    : fmt::format("up to {} MiB stay registered", settings.registration_cache >> 20));
    print_field("GPU", settings.gpu.empty() ? "that of the program's CUDA context" : settings.gpu);
    print_field("GPU path", name_of(settings.gpu_path));

    fmt::print("\nLimits\n");
    print_field("message or RMA", format_size(max_transfer_size));
    print_field("inject", format_size(max_inject_size));
    print_field("atomic operand", format_size(max_atomic_size));
    print_field("scatter/gather", fmt::format("{} buffers", max_parts));
    const EndpointOptions defaults;
    print_field("under way", fmt::format("{} operations by default, {} at most", defaults.transmit_depth,
                                         max_transmit_depth));
    print_field("unexpected",
                fmt::format("{} and {} messages by default", format_size(defaults.unexpected_bytes),
                            defaults.unexpected_messages));
    print_field("locked memory",
                host.locked_memory ? format_size(*host.locked_memory) + " (ulimit -l)" : "unlimited");
}

}  // namespace

const char* name_of(GpuPath path) {
    if (path == GpuPath::automatic) return "auto";
    return path == GpuPath::direct ? "direct" : "staged";
}

void show_info(const InfoOptions& options) {
    HostInfo host{.settings = Settings::from_environment(), .locked_memory = locked_memory_limit()};
    if (!options.devices.empty()) host.settings.devices = options.devices;
    host.devices = list_devices(host.settings);
    host.absent = absent_kinds(host);
    host.topology = describe_topology(host.devices);
    host.gpus = list_gpus(host.settings);
    host.facts = describe_host(host.devices);
    if (options.json) return fmt::print("{}", to_json(host));
    print_text(host);
}

}  // namespace braid::tools
