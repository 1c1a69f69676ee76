#!/usr/bin/env python3
"""Runs command lines of release 0.1.0, and prints the options and JSON fields that they show, one on a line.

Usage: surface.py BRAID PING_PONG, in a network namespace with loopback up.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile

SUBCOMMANDS = ["info", "ping", "selftest", "stat", "perf", "run", "efa-model"]
# The keys of these objects depend on the machine.
OPEN_OBJECTS = re.compile(r"(info|selftest)\.host")


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=200).stdout


@contextlib.contextmanager
def server(*command):
    """Yields its process id, and the address that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield str(process.pid), process.stdout.readline().split()[-1]
        finally:
            process.kill()


def fields(path, value):
    if isinstance(value, dict):
        yield f"{path} object"
        for name, member in value.items():
            if not OPEN_OBJECTS.fullmatch(path):
                yield from fields(f"{path}.{name}", member)
    elif isinstance(value, list):
        yield f"{path} list"
        for member in value:
            yield from fields(f"{path}[]", member)
    else:
        # Any field may be null where it is unknown, so the bare name stands on a line of its own.
        yield path
        if value is not None:
            yield f"{path} {'number' if type(value) in (int, float) else type(value).__name__}"


def reports(braid, ping_pong):
    briefly = ["--sizes", "8", "--iterations", "1000"]
    yield output(braid, "info", "--devices", "shm,udp:lo", "--json")
    yield output(braid, "selftest", "--devices", "udp:lo", "--checks", "contact,write", "--timeout", "100", "--json")
    yield output(braid, "perf", "--devices", "udp:lo+mtu=1500+paths=4", "--tests", "all", *briefly, "--json")
    yield output(braid, "run", "--", braid, "perf", "--ofi", "braid", "--tests", "latency", *briefly, "--json")
    with server(braid, "ping", "--listen", "127.0.0.1:7471"):
        yield output(braid, "ping", "127.0.0.1:7471", "--count", "2", "--timeout", "20", "--json")
    with server(braid, "perf", "--server") as (_, address):
        options = ["--tests", "rate", "--sleep", "--window", "4", "--check-all"]
        yield output(braid, "perf", address, *options, *briefly, "--json")
    with server(ping_pong) as (pid, _):
        yield output(braid, "stat", "--interval", "0.1", "--timeout", "20", "--count", "1", "--json", pid)
    with server(braid, "perf", "--server") as (pid, address):
        command = [braid, "perf", address, "--tests", "latency", "--time", "100"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
            try:
                yield from reports_with_peer(braid, pid)
            finally:
                client.kill()
    with tempfile.NamedTemporaryFile("r") as counters:
        model = ["--fabric", f"surface-{os.getpid()}", "--host", "1", "--seed", "7", "--caps", "no-write"]
        model += ["--require", "srd_sends", "--forbid", "ud_sends", "--json", "--output", counters.name]
        output(braid, "efa-model", *model, "--", braid, "perf", "--devices", "efa:efa_0", "--tests", "rate", *briefly)
        yield counters.read()


def reports_with_peer(braid, pid):
    """Several, since a rate is null for a new peer, and a wait may be null at any moment."""
    command = [braid, "stat", "--interval", "0.1", "--timeout", "20", "--all-peers", "--json", pid]
    if not any('"window_bytes"' in output(*command) for _ in range(100)):
        raise TimeoutError("braid stat shows no peer")
    return [output(*command) for _ in range(10)]


def surface(braid, ping_pong):
    for name in SUBCOMMANDS:
        options = output(braid, name, "--help").split("Example")[0]
        for spellings in re.findall(r"^  (-[\w,-]+)", options, re.MULTILINE):
            yield from (f"braid {name} {option}" for option in spellings.split(","))
    for text in reports(braid, ping_pong):
        report = json.loads(text)
        yield f"{report['command']}.format_version is {report['format_version']}"
        yield from fields(report["command"], report)


if __name__ == "__main__":
    os.environ["BRAID_DEVICES"] = "udp:lo"
    print(*sorted(set(surface(*sys.argv[1:]))), sep="\n")
