"""Faults to plant in a copy of the datapath. In each, PLANTED is true only if PLANTED_FAULT selects that fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    name: str
    file: str  # Under datapath/ or driver/.
    sound: str  # The correct code, which must occur in the file exactly once.
    faulty: str
    tests: str = "Programs.*"  # Those that must catch it.


# process_faults.py plants these two as well.
NO_DUPLICATE_FILTER = Fault(
    "no duplicate filter",
    "datapath/packet/receiver.cpp",
    "if (has(sequence)) return Verdict::duplicate;",
    "if (has(sequence)) return PLANTED && handler.on_frames(payload) ? Verdict::fresh : Verdict::duplicate;",
)
EARLY_COMPLETION = Fault(
    "an operation completes while its last packet may still be resent",
    "datapath/message/operations.hpp",
    "peer.connection->acknowledged);",
    "peer.connection->acknowledged + (PLANTED ? 1 : 0));",
)

FAULTS = [
    NO_DUPLICATE_FILTER,
    Fault(
        "a flush counts an operation only once the transport has it",
        "datapath/message/operations.cpp",
        "return unflushed_.empty() ||",
        "return unflushed_.empty() || (PLANTED && unflushed_.first()->next == Next::request) ||",
    ),
    Fault(
        "a narrow path is searched anew after each trial of the full size",
        "datapath/srd/path_mtu.hpp",
        "was_narrow = shrinks_ > 0 || strikes_ > 0;",
        "was_narrow = !PLANTED && (shrinks_ > 0 || strikes_ > 0);",
        "PathMtu.AStreamOnALongPath*",
    ),
    Fault(
        "no linger",
        "datapath/progress/endpoint.cpp",
        "domain_.wait(linger, [&] { return engine_",
        "domain_.wait(PLANTED ? Timeout::zero() : linger, [&] { return engine_",
    ),
    Fault(
        "the local transport is not armed",
        "datapath/progress/transports.cpp",
        "local_->arm();",
        "PLANTED ? void() : local_->arm();",
    ),
    Fault(
        "order is not restored",
        "datapath/message/dispatch.cpp",
        "is_early && !may_overtake",
        "!PLANTED && is_early && !may_overtake",
    ),
    EARLY_COMPLETION,
    Fault(
        "a fence holds nothing back",
        "datapath/message/transmit.cpp",
        "op.fence && peer.initiated.first() != &op",
        "!PLANTED && op.fence && peer.initiated.first() != &op",
    ),
    Fault(
        "an RDMA window stays open after its transfer",
        "datapath/message/windows.cpp",
        "!rail.rdma->revoke(",
        "!PLANTED && !rail.rdma->revoke(",
    ),
    Fault(
        "a credit update is lost",
        "datapath/message/dispatch.cpp",
        "peer.byte_allowance.update(",
        "if (!PLANTED) peer.byte_allowance.update(",
    ),
    Fault(
        "a counter's wrap is not allowed for",
        "datapath/srd/loss.cpp",
        "if (precedes(acknowledged, ack.cumulative))",
        "if (PLANTED ? acknowledged < ack.cumulative : precedes(acknowledged, ack.cumulative))",
    ),
    Fault(
        "a rival hello ends a live connection",
        "datapath/net/connector.cpp",
        "current->verify();",
        "PLANTED ? current->abort(Status::peer_reset) : current->verify();",
        tests="Replay.*",
    ),
    Fault(
        "a region's right to be written is not checked",
        "datapath/memory/regions.cpp",
        "writes && !region.writable",
        "!PLANTED && writes && !region.writable",
    ),
    Fault(
        "a message that finds no memory is acked and dropped",
        "datapath/message/arrivals.cpp",
        "if (message == nullptr) return false;",
        "if (message == nullptr) return PLANTED;",
    ),
    Fault(
        "a NIC's completion counts without a lease",
        "datapath/nic/sender.cpp",
        "if (now < lease_until_) acknowledge_delivered",
        "if (PLANTED || now < lease_until_) acknowledge_delivered",
    ),
    Fault(
        "a connection ends before what has arrived is handled",
        "datapath/net/lifecycle.cpp",
        "if (may_have_arrivals)",
        "if (!PLANTED && may_have_arrivals)",
    ),
    Fault(
        "a completion is not held behind earlier injects",
        "datapath/message/transmit.cpp",
        "if (op.is_copy && is_oldest)",
        "if (!PLANTED && op.is_copy && is_oldest)",
    ),
    Fault(
        "the checksum is not checked",
        "datapath/wire/packet.cpp",
        "const bool is_intact = ",
        "const bool is_intact = PLANTED || ",
    ),
    Fault(
        "a link does not keep the datagrams that wait for memory",
        "datapath/net/receive.cpp",
        "packet.link->keep(",
        "if (!PLANTED) packet.link->keep(",
    ),
    Fault(
        "a lost inject is not logged",
        "datapath/message/operations.cpp",
        "if (peer == nullptr || (explanation",
        "if (PLANTED || peer == nullptr || (explanation",
    ),
    Fault(
        "a send overtakes those that are queued",
        "datapath/message/sender.hpp",
        "!peer.requests.empty() ||",
        "(!PLANTED && !peer.requests.empty()) ||",
    ),
    Fault(
        "packets in flight stay on a rail that is down",
        "datapath/nic/failover.cpp",
        "if (!record.in_flight() || record.rail != index) continue;",
        "if (PLANTED || !record.in_flight() || record.rail != index) continue;",
        tests="ReliableRails.APacketLeavesARailThatCompletesNothing",
    ),
    Fault(
        "an immediate that was called missing is still reported",
        "datapath/message/notices.cpp",
        "if (immediates.is_last_missing && immediates.received",
        "if (!PLANTED && immediates.is_last_missing && immediates.received",
    ),
    Fault(
        "a failed immediate is sent again without asking",
        "datapath/message/one_sided.cpp",
        "if (op.has_data && has_immediate(op)) {",
        "if (PLANTED && !succeeded && op.has_data && has_immediate(op)) targets_.at(&peer).with_immediate = nullptr;\n"
        "    if (op.has_data && has_immediate(op)) {",
    ),
    Fault(
        "a closing region is not withdrawn from peers",
        "datapath/message/engine.cpp",
        "return evict_export(region) && is_unused;",
        "return (PLANTED || evict_export(region)) && is_unused;",
    ),
    Fault(
        "a request leaves after its deadline",
        "datapath/message/canceller.cpp",
        "if (is_copying || is_queued) {",
        "if (PLANTED && op.next == Next::request) return abandon(op, cause); if (is_copying || is_queued) {",
    ),
    Fault(
        "the transport keeps the buffer of an aborted send",
        "datapath/message/canceller.cpp",
        "return connection.detach(part);",
        "return PLANTED || connection.detach(part);",
    ),
    Fault(
        "a batch is announced although a range has failed",
        "datapath/message/operations.cpp",
        "if (batch.status == Status::ok) batch.status = status;",
        "if (batch.status == Status::ok && !PLANTED) batch.status = status;",
    ),
]
