#include "efa/vendor_status.hpp"

namespace braid::driver::efa {

Diagnosis diagnose(VendorStatus status) noexcept {
    using enum LogLevel;
    constexpr std::string_view check_device = "see dmesg; reload the efa module, or replace the instance";
    constexpr std::string_view report = "report this as a bug in Braid; +path=verbs may avoid it";

    switch (status) {
    case VendorStatus::flushed:
        return {"flushed", error, Status::device_error, "the queue pair has stopped working", check_device};
    case VendorStatus::internal_error:
        return {"internal_error", error, Status::device_error, "the device failed inside", check_device};
    case VendorStatus::unsupported_operation:
        return {"unsupported_operation", error, Status::device_error, "the device lacks this operation",
                "update the efa kernel module and rdma-core, or add +rdma=off"};
    case VendorStatus::bad_address_handle:
        return {"bad_address_handle", error, Status::device_error,
                "the device does not know the peer's address handle", check_device};
    case VendorStatus::bad_local_key:
        return {"bad_local_key", error, Status::device_error, "a local buffer is not registered",
                "keep buffers mapped until their operations end"};
    case VendorStatus::too_long:
        return {"too_long", error, Status::device_error, "a request is longer than the device allows",
                report};
    case VendorStatus::bad_remote_key:
        return {"bad_remote_key", info, Status::ok, "the peer has withdrawn the buffer of a read or write",
                "none is needed if the peer cancelled or closed"};
    case VendorStatus::aborted:
        return {"aborted", info, Status::ok, "the peer's device reset the connection",
                "Braid sends again; if it goes on, see dmesg on the peer's host"};
    case VendorStatus::no_such_queue_pair:
        return {"no_such_queue_pair", info, Status::peer_died, "the peer's queue pair is gone",
                "see why its process ended; a restarted peer has a new address"};
    case VendorStatus::receiver_not_ready:
        return {"receiver_not_ready", info, Status::ok, "the peer has no receive buffer free",
                "Braid backs off and sends again; if it is frequent, have the peer poll more often"};
    case VendorStatus::receive_too_short:
        return {"receive_too_short", error, Status::protocol_error,
                "the peer's receive buffers are too short for a packet",
                "check that the address is a Braid endpoint's, and that both ends run one version"};
    case VendorStatus::bad_response:
        return {"bad_response", warn, Status::ok,
                "the peer's device gave an answer that this one cannot read",
                "Braid sends again; if it goes on, use one instance type at both ends"};
    case VendorStatus::unresponsive:
        return {"unresponsive", warn, Status::ok, "the peer's device has stopped answering",
                "check that its instance is running and that its security group is unchanged"};
    case VendorStatus::unknown_to_peer:
        return {"unknown_to_peer", info, Status::ok, "the peer has no address handle for this host",
                "none is needed if the peer closed or gave up on the connection"};
    case VendorStatus::unreachable:
        return {"unreachable", warn, Status::ok, "the peer's device has never answered",
                "put both instances in one availability zone, and in a security group whose inbound and "
                "outbound rules allow all traffic from and to that group itself; 0.0.0.0/0 is not enough"};
    case VendorStatus::feature_mismatch:
        return {"feature_mismatch", warn, Status::unreachable,
                "the peer's queue pair lacks a feature of this one",
                "use one instance type and one rdma-core version at both ends, or add +rdma=off"};
    default:
        return {"unknown_status", warn, Status::ok, "the device gave a status that Braid does not know",
                "Braid sends again; look the number up in rdma-core's efa_io_defs.h"};
    }
}

}  // namespace braid::driver::efa
