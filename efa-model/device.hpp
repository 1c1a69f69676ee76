#pragma once

#include <bitset>

#include "efa-model/chance.hpp"
#include "efa-model/fabric.hpp"
#include "efa-model/memory.hpp"
#include "efa-model/report.hpp"
#include "efa-model/settings.hpp"
#include "efa-model/trap.hpp"

namespace efa_model {

/// The NIC behind one open device node: what its driver and its queues have in common.
struct Device {
    const Settings settings;
    const DeviceId port;
    Fabric& fabric;
    Report& report;
    DoorbellTrap& trap;

    Adapter& adapter = fabric.adapter(port);
    Chance chance{settings.seed, port.index()};
    File memory_file;
    /// Only this process changes its tables, so it reads them without their lock.
    Mapped<DeviceMemory> memory;
    /// The device thread reaches its own buffers without the lock that peers take, so each has a table. Both
    /// are null if nothing is pinned.
    std::unique_ptr<PinTable> own_pins;
    std::unique_ptr<PinTable> pins_for_peers;
    std::uint64_t packets_sent = 0;
    /// Decides between "unresponsive" and "unreachable".
    std::bitset<max_hosts> hosts_heard;

    /// Whether the device was reset or removed since it was opened.
    bool is_dead() const { return memory->resets != adapter.resets(); }
};

}  // namespace efa_model
