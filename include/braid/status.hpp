#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include <braid/types.hpp>

namespace braid {

/// How a call or an operation ended. Values are stable: some travel in packets.
enum class Status : std::uint8_t {
    ok = 0,
    again = 1,             ///< No room now, and nothing was done: poll, then try again.
    timed_out = 2,         ///< A blocking call reached its timeout.
    interrupted = 3,       ///< CompletionQueue::interrupt() ended the wait.
    cancelled = 4,         ///< Endpoint::cancel(), abort() or close() ended the operation.
    truncated = 5,         ///< The message was longer than the receive buffer.
    no_message = 6,        ///< Nothing matched.
    unknown_sender = 7,    ///< The message is whole, but its sender is not in the address table.
    too_large = 8,         ///< Above a size limit.
    invalid_argument = 9,  ///< The arguments contradict each other or a documented rule.
    unknown_peer = 10,     ///< No such entry in the address table.
    unsupported = 11,      ///< This device or build cannot do that.
    out_of_memory = 12,
    bad_key = 13,           ///< The target has no open region with that key.
    out_of_bounds = 14,     ///< The range is not inside the target's region.
    access_denied = 15,     ///< The region does not grant that right, or the system refused.
    key_in_use = 16,        ///< Another region of the domain has that key.
    peer_closed = 17,       ///< The peer closed its endpoint.
    peer_died = 18,         ///< The peer's process or queue pair is gone.
    peer_timed_out = 19,    ///< The peer was silent for the whole peer timeout.
    peer_restarted = 20,    ///< Another endpoint now has the peer's address.
    peer_reset = 21,        ///< The peer reset the connection. A later operation opens a new one.
    unreachable = 22,       ///< No link of this endpoint leads to the peer.
    job_key_mismatch = 23,  ///< The two ends hold different job keys.
    protocol_error = 24,    ///< The peer broke the protocol.
    device_error = 25,      ///< A device is missing, down or failing.
    address_in_use = 26,    ///< Another socket has that port.
    closed = 27,            ///< The object is closed or moved from, or belongs to the parent of a fork.
    operation_failed = 28,  ///< A counter's failure count rose during the wait.
    expired = 29,           ///< The operation reached its deadline.
    peer_cancelled = 30,    ///< The peer gave up its end of this transfer.
    bad_memory = 31,  ///< Device memory at one end was freed, or cannot be reached. The log there says why.
};

/// The cause in a few words and, where there is one, the remedy. The text is static.
BRAID_API const char* describe(Status status) noexcept;

/// What set-up calls throw. what() names the cause and the remedy.
class BRAID_API Error : public std::runtime_error {
public:
    Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}

    Status status() const noexcept { return status_; }

private:
    Status status_;
};

}  // namespace braid
