#include <braid/status.hpp>

namespace braid {

const char* version() noexcept {
    return BRAID_VERSION;
}

const char* describe(Status status) noexcept {
    switch (status) {
    case Status::ok: return "success";
    case Status::again: return "no room now; poll, then try again";
    case Status::timed_out: return "the wait timed out";
    case Status::interrupted: return "the wait was interrupted";
    case Status::cancelled: return "the operation was cancelled";
    case Status::truncated: return "the message was longer than the receive buffer";
    case Status::no_message: return "nothing matched";
    case Status::unknown_sender: return "the sender is not in the address table";
    case Status::too_large: return "the size is above the limit for this operation";
    case Status::invalid_argument: return "the arguments are not valid";
    case Status::unknown_peer: return "the address table has no such peer";
    case Status::unsupported: return "the operation is not supported";
    case Status::out_of_memory: return "out of memory";
    case Status::bad_key: return "the target has no open region with that key";
    case Status::out_of_bounds: return "the range is outside the target's region";
    case Status::access_denied: return "access was denied";
    case Status::key_in_use: return "another region has that key";
    case Status::peer_closed: return "the peer closed its endpoint";
    case Status::peer_died: return "the peer is gone; it exited or crashed";
    case Status::peer_timed_out:
        return "the peer did not answer within BRAID_PEER_TIMEOUT_MS; it crashed, or the network blocks it";
    case Status::peer_restarted: return "the peer was restarted; use its new address";
    case Status::peer_reset: return "the peer gave up on the connection; a later operation starts a new one";
    case Status::unreachable:
        return "no link leads to the peer; check that BRAID_DEVICES and BRAID_JOB_KEY agree at both ends";
    case Status::job_key_mismatch:
        return "the peer has another job key; set the same BRAID_JOB_KEY at both ends";
    case Status::protocol_error: return "the peer broke the protocol";
    case Status::device_error: return "a device is missing, down or failing";
    case Status::address_in_use: return "another socket has that port";
    case Status::closed: return "the object is closed or moved from, or belongs to the parent process";
    case Status::operation_failed: return "a counted operation failed";
    case Status::expired: return "the operation reached its deadline";
    case Status::peer_cancelled: return "the peer gave up its end of the transfer";
    case Status::bad_memory:
        return "device memory at one end was freed, or cannot be reached; the log at that end says why";
    }
    return "unknown status";
}

}  // namespace braid
