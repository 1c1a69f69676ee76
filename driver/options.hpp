// Reading the values of a device's options, so that every driver refuses a wrong one in the same words.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "driver/driver.hpp"

namespace braid::driver {

/// Throws the Error for an option's wrong value. `valid` completes "it must be".
[[noreturn]] void refuse_option(const DeviceSpec& spec, const std::string& name, const std::string& valid);

/// Sets an option that the device's name implies. Throws Error if the user has set it too.
void imply_option(DeviceSpec& spec, const std::string& name, const std::string& value);

/// Empty if the option is absent. Throws Error if it is wrong.
std::optional<std::uint32_t> number_option(const DeviceSpec& spec, const std::string& name,
                                           std::uint32_t least, std::uint32_t most);

/// Likewise: whether the value is the first of two words.
std::optional<bool> switch_option(const DeviceSpec& spec, const std::string& name,
                                  std::string_view first = "on", std::string_view second = "off");

}  // namespace braid::driver
