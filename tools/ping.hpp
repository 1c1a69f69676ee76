#pragma once

#include <cstdint>
#include <string>

namespace braid::tools {

struct PingOptions {
    std::string peer;
    bool server = false;
    std::string listen;
    /// Overrides BRAID_DEVICES.
    std::string devices;
    std::uint32_t count = 20;  ///< Probes on each path.
    double timeout_seconds = 2;
    bool json = false;
};

/// braid ping: probes the peer and prints what it found, or else answers probes until it is ended.
/// False if something is wrong with the way to the peer.
bool ping_peer(const PingOptions& options);

}  // namespace braid::tools
