#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <braid/address.hpp>
#include <braid/completion.hpp>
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
    std::uint64_t dropped_stray = 0;      ///< For no open connection, or with the wrong job key.
    std::uint64_t rdma_bytes_read = 0;    ///< Fetched by this end, by RDMA or cross-memory attach.
    std::uint64_t rdma_bytes_written = 0;
    std::map<std::string, std::uint64_t> driver{};  ///< The driver's own counters.
};

/// What keeps an operation from ending.
enum class Obstacle : std::uint8_t {
    message,  ///< A receive that no message has matched.
    match,    ///< A rendezvous send, until the peer has matched it and fetched its bytes.
    session,  ///< The connection is not established: the peer has not answered the handshake.
    credit,   ///< The peer holds too many unexpected messages.
    window,   ///< The congestion window or the link is full.
    ack,      ///< Its packets were sent, and are not acknowledged yet.
    answer,   ///< The peer has not reported that it carried out the operation.
    data,     ///< Its bytes are being transferred.
};

/// The oldest operation that the program has posted, and that has not ended. A multi-receive buffer is
/// meant to stay posted, so it is reported only when no other operation is pending.
struct PendingOperation {
    std::uint64_t serial = 0;  ///< Unique in the endpoint. If it stays the same, the operation is stuck.
    Operation operation = Operation::send;
    Obstacle waits_for = Obstacle::message;
    PeerId peer = any_peer;
    Address address{};  ///< Empty for a receive from any peer.
    std::optional<std::uint64_t> tag{};
    std::uint64_t ignore = 0;
    std::uint64_t length = 0;
    void* context = nullptr;
};

/// A rail: a link of the endpoint, paired with one of the peer's.
struct RailStatistics {
    std::string device{};                   ///< As in Device::name.
    bool in_use = true;                     ///< False if it is down, or a better link has taken over.
    std::uint32_t mtu = 0;                  ///< The largest packet that is known to get through.
    std::chrono::nanoseconds round_trip{};  ///< Smoothed. Zero if no ack has measured it.
    std::uint64_t window_bytes = 0;  ///< How much may be in flight. Zero over shm, which needs no window.
    std::uint64_t bytes_in_flight = 0;
    std::uint32_t paths = 0;
    std::uint32_t shunned_paths = 0;  ///< Failed paths: avoided after losing several packets in a row.
};

/// What an endpoint knows of one peer. Counts are of the current connection, and wrap.
struct PeerStatistics {
    PeerId id = any_peer;
    Address address{};
    bool connected = false;    ///< The connection is established.
    Status fate = Status::ok;  ///< The final error of this incarnation of the peer, if it has one.
    std::uint32_t messages_sent = 0;
    std::uint32_t messages_received = 0;
    std::uint32_t packets_sent = 0;
    std::uint32_t packets_received = 0;
    std::uint32_t packets_resent = 0;
    std::uint64_t pending_operations = 0;  ///< Posted here, to this peer or from it.
    std::uint64_t unexpected_messages = 0;
    std::uint64_t unexpected_bytes = 0;
    /// Of the oldest tagged unexpected message. It helps to find a tag that the two ends disagree on.
    std::optional<std::uint64_t> oldest_unexpected_tag{};
    std::optional<PendingOperation> oldest_pending{};
    std::vector<RailStatistics> rails{};
};

/// The program's memory that NICs have registered. The figures are of the whole process.
struct RegistrationStatistics {
    bool caching = true;  ///< False if the registration cache is turned off, or cannot work.
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;         ///< Buffers that cannot be cached are included.
    std::uint64_t evictions = 0;      ///< Buffers dropped to make room.
    std::uint64_t invalidations = 0;  ///< Buffers dropped because their pages were unmapped or discarded.
    std::uint64_t cached_buffers = 0;
    std::uint64_t cached_bytes = 0;
    std::uint64_t registered_bytes = 0;  ///< Cached or not, summed over the NICs.
};

struct Statistics {
    std::vector<LinkStatistics> links{};
    std::uint64_t peers = 0;                ///< Peers for which the endpoint holds state.
    std::uint64_t pending_operations = 0;   ///< Includes receives, and operations served for peers.
    std::uint64_t packets_in_flight = 0;    ///< Sent, and not acknowledged yet.
    std::uint64_t unexpected_messages = 0;  ///< Arrived, and waiting for a receive.
    std::uint64_t unexpected_bytes = 0;     ///< Pool memory that their payloads use.
    std::uint64_t buffer_bytes = 0;         ///< All pooled buffers in use, those payloads included.
    std::optional<PendingOperation> oldest_pending{};
    std::uint64_t one_sided_operations = 0;  ///< Reads and writes that moved with no help from their target.
    RegistrationStatistics registrations{};
    std::uint64_t staged_bytes = 0;  ///< Of device memory, copied through the host in either direction.
};

}  // namespace braid
