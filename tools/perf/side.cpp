#include "tools/perf/side.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <stdexcept>

#include "tools/host.hpp"

namespace braid::tools::perf {
namespace {

constexpr std::size_t most_links = 256;

std::string allowed_cpus() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return "";
    std::string list;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        const int first = cpu;
        while (CPU_ISSET(cpu + 1, &allowed)) ++cpu;
        list += fmt::format("{}{}", list.empty() ? "" : ",", first);
        if (cpu > first) list += fmt::format("-{}", cpu);
    }
    return list;
}

/// One list of the fields serves both directions.
template <class Visit, class Resize>
void visit_fields(Side& side, Visit visit, Resize resize) {
    const auto each = [&](auto&... field) { (visit(field), ...); };
    each(side.role, side.host, side.system, side.processor, side.cpus, side.device_setting,
         side.peer_timeout_ms, side.manual_progress, side.has_job_key, side.sleeps, side.memory,
         side.staged_bytes);
    resize(side.devices);
    for (Device& it : side.devices)
        each(it.name, it.address, it.bits_per_second, it.mtu, it.numa_node, it.detail);
    resize(side.links);
    for (LinkStatistics& it : side.links) {
        each(it.device, it.packets_sent, it.bytes_sent, it.packets_received, it.bytes_received,
             it.packets_resent, it.rdma_bytes_read, it.rdma_bytes_written);
    }
}

template <class Field>
decltype(auto) as_word(Field& field) {
    if constexpr (std::is_same_v<Field, std::string>) {
        return std::quoted(field);
    } else {
        return (field);
    }
}

}  // namespace

Side Side::here(std::string role, const Settings& settings, bool sleeps, const Channel& channel) {
    Side side{.role = std::move(role),
              .host = host_name(),
              .system = kernel_name(),
              .processor = processor_name(),
              .cpus = allowed_cpus(),
              .device_setting = settings.devices,
              .peer_timeout_ms = static_cast<std::uint64_t>(settings.peer_timeout.count()),
              .manual_progress = settings.progress == Progress::manual,
              .has_job_key = !settings.job_key.empty(),
              .sleeps = sleeps,
              .memory = channel.memory_kind() == MemoryKind::host ? "host" : "cuda",
              .staged_bytes = channel.staged_bytes(),
              .links = channel.links()};
    if (side.links.empty()) return side;
    for (Device& device : list_devices(settings)) {
        if (std::ranges::count(side.links, device.name, &LinkStatistics::device) == 0) continue;
        side.devices.push_back(std::move(device));
    }
    return side;
}

std::string Side::pack() const {
    std::ostringstream out;
    Side copy = *this;
    visit_fields(
        copy, [&](auto& field) { out << as_word(field) << ' '; },
        [&](auto& items) { out << items.size() << ' '; });
    return out.str();
}

Side Side::unpack(const std::string& text) {
    std::istringstream in(text);
    const auto resize = [&](auto& items) {
        std::size_t count = 0;
        in >> count;
        items.resize(std::min(count, most_links));
    };
    Side side;
    visit_fields(side, [&](auto& field) { in >> as_word(field); }, resize);
    if (!in) throw std::runtime_error("the peer is not this version of braid perf");
    return side;
}

}  // namespace braid::tools::perf
