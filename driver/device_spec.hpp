// Parsing the entries of BRAID_DEVICES. selection.hpp chooses the devices that they ask for.
#pragma once

#include <string>
#include <string_view>

#include "driver/driver.hpp"

namespace braid::driver {

/// Parses `kind[:name][+option=value]...`, and has the driver resolve the name. Throws Error.
DeviceSpec parse_entry(Drivers drivers, std::string_view entry);

/// A device's name without its kind: "eth0" for "udp:eth0".
std::string name_without_kind(std::string_view full_name);

/// Null if this build has no driver of that kind.
const Driver* find_driver(Drivers drivers, std::string_view kind);
/// Throws Error instead, naming the kinds that this build has.
const Driver& driver_of(Drivers drivers, std::string_view kind);

/// Throws an Error whose text starts with "BRAID_DEVICES: ".
[[noreturn]] void refuse_devices(Status status, const std::string& problem);

}  // namespace braid::driver
