#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "efa-model/settings.hpp"

namespace efa_model {

using Gid = std::array<std::uint8_t, 16>;

/// One device of one host. Its GID holds all three fields.
struct DeviceId {
    std::uint16_t host;
    std::uint8_t device;
    std::uint8_t zone;

    bool operator==(const DeviceId&) const = default;
    /// Its place among all devices of a fabric.
    std::uint32_t index() const { return host * max_devices + device; }

    static DeviceId of(const Settings& settings, std::uint32_t device) {
        return {static_cast<std::uint16_t>(settings.host), static_cast<std::uint8_t>(device),
                settings.zones[device]};
    }

    Gid gid() const {
        const std::uint8_t high = host >> 8;
        const std::uint8_t low = host & 0xff;
        return {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x0e, 0xfa, zone, 0xff, 0xfe, high, low, device};
    }

    /// Empty for an address that no device of the model has.
    static std::optional<DeviceId> from_gid(const Gid& gid) {
        const DeviceId port{static_cast<std::uint16_t>(gid[13] << 8 | gid[14]), gid[15], gid[10]};
        if (port.host < max_hosts && port.device < max_devices && port.gid() == gid) return port;
        return std::nullopt;
    }
};

}  // namespace efa_model
