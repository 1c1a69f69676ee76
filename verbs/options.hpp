#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "driver/driver.hpp"
#include "driver/ip/address.hpp"

namespace braid::verbs {

/// Whether this processor needs relaxed ordering on the PCIe bus to keep up with a NIC.
bool prefers_relaxed_ordering();

/// What may follow a device's name, as in "verbs:mlx5_0+port=2+rc=0".
struct Options {
    std::optional<unsigned> port{};  ///< Unset: the first that is active.
    std::optional<unsigned> gid{};   ///< An index into the port's table. Unset: the most routable.
    std::optional<driver::ip::Subnet> subnet{};  ///< The GID must be an address in it.
    /// An index into the port's table of partition keys. Unset: the first with full membership.
    std::optional<unsigned> partition{};
    unsigned service_level = 0;
    std::optional<unsigned> traffic_class{};  ///< Unset: on RoCE v2 the port's own or 106, and otherwise 0.
    unsigned paths = 4;
    unsigned rc = 256;  ///< The cap on RC queue pairs in each direction. Zero turns RDMA off.
    bool relaxed_ordering = prefers_relaxed_ordering();

    static std::vector<std::string_view> names();
    /// Throws Error.
    static Options parse(const driver::DeviceSpec& spec);
};

}  // namespace braid::verbs
