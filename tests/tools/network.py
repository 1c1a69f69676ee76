"""The hosts of tests/rigs/netns, for the tests of commands that run across them."""

import contextlib
import os
import subprocess
from typing import Iterator


def on(host: int) -> list[str]:
    """The prefix that runs a command on that host."""
    return ["ip", "netns", "exec", os.environ[f"RIG_NETNS_{host}"]]


@contextlib.contextmanager
def fault(name: str, value: int) -> Iterator[None]:
    """Sets a fault of netns-control for the block, and then clears it by setting it to 0."""
    subprocess.run([os.environ["RIG_CONTROL"], name, str(value)], check=True)
    try:
        yield
    finally:
        subprocess.run([os.environ["RIG_CONTROL"], name, "0"], check=True)


@contextlib.contextmanager
def firewall(host: int, hook: str, rule: str) -> Iterator[None]:
    """An nftables rule on the host's input or output. It may keep addresses in the set `marked`."""
    marked = "set marked { type ipv4_addr; flags dynamic; }"
    table = f"table inet test {{ {marked}; chain only {{ type filter hook {hook} priority 0; {rule}; }}; }}"
    subprocess.run([*on(host), "nft", table], check=True)
    try:
        yield
    finally:
        subprocess.run([*on(host), "nft", "delete table inet test"], check=True)
