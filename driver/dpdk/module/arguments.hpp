// The name and the device arguments with which a port is probed.
#pragma once

#include <string>

#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// Room for a frame, and for what a driver or a packet socket puts around it.
unsigned slot_size(const NicRequest& request);

/// The frames of each ring. af_packet maps its rings as locked memory, so they shrink to fit `ulimit -l`.
/// Throws Error if the shortest do not fit.
std::uint16_t choose_ring_length(const NicRequest& request);

inline constexpr std::uint16_t full_ring_length = 1024;

/// Braid's own and the user's, as DPDK's comma-separated list. Throws Error if they collide.
std::string driver_arguments(const NicRequest& request, std::uint16_t ring_length = full_ring_length);

/// The PCI address, or a name that no other virtual port of the process has had.
std::string unique_name(const NicRequest& request);

}  // namespace braid::driver::dpdk
