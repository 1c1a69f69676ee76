// The options that udp and dpdk devices share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "driver/driver.hpp"

namespace braid::driver::ip {

/// Enough source ports to cover the uplinks of most switches.
inline constexpr std::uint32_t default_paths = 8;

/// Throws the Error for an option's wrong value. `valid` completes "it must be".
[[noreturn]] void refuse_option(const DeviceSpec& spec, const std::string& name, const std::string& valid);

/// These are empty if the option is absent, and throw Error if it is wrong.
std::optional<std::uint32_t> number_option(const DeviceSpec& spec, const std::string& name,
                                           std::uint32_t least, std::uint32_t most);
std::optional<bool> switch_option(const DeviceSpec& spec, const std::string& name);

}  // namespace braid::driver::ip
