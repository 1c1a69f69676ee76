#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "driver/driver.hpp"

namespace braid::verbs {

/// What may follow a device's name, as in "verbs:mlx5_0+port=2+rc=0".
struct Options {
    std::optional<unsigned> port{};  ///< Unset: the first that is active.
    std::optional<unsigned> gid{};   ///< An index into the port's table. Unset: the most routable.
    unsigned partition = 0;          ///< An index into the port's table of partition keys.
    unsigned service_level = 0;
    unsigned traffic_class = 0;
    unsigned paths = 4;
    unsigned rc = 64;  ///< The cap on RC queue pairs in each direction. Zero turns RDMA off.

    static std::vector<std::string_view> names();
    /// Throws Error.
    static Options parse(const driver::DeviceSpec& spec);
};

}  // namespace braid::verbs
