"""Faults to plant in a copy of the datapath. In each, PLANTED is true only while it is that fault's turn."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    name: str
    file: str  # Under datapath/.
    sound: str  # Must stand in the file exactly once.
    faulty: str


FAULTS = [
    Fault(
        "no duplicate filter",
        "srd/receiver.cpp",
        "return Verdict::duplicate;",
        "return PLANTED ? Verdict::fresh : Verdict::duplicate;",
    ),
    Fault(
        "a flush counts an operation only once it is posted to the link",
        "message/ledger.cpp",
        "return unflushed_.empty() ||",
        "return unflushed_.empty() || (PLANTED && !unflushed_.first()->started) ||",
    ),
    Fault(
        "no linger",
        "progress/endpoint.cpp",
        "domain_.wait(linger,",
        "domain_.wait(PLANTED ? Timeout::zero() : linger,",
    ),
    Fault(
        "a link is not armed",
        "progress/event_loop.cpp",
        "port.link->arm()",
        "PLANTED && port.index > 0 ? forever : port.link->arm()",
    ),
    Fault(
        "order is not restored",
        "message/dispatch.cpp",
        "order != peer.expected_order",
        "!PLANTED && order != peer.expected_order",
    ),
    Fault(
        "an operation completes while its last packet may still be resent",
        "message/engine.cpp",
        "peer.sender.landed();",
        "peer.sender.landed() + (PLANTED ? 1 : 0);",
    ),
    Fault(
        "a fence holds nothing back",
        "message/packer.cpp",
        "op.fence && peer.initiated.first() != &op",
        "!PLANTED && op.fence && peer.initiated.first() != &op",
    ),
    Fault(
        "an RDMA window stays open after its transfer",
        "message/copier.cpp",
        "!ports_[lane.port].rdma->revoke(",
        "!PLANTED && !ports_[lane.port].rdma->revoke(",
    ),
    Fault(
        "a credit update is lost",
        "session/credits.hpp",
        "if (wire::precedes(limit, limit_)) return;",
        "if (PLANTED || wire::precedes(limit, limit_)) return;",
    ),
    Fault(
        "a counter's wrap is not allowed for",
        "message/engine.cpp",
        "wire::precedes(peer.landing.first()->last_sequence, landed)",
        "(PLANTED ? peer.landing.first()->last_sequence < landed"
        " : wire::precedes(peer.landing.first()->last_sequence, landed))",
    ),
    Fault(
        "a replayed first flight is delivered",
        "session/handshake.cpp",
        "session->state == State::settled || port.is_local()",
        "PLANTED || session->state == State::settled || port.is_local()",
    ),
    Fault(
        "a region's right to be written is not checked",
        "message/region.hpp",
        "writes && !region.writable",
        "!PLANTED && writes && !region.writable",
    ),
    Fault(
        "a message that finds no memory is acked and dropped",
        "message/arrivals.cpp",
        "if (message == nullptr) return Status::out_of_memory;",
        "if (message == nullptr) return PLANTED ? Status::ok : Status::out_of_memory;",
    ),
    Fault(
        "the short cut for a send overtakes those that wait",
        "message/outbox.hpp",
        "!peer.requests.empty()",
        "(!PLANTED && !peer.requests.empty())",
    ),
    Fault(
        "the short cut for a receive is not counted",
        "message/ledger.hpp",
        "outlets_.receives != nullptr",
        "!PLANTED && outlets_.receives != nullptr",
    ),
]
