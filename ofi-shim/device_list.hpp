// Helpers for device names, and for looking a device up by an entry of Settings::devices.
#pragma once

#include <optional>
#include <string>

#include <braid/device.hpp>
#include <braid/status.hpp>

namespace braid::ofi {

/// The most network devices that an endpoint has.
inline constexpr std::size_t max_links = 8;

/// "udp" for "udp:eth0".
std::string kind_of(const Device& device);
/// "eth0" for "udp:eth0".
std::string short_name(const Device& device);

/// Whether a udp device's best address is an IPv6 link-local one.
bool is_link_local(const Device& interface);

/// The subnet that holds this IP address alone.
std::string single_host(const std::string& ip);

/// The device that one entry of Settings::devices gives. Empty if it gives none that is usable.
std::optional<Device> device_for(const std::string& entry, Settings settings);

/// An error's text, less the "BRAID_DEVICES: " that would blame a list that the user did not write.
std::string cause_of(const Error& error);

}  // namespace braid::ofi
