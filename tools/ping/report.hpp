// What braid ping finds out.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include <braid/probe.hpp>

namespace braid::tools::ping {

struct Path {
    std::uint32_t sent = 0;
    std::vector<double> round_trips_us{};  ///< One for each answer, in rising order.
    /// The largest packet that got there and back. Empty if too few probes were answered to tell.
    std::optional<std::uint32_t> mtu{};
    bool fell_silent = false;  ///< During the search for that.

    std::uint32_t answered() const { return round_trips_us.size(); }
    std::uint32_t lost() const { return sent - answered(); }
    double median_us() const { return round_trips_us[round_trips_us.size() / 2]; }
};

struct Rail : ProbeRail {
    std::vector<Path> measured{};  ///< By path. Empty if the rail never answered.
    bool fell_silent = false;      ///< It answered at first.

    bool works() const {
        return !fell_silent &&
               std::ranges::any_of(measured, [](const Path& path) { return path.answered() > 0; });
    }
};

struct Finding {
    std::string cause;  ///< One word, for programs: docs/json.md lists them.
    std::string what;
    std::string remedy;
    std::optional<std::size_t> rail{};
};

struct Report {
    Address peer{};
    std::optional<ProbeAnswer> answer{};  ///< The first refusal, or else the first answer.
    std::vector<Rail> rails{};
    std::vector<LinkStatistics> links{};
    std::vector<Finding> findings{};
    /// If the devices that the user named get no answer, and Braid's own choice does: that one's name.
    std::string routed_device{};

    bool is_reachable() const { return answer && answer->status == Status::ok; }
};

}  // namespace braid::tools::ping
