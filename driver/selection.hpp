// From BRAID_DEVICES to open links.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "driver/driver.hpp"

namespace braid::driver {

using Drivers = std::span<const Driver* const>;

/// An endpoint has at most this many links, shm included.
inline constexpr std::size_t max_links = 8;

/// Every device of these drivers, the chosen ones first. Throws Error, naming the valid choices, if
/// `devices` is malformed or names a device that is missing or unusable.
std::vector<Device> survey(Drivers drivers, std::string_view devices);

/// Opens the chosen devices. The first link is the endpoint's home, whose locator goes into its address:
/// the one that serves `request.listen` (a udp link is added if need be), else the best network link,
/// else shm. Throws Error.
std::vector<std::unique_ptr<Link>> open_links(Drivers drivers, std::string_view devices,
                                              const LinkRequest& request);

}  // namespace braid::driver
