#include "driver/dpdk/module/arguments.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <numeric>

#include <braid/status.hpp>

namespace braid::driver::dpdk {
namespace {

using Arguments = std::map<std::string, std::string>;

/// A packet socket's ring is made of blocks of whole pages, and DPDK expects no gaps between its frames.
unsigned block_size(const NicRequest& request) {
    return std::lcm(2 * slot_size(request), static_cast<unsigned>(getpagesize()));
}

/// Only the kernel knows what is locked already, and whether CAP_IPC_LOCK counts in this user namespace.
/// Pages that cannot be accessed are checked against the limit, but not allocated.
bool may_lock(std::size_t size) {
    void* const mapping = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    return mapping != MAP_FAILED && munmap(mapping, size) == 0;
}

Arguments own_arguments(const NicRequest& request, std::uint16_t ring_length) {
    const unsigned slot = slot_size(request);
    switch (request.kind) {
    case Kind::pci: return {};
    // Only frames that pass the qdisc are shown to the interface's other packet sockets: to other processes.
    case Kind::af_packet:
        return {{"iface", request.target},
                {"framesz", std::to_string(slot)},
                {"blocksz", std::to_string(block_size(request))},
                {"framecnt", std::to_string(ring_length)},
                {"qdisc_bypass", "0"}};
    case Kind::af_xdp: return {{"iface", request.target}};
    case Kind::memif:
        return {{"role", request.role == MemifRole::server ? "server" : "client"},
                {"socket", request.target},
                {"socket-abstract", request.target.starts_with('/') ? "no" : "yes"},
                {"bsize", std::to_string(std::bit_ceil(slot))},
                {"rsize", std::to_string(std::countr_zero(ring_length))}};
    }
    return {};
}

}  // namespace

unsigned slot_size(const NicRequest& request) {
    constexpr unsigned extra = 128;
    constexpr unsigned unit = 1024;
    const unsigned mtu = request.bifurcated ? request.bifurcated->mtu : request.mtu;
    return (mtu + extra + unit - 1) / unit * unit;
}

std::uint16_t choose_ring_length(const NicRequest& request) {
    if (request.kind != Kind::af_packet) return full_ring_length;
    const auto both_rings = [&](std::size_t length) { return 2 * length * slot_size(request); };
    const unsigned shortest_ring = block_size(request) / slot_size(request);
    for (std::uint16_t length = full_ring_length; length >= shortest_ring; length /= 2) {
        if (may_lock(both_rings(length))) return length;
    }
    throw Error(
        Status::out_of_memory,
        fmt::format("cannot open {}: its rings need {} KiB of locked memory, and {} KiB for full speed; "
                    "raise ulimit -l, or give the program CAP_IPC_LOCK",
                    request.device, both_rings(shortest_ring) >> 10, both_rings(full_ring_length) >> 10));
}

std::string driver_arguments(const NicRequest& request, std::uint16_t ring_length) {
    Arguments arguments = own_arguments(request, ring_length);
    for (const auto& [name, value] : request.driver_arguments) {
        if (arguments.emplace(name, value).second) continue;
        throw Error(
            Status::invalid_argument,
            fmt::format("cannot open {0}: Braid sets the driver argument '{1}' itself; leave out +pmd.{1}",
                        request.device, name));
    }
    std::string list;
    for (const auto& [name, value] : arguments)
        list += fmt::format("{}{}={}", list.empty() ? "" : ",", name, value);
    return list;
}

std::string unique_name(const NicRequest& request) {
    static unsigned serial = 0;
    constexpr std::array<const char*, 4> drivers = {"", "af_packet", "af_xdp", "memif"};
    if (request.kind == Kind::pci) return request.target;
    return fmt::format("net_{}_braid{}", drivers[static_cast<std::size_t>(request.kind)], serial++);
}

}  // namespace braid::driver::dpdk
