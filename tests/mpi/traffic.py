"""Reads what endpoints log at close under BRAID_LOG=info, to show that Braid carried a job's data."""

import re
from dataclasses import dataclass

CLOSING_LINE = re.compile(
    r"closed .*: (\S+) sent (\d+) bytes in \d+ packets \((\d+) resent\), "
    r"received \d+ bytes in \d+ packets, rdma (\d+) bytes"
)


@dataclass(frozen=True)
class Link:
    device: str
    carried: int
    resent: int


def links_in(log: str) -> list[Link]:
    return [
        Link(device, int(sent) + int(rdma), int(resent))
        for device, sent, resent, rdma in CLOSING_LINE.findall(log)
    ]


def shortfalls(logs: list[str], least_bytes: dict[str, int], must_resend: bool) -> list[str]:
    """Lists the problems, given each process's log and the least bytes for each kind of device, such as "udp"."""
    problems = []
    links: list[Link] = []
    for process, log in enumerate(logs):
        own = links_in(log)
        if not any(link.carried for link in own):
            problems.append(f"process {process} sent nothing through Braid")
        links += own

    for kind, least in least_bytes.items():
        carried = sum(link.carried for link in links if link.device.startswith(kind))
        print(f"{kind} carried {carried} bytes")
        if carried < least:
            problems.append(f"{kind} carried {carried} bytes, and at least {least} were due")

    resent = sum(link.resent for link in links)
    print(f"{resent} packets were resent")
    if must_resend and resent == 0:
        problems.append("nothing was resent, so the wire cannot have lost anything")
    return problems
