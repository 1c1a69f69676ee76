#include "tools/info.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include "tools/json.hpp"
#include "tools/sizes.hpp"

namespace braid::tools {
namespace {

std::optional<std::uint64_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
    return limit.rlim_cur;
}

void print_field(const char* label, const std::string& value) {
    if (!value.empty()) fmt::print("  {:<16}{}\n", label, value);
}

void print_device(const Device& device) {
    const char* verdict = device.usable ? "not chosen" : "not usable";
    const std::string because = device.reason.empty() ? "" : ": " + device.reason;
    fmt::print("\n{:<17} {}\n", device.name, device.chosen ? "chosen" : verdict + because);
    print_field("address", device.address);
    print_field("PCI address", device.pci_address);
    if (device.numa_node >= 0) print_field("NUMA node", std::to_string(device.numa_node));
    if (device.bits_per_second > 0) {
        print_field("speed", fmt::format("{:g} Gb/s", static_cast<double>(device.bits_per_second) / 1e9));
    }
    if (device.mtu > 0) print_field("largest packet", fmt::format("{} B", device.mtu));
    print_field("driven with", device.detail);
}

void print_text(const HostInfo& host) {
    const Settings& settings = host.settings;
    const auto timeout = settings.peer_timeout.count();
    fmt::print("Braid {}\n", version());
    for (const Device& device : host.devices) print_device(device);

    fmt::print("\nSettings\n");
    print_field("devices", settings.devices.empty() ? "automatic" : settings.devices);
    print_field("peer timeout", timeout == 0 ? "never" : fmt::format("{} ms", timeout));
    print_field("progress", settings.progress == Progress::manual ? "manual" : "auto");
    print_field("job key", settings.job_key.empty() ? "none" : "set");

    fmt::print("\nLimits\n");
    print_field("message or RMA", format_size(max_transfer_size));
    print_field("inject", format_size(max_inject_size));
    print_field("atomic operand", format_size(max_atomic_size));
    print_field("scatter/gather", fmt::format("{} buffers", max_parts));
    print_field("locked memory",
                host.locked_memory ? format_size(*host.locked_memory) + " (ulimit -l)" : "unlimited");
}

}  // namespace

void show_info(const InfoOptions& options) {
    HostInfo host{.settings = Settings::from_environment(), .locked_memory = locked_memory_limit()};
    if (!options.devices.empty()) host.settings.devices = options.devices;
    host.devices = list_devices(host.settings);
    if (options.json) return fmt::print("{}", to_json(host));
    print_text(host);
}

}  // namespace braid::tools
