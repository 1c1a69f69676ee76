#pragma once

#include <map>
#include <string>
#include <vector>

#include <braid/types.hpp>

namespace braid {

/// Totals for one link of an endpoint. Bytes include Braid's headers.
struct LinkStatistics {
    std::string device{};  ///< As in Device::name.
    std::uint64_t packets_sent = 0;
    std::uint64_t bytes_sent = 0;
    std::uint64_t packets_received = 0;
    std::uint64_t bytes_received = 0;
    std::uint64_t packets_resent = 0;
    std::uint64_t duplicates = 0;         ///< Packets that had arrived before.
    std::uint64_t dropped_malformed = 0;  ///< Too short, or not a Braid packet.
    std::uint64_t dropped_version = 0;    ///< Of another protocol version.
    std::uint64_t dropped_stray = 0;      ///< For no live session, or with the wrong job key.
    std::uint64_t rdma_bytes_read = 0;    ///< Fetched by this end, by RDMA or cross-memory attach.
    std::uint64_t rdma_bytes_written = 0;
    std::map<std::string, std::uint64_t> driver{};  ///< The driver's own counters.
};

struct Statistics {
    std::vector<LinkStatistics> links{};
    std::uint64_t peers = 0;                ///< Peers for which the endpoint holds state.
    std::uint64_t pending_operations = 0;   ///< Not ended yet: receives, and work for peers, too.
    std::uint64_t packets_in_flight = 0;    ///< Kept until the peer is known to have them.
    std::uint64_t unexpected_messages = 0;  ///< Arrived, and waiting for a receive.
    std::uint64_t unexpected_bytes = 0;     ///< What their payloads draw from the pool.
    std::uint64_t buffer_bytes = 0;         ///< All pooled buffers in use, those payloads included.
};

}  // namespace braid
