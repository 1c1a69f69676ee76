// How a device is to be driven, from what it can do and what the user asked for.
#pragma once

#include <optional>
#include <string>

#include "driver/driver.hpp"
#include "driver/rdma.hpp"
#include "verbs/context.hpp"

namespace braid::driver::efa {

/// Every EFA device has this port and no other.
inline constexpr std::uint8_t only_port = 1;

/// The PCI device number of the first EFA. Later generations count up from it.
inline constexpr std::uint32_t first_generation = 0xefa0;

enum class Mode : std::uint8_t { srd, ud };
enum class DataPath : std::uint8_t { verbs, direct };

/// What follows the device's name in BRAID_DEVICES. Empty: the best that works.
struct Options {
    Mode mode = Mode::srd;
    std::optional<DataPath> path{};
    std::optional<bool> rdma{};
    std::optional<std::uint32_t> depth{};
    bool low_latency = false;
};

/// Throws Error for a wrong value.
Options parse_options(const DeviceSpec& spec);

struct Plan {
    Mode mode = Mode::srd;
    DataPath path = DataPath::verbs;
    std::string_view rings_obstacle{};  ///< Why direct rings are unavailable; empty if they work.
    RdmaTraits rdma{};
    bool can_limit_rnr = false;
    bool sends_in_place = false;
    bool low_latency = false;  ///< Ask for that service level.

    std::uint32_t mtu = 0;
    std::uint32_t receive_prefix = 0;  ///< Bytes that the device puts before each datagram.
    std::uint32_t inline_size = 0;

    // How many may be outstanding.
    std::uint32_t sends = 0;
    std::uint32_t copies = 0;
    std::uint32_t receives = 0;
    std::uint32_t completions = 0;

    Duration jitter{};  ///< As in Traits.
    ibv_gid gid{};
    std::uint64_t bits_per_second = 0;
};

/// Throws Error if the port is down, or an option asks for what the device or rdma-core lacks.
Plan make_plan(const verbs::Context& context, const Options& options);

/// For Device::detail: "SRD, direct rings, RDMA read and write, 32 B inline".
std::string summarize(const Plan& plan);

}  // namespace braid::driver::efa
