// Which of a host's RDMA NICs a process takes. Each process decides alone, and their shares fit together.
#pragma once

#include <span>
#include <vector>

#include <braid/device.hpp>

#include "driver/placement.hpp"

namespace braid::driver {

struct NicShare {
    std::vector<Device> chosen{};  ///< From one to max_links, each with Device::why_chosen.
    /// Those that would do in place of a chosen one, nearest first. Each has its Device::reason.
    std::vector<Device> spares{};
    std::vector<Device> unsuitable{};  ///< Likewise with reasons.
};

/// `nics` are usable and of one kind, best first. There is at least one.
NicShare share_nics(std::span<const Device> nics, const Placement& placement);

}  // namespace braid::driver
