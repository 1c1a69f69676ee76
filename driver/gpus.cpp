#include "driver/gpus.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <braid/status.hpp>

#include "driver/log.hpp"
#include "driver/sysfs.hpp"
#include "driver/text.hpp"

namespace braid::driver {
namespace {

struct PciAddress {
    std::optional<std::uint64_t> domain{};
    std::uint64_t bus = 0;
    std::uint64_t device = 0;
    std::uint64_t function = 0;

    auto operator<=>(const PciAddress&) const = default;
};

/// "[DOMAIN:]BUS:DEVICE[.FUNCTION]", in hexadecimal numbers of any width.
std::optional<PciAddress> parse_pci_address(std::string_view text) {
    const std::vector<std::string_view> halves = split(text, '.');
    std::vector<std::string_view> fields = split(halves.front(), ':');
    if (halves.size() > 2 || fields.size() < 2 || fields.size() > 3) return std::nullopt;
    fields.push_back(halves.size() == 2 ? halves.back() : "0");

    std::vector<std::uint64_t> numbers;
    for (const std::string_view field : fields) {
        const std::optional<std::uint64_t> number = parse_number(field, 16);
        if (!number) return std::nullopt;
        numbers.push_back(*number);
    }
    if (numbers.size() == 3) return PciAddress{std::nullopt, numbers[0], numbers[1], numbers[2]};
    return PciAddress{numbers[0], numbers[1], numbers[2], numbers[3]};
}

/// Empty unless just one GPU has the address. One without a domain could fit several.
std::optional<std::size_t> index_by_address(const std::vector<GpuSlot>& gpus, std::string_view text) {
    const std::optional<PciAddress> wanted = parse_pci_address(text);
    if (!wanted) return std::nullopt;
    const auto fits = [&](const GpuSlot& gpu) {
        std::optional<PciAddress> address = parse_pci_address(gpu.pci_address);
        if (address && !wanted->domain) address->domain.reset();
        return address == wanted;
    };
    if (std::ranges::count_if(gpus, fits) != 1) return std::nullopt;
    return std::ranges::find_if(gpus, fits) - gpus.begin();
}

[[noreturn]] void refuse(std::string_view setting, const std::vector<GpuSlot>& gpus) {
    std::string choices;
    for (std::size_t i = 0; i < gpus.size(); ++i)
        choices += fmt::format("{} or {}, ", i, gpus[i].pci_address);
    choices = gpus.empty() ? "sysfs shows no NVIDIA GPU on this host, so unset it"
                           : "the choices are " + choices + "and none";
    throw Error(Status::invalid_argument, fmt::format("BRAID_GPU is '{}'; {}", setting, choices));
}

}  // namespace

std::vector<GpuSlot> find_gpus() {
    constexpr std::string_view nvidia = "0x10de";
    // Display controllers. NVIDIA's NVSwitches and audio functions are of other classes.
    constexpr std::string_view display_class = "0x03";

    std::vector<GpuSlot> gpus;
    for (const std::string& address : sysfs::entries(sysfs::path("bus/pci/devices"))) {
        const auto read = [&](std::string_view attribute) {
            return sysfs::read_attribute(
                sysfs::path(fmt::format("bus/pci/devices/{}/{}", address, attribute)));
        };
        if (read("vendor") != nvidia || !read("class").starts_with(display_class)) continue;
        const std::optional<std::uint64_t> node = parse_number(read("numa_node"));
        gpus.push_back({address, node ? static_cast<int>(*node) : -1, sysfs::pci_bridges(address)});
    }
    // A domain may have more than four digits.
    std::ranges::sort(gpus, {}, [](const GpuSlot& gpu) { return parse_pci_address(gpu.pci_address); });
    return gpus;
}

std::optional<GpuChoice> choose_gpu(std::string_view setting, const std::optional<std::string>& current) {
    const std::string name = fold(setting);
    if (name == "none" || (name.empty() && !current)) return std::nullopt;

    std::vector<GpuSlot> gpus = find_gpus();
    std::optional<std::size_t> index = parse_number(name);
    if (!index) index = index_by_address(gpus, name.empty() ? *current : name);
    if (index && *index < gpus.size()) return GpuChoice{std::move(gpus), *index};
    if (!name.empty()) refuse(setting, gpus);
    logf(LogLevel::debug, "sysfs does not show the GPU {}, so it plays no part in choosing NICs", *current);
    return std::nullopt;
}

Nearness nearness(const GpuSlot& gpu, const Device& nic) {
    const auto first_own = std::ranges::mismatch(gpu.pci_bridges, nic.pci_bridges).in1;
    return {.shared_bridges = static_cast<std::size_t>(first_own - gpu.pci_bridges.begin()),
            .shares_node = gpu.numa_node >= 0 && gpu.numa_node == nic.numa_node};
}

std::vector<const Device*> nearest_nics(const GpuSlot& gpu, std::span<const Device* const> nics) {
    Nearness best;
    for (const Device* nic : nics) best = std::max(best, nearness(gpu, *nic));
    std::vector<const Device*> nearest;
    for (const Device* nic : nics) {
        if (nearness(gpu, *nic) == best) nearest.push_back(nic);
    }
    return nearest;
}

}  // namespace braid::driver
