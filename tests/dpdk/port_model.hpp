// A stand-in for the PCI NICs that no emulator has. The program takes over some of DPDK's functions, so that
// an af_packet port on wire0 passes for a PCI port, and behaves as the source of ENA's or mlx5's driver says.
// The EAL is started without PCI, so no real device is probed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace braid::test {

enum class Pmd : std::uint8_t { ena, mlx5, ice };

inline const std::string modelled_device = "dpdk:0000:7f:1f.7";

struct PortModel {
    using Mac = std::array<std::uint8_t, 6>;

    // What the test decides.
    Pmd pmd = Pmd::ice;
    bool has_link_events = true;
    bool can_isolate = true;
    std::size_t max_flows = 100;
    std::optional<Mac> mac_after_reset{};
    std::atomic<bool> has_link = true;
    std::atomic<bool> hangs = false;  ///< Until a reset, which ENA's watchdog asks for.
    std::atomic<bool> ring_is_full = false;
    std::atomic<int> failing_resets = 0;
    std::atomic<std::uint64_t> checksum_flag = 0;  ///< Of received frames.

    // What it observes.
    std::string allowed_at_start{};
    std::string driver_arguments{};
    std::atomic<unsigned> mtu = 1500;  ///< On mlx5 it is the kernel's too.
    std::atomic<unsigned> flows = 0;
    std::atomic<unsigned> refused_bursts = 0;
    std::atomic<unsigned> link_queries = 0;
    std::atomic<unsigned> link_queries_by_the_program = 0;
    std::atomic<unsigned> bursts_while_stopped = 0;
};

/// Makes the port appear in this process's sysfs. Call it once, before the process has threads.
PortModel& plug_in(Pmd pmd);

}  // namespace braid::test
