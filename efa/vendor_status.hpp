// What the device says of a request, and what Braid does about it.
#pragma once

#include <cstdint>
#include <string_view>

#include <braid/log.hpp>
#include <braid/status.hpp>

namespace braid::driver::efa {

/// A completion's status byte, which is `vendor_err` in libibverbs. Newer firmware has more values.
enum class VendorStatus : std::uint8_t {
    ok = 0,
    flushed = 1,
    internal_error = 2,
    unsupported_operation = 3,
    bad_address_handle = 4,
    bad_local_key = 5,
    too_long = 6,
    bad_remote_key = 7,
    aborted = 8,
    no_such_queue_pair = 9,
    receiver_not_ready = 10,
    receive_too_short = 11,
    bad_response = 12,
    unresponsive = 13,
    unknown_to_peer = 14,
    unreachable = 15,
    feature_mismatch = 18,
};

struct Diagnosis {
    std::string_view counter;  ///< Its name among the link's counters.
    LogLevel level;
    /// The error that fails the datagram's route. Status::ok: the route may still work, so resend.
    Status verdict;
    std::string_view cause;
    std::string_view remedy;
};

/// For any status but ok, known or not.
Diagnosis diagnose(VendorStatus status) noexcept;

}  // namespace braid::driver::efa
