#include "driver/placement.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "driver/cuda/library.hpp"
#include "driver/log.hpp"
#include "driver/per_process.hpp"
#include "driver/sysfs.hpp"
#include "driver/text.hpp"

namespace braid::driver {
namespace {

/// No host has more CPUs or ranks. It bounds the work that a wrong value can cause.
constexpr std::size_t max_count = 1 << 16;

struct Launcher {
    const char* rank;
    const char* size;
};

/// Innermost first: srun may start mpirun's daemons, and either may start torchrun. PMIx has no variable
/// for the local rank, but its launchers set those of Open MPI or Slurm.
constexpr std::array<Launcher, 7> launchers = {{
    {"LOCAL_RANK", "LOCAL_WORLD_SIZE"},                            // torchrun
    {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},  // Open MPI
    {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},    // MVAPICH
    {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},                        // Hydra: MPICH and Intel MPI
    {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"},                      // HPE's PALS
    {"PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"},                          // Cray's PMI
    {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},                // srun
}};

/// One number, or Slurm's list of all hosts, in which "2(x3),1" stands for 2, 2, 2 and 1.
std::optional<std::uint64_t> parse_local_size(std::string_view text) {
    if (const auto size = parse_number(text)) return size;
    std::uint64_t host = parse_number(environment("SLURM_NODEID")).value_or(0);
    for (std::string_view run : split(text, ',')) {
        if (run.ends_with(')')) run.remove_suffix(1);
        const std::size_t times = run.find("(x");
        const auto hosts = times == std::string_view::npos ? 1 : parse_number(run.substr(times + 2));
        if (!hosts) break;
        if (host < *hosts) return parse_number(run.substr(0, times));
        host -= *hosts;
    }
    return std::nullopt;
}

/// The numbers in a list such as "0-3,8".
std::vector<std::size_t> read_list(const std::string& path) {
    const std::string text = sysfs::read_attribute(path);
    std::vector<std::size_t> numbers;
    for (const std::string_view range : split(text, ',')) {
        const std::vector<std::string_view> ends = split(range, '-');
        const auto first = parse_number(ends.front());
        const auto last = parse_number(ends.back());
        if (!first || !last || *last >= max_count) continue;
        for (std::size_t number = *first; number <= *last; ++number) numbers.push_back(number);
    }
    return numbers;
}

std::string node_path(std::size_t node, std::string_view attribute) {
    return sysfs::path(fmt::format("devices/system/node/node{}/{}", node, attribute));
}

std::map<int, std::uint64_t> read_distances(std::span<const int> from, std::span<const std::size_t> online) {
    std::map<int, std::uint64_t> distances;
    for (const int node : from) {
        const std::string text = sysfs::read_attribute(node_path(node, "distance"));
        const std::vector<std::string_view> row = split(text, ' ');  // One for each node that is online.
        for (std::size_t i = 0; i < std::min(row.size(), online.size()); ++i) {
            const std::uint64_t distance = parse_number(row[i]).value_or(UINT64_MAX);
            std::uint64_t& least = distances.emplace(online[i], distance).first->second;
            least = std::min(least, distance);
        }
    }
    for (const int node : from) distances[node] = 0;
    return distances;
}

std::vector<std::size_t> allowed_cpus() {
    std::vector<cpu_set_t> mask(max_count / CPU_SETSIZE);
    const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
    std::vector<std::size_t> cpus;
    if (sched_getaffinity(0, bytes, mask.data()) != 0) return cpus;
    const std::size_t count = CPU_COUNT_S(bytes, mask.data());
    for (std::size_t cpu = 0; cpus.size() < count; ++cpu) {
        if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
    }
    return cpus;
}

/// A random number for Placement::random. The process id alone spreads badly: threads take ids too, so
/// processes get them in regular strides, and containers repeat them.
std::uint32_t draw() {
    const std::uint64_t seed = std::chrono::steady_clock::now().time_since_epoch().count() + getpid();
    return seed * 0x9e37'79b9'7f4a'7c15 >> 48;  // Fibonacci hashing.
}

}  // namespace

LocalRank read_local_rank() {
    for (const Launcher& launcher : launchers) {
        const std::string rank_text = environment(launcher.rank);
        const std::string size_text = environment(launcher.size);
        if (rank_text.empty() || size_text.empty()) continue;
        const auto rank = parse_number(rank_text);
        const auto size = parse_local_size(size_text);
        if (rank && size && *rank < *size && *size <= max_count) return {{*rank, *size}, launcher.rank};
        logf(LogLevel::warn,
             "{}='{}' and {}='{}' name no rank of this host, and play no part in choosing NICs",
             launcher.rank, rank_text, launcher.size, size_text);
    }
    return {};
}

Binding read_binding(std::span<const std::size_t> cpus) {
    const std::vector<std::size_t> online = read_list(sysfs::path("devices/system/node/online"));
    Binding binding;
    Ordinal first{.count = 0};  // Among the nodes that have CPUs.
    for (const std::size_t node : online) {
        const std::vector<std::size_t> own = read_list(node_path(node, "cpulist"));
        if (own.empty()) continue;
        if (binding.nodes.empty()) first.index = first.count;
        if (std::ranges::find_first_of(own, cpus) != own.end()) binding.nodes.push_back(node);
        ++first.count;
    }
    const std::size_t width = binding.nodes.size();
    if (width == 0 || width == first.count) return {};
    binding.part = {first.index / width, (first.count + width - 1) / width};
    binding.distances = read_distances(binding.nodes, online);
    return binding;
}

const Placement& this_process() {
    struct State {
        Placement placement{read_local_rank(), read_binding(allowed_cpus()), draw()};
    };
    return per_process<State>().placement;
}

Placement placement_for(std::string_view gpu_setting, const std::optional<std::string>& current_gpu) {
    Placement placement = this_process();
    placement.gpu = choose_gpu(gpu_setting, current_gpu);
    return placement;
}

Placement placement_of_thread(std::string_view gpu_setting) {
    return placement_for(gpu_setting, trim(gpu_setting).empty() ? cuda::current_gpu() : std::nullopt);
}

// The variables do not say whether the launcher placed the ranks in blocks or round robin, so the result must
// suit both. Ranks that block placement would put in this part keep their order. Ranks that only round robin
// would put here take the positions of those that only block placement would. All others follow in turn,
// which also spreads a job that is packed into one part.
Ordinal position_in_part(Ordinal rank, Ordinal part) {
    if (rank.count <= part.index) return rank;  // Neither placement puts a rank here.
    const std::size_t each = rank.count / part.count;
    const std::size_t extra = rank.count % part.count;
    const std::size_t first = part.index * each + std::min(part.index, extra);
    const std::size_t count = each + (part.index < extra ? 1 : 0);
    const auto is_in_block = [&](std::size_t other) { return other >= first && other < first + count; };
    if (is_in_block(rank.index)) return {rank.index - first, count};

    const auto is_in_round = [&](std::size_t other) { return other % part.count == part.index; };
    std::vector<std::size_t> places;
    std::vector<std::size_t> takers;
    for (const bool is_first_pass : {true, false}) {
        for (std::size_t other = 0; other < rank.count; ++other) {
            if (is_in_block(other) && is_in_round(other) != is_first_pass) places.push_back(other - first);
            if (!is_in_block(other) && is_in_round(other) == is_first_pass) takers.push_back(other);
        }
    }
    const std::size_t turn = std::ranges::find(takers, rank.index) - takers.begin();
    return {places[turn % count], count};
}

}  // namespace braid::driver
