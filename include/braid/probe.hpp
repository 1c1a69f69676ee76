// Single unreliable packets, for finding out what the network does to them. `braid ping` is built on this.
//
// Every endpoint answers probes whenever it makes progress. It keeps no state and writes no completion.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <braid/address.hpp>
#include <braid/domain.hpp>
#include <braid/statistics.hpp>
#include <braid/status.hpp>
#include <braid/types.hpp>

namespace braid {

namespace progress {
class Prober;
}

/// The smallest probe whose answer can list all the links of an endpoint.
inline constexpr std::uint32_t min_probe_size = 344;

/// The version of the wire format that this library speaks.
BRAID_API unsigned protocol_version() noexcept;

/// One of the peer's links, and the link of this host that is paired with it.
struct ProbeRail {
    std::string device{};  ///< As in Device::name. Empty if there is no free link of the peer's kind.
    std::string remote{};  ///< As in the text of an Address: "10.0.0.1:7471", "efa:fe80...".
    /// Why no probe can be sent: unreachable, or what the device has learned, such as peer_died.
    Status status = Status::ok;
    std::uint32_t paths = 0;
    std::uint32_t mtu = 0;  ///< The largest probe. It falls to the peer's limit once that is known.
};

struct Probe {
    std::size_t rail = 0;                 ///< An index into Prober::rails().
    std::uint32_t path = 0;               ///< The answer takes the peer's path of the same number.
    std::uint32_t size = min_probe_size;  ///< Of the whole packet, and of its answer.
    std::uint64_t label = 0;              ///< For the caller's use.
};

struct ProbeAnswer {
    Probe probe{};
    /// What an endpoint with these settings would get: ok, job_key_mismatch, peer_restarted, peer_closed,
    /// or unsupported if the peer does not speak this protocol version.
    Status status = Status::ok;
    std::chrono::nanoseconds round_trip{};  ///< Less the time that the peer took to find a route back.
    Address address{};                      ///< Of the endpoint that answered, if it holds the same job key.
    unsigned oldest_version = 0;            ///< The protocol versions that the peer speaks.
    unsigned newest_version = 0;
};

/// Probes one peer, over links of its own. One thread at a time may use it, and any call may allocate.
/// It makes no progress between calls.
class BRAID_API Prober {
public:
    /// Of the settings, devices, job_key and capture apply. Throws Error.
    explicit Prober(const Address& peer, const Settings& settings = {});
    Prober(Prober&&) noexcept;
    Prober& operator=(Prober&&) noexcept;
    ~Prober();

    /// At first, the rails that the address names. The first answer that is ok adds the peer's other links.
    std::vector<ProbeRail> rails() const;

    /// Sends one packet, once. Returns ok, again, too_large, invalid_argument, or the status of the rail.
    Status send(const Probe& probe);

    /// Waits for an answer to one of the latest 4,096 probes. Each is answered once at most.
    std::optional<ProbeAnswer> receive(TimeLimit timeout);

    /// The drivers' counters tell what the devices know of probes that went unanswered.
    std::vector<LinkStatistics> statistics() const;

private:
    std::unique_ptr<progress::Prober> state_;
};

}  // namespace braid
