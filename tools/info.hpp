#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <braid/device.hpp>

#include "tools/host.hpp"

namespace braid::tools {

struct InfoOptions {
    /// Overrides BRAID_DEVICES.
    std::string devices;
    bool json = false;
};

/// A kind of device of which the host has none, as far as this build can see.
struct AbsentKind {
    std::string kind;
    std::string reason;
};

struct HostInfo {
    Settings settings;
    std::vector<Device> devices;
    std::vector<AbsentKind> absent;
    std::vector<NicGroup> topology;
    std::vector<Gpu> gpus;
    std::vector<Fact> facts;
    /// How many bytes a process may register with a NIC. Empty if there is no limit.
    std::optional<std::uint64_t> locked_memory;
};

/// As BRAID_GPU_PATH spells it.
const char* name_of(GpuPath path);

/// braid info: prints the devices, and which of them Braid would use.
void show_info(const InfoOptions& options);

}  // namespace braid::tools
