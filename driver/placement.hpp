// Where a process stands on its host: among the job's ranks, the NUMA nodes and the GPUs.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "driver/gpus.hpp"

namespace braid::driver {

/// One of `count` equals, such as the ranks of a host.
struct Ordinal {
    std::size_t index = 0;
    std::size_t count = 1;

    bool operator==(const Ordinal&) const = default;
};

struct LocalRank {
    Ordinal position{};
    std::string_view variable{};  ///< The one that gave it. Empty if no launcher did.
};

struct Binding {
    std::vector<int> nodes{};  ///< The NUMA nodes that it may run on. Empty if that is all of them.
    /// Its place if the host is cut into parts of that many nodes: the second of two sockets, say.
    Ordinal part{};
    std::map<int, std::uint64_t> distances{};  ///< To each NUMA node, from the nearest of `nodes`.
};

struct Placement {
    LocalRank rank{};
    Binding binding{};
    std::uint32_t random = 0;        ///< Spreads processes that have no launcher over the NICs.
    std::optional<GpuChoice> gpu{};  ///< If there is one, it decides in place of the rank and the binding.
};

/// From the launchers' environment variables.
LocalRank read_local_rank();

/// The binding of a thread that may run on these CPUs, from sysfs.
Binding read_binding(std::span<const std::size_t> cpus);

/// Fixed by the first thread to ask, so that all of a process's endpoints get the same NICs.
const Placement& this_process();

/// this_process(), with the GPU that choose_gpu() gives. Throws Error.
Placement placement_for(std::string_view gpu_setting, const std::optional<std::string>& current_gpu);
/// Likewise with the GPU of this thread's CUDA context. It calls CUDA only if the setting is empty.
Placement placement_of_thread(std::string_view gpu_setting);

/// The rank's position among those that are bound to its part of the host.
Ordinal position_in_part(Ordinal rank, Ordinal part);

}  // namespace braid::driver
