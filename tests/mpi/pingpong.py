#!/usr/bin/env python3
"""Usage: pingpong.py PROVIDER_DIRECTORY, under tests/rigs/netns with loss.

Runs libfabric's fi_pingpong with its data check between two hosts, and checks what Braid carried.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time

sys.dont_write_bytecode = True
import traffic  # noqa: E402

CONTROL_PORT = "47592"
LIMIT = 240


def on_host(host: int, *command: str) -> list[str]:
    return ["ip", "netns", "exec", os.environ[f"RIG_NETNS_{host}"], *command]


def await_listener(server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None and not subprocess.check_output(on_host(0, "ss", "-Hltn", f"sport = {CONTROL_PORT}")):
        time.sleep(0.05)


def main() -> int:
    if shutil.which("fi_pingpong") is None:
        print("skipped: fi_pingpong is not installed")
        return 77
    os.environ |= {"FI_PROVIDER_PATH": sys.argv[1], "BRAID_LOG": "info"}
    pingpong = ["timeout", str(LIMIT), "fi_pingpong", "-p", "braid", "-e", "rdm", "-c"]

    with tempfile.TemporaryFile("w+") as server_log, tempfile.TemporaryFile("w+") as client_log:
        with subprocess.Popen(on_host(0, *pingpong, "-B", CONTROL_PORT), stdout=server_log, stderr=server_log) as server:
            await_listener(server)
            client = subprocess.run(on_host(1, *pingpong, "-P", CONTROL_PORT, "10.77.0.1"), stdout=client_log,
                                    stderr=client_log, check=False)
        server_log.seek(0)
        client_log.seek(0)
        logs = [server_log.read(), client_log.read()]

    print(*logs, sep="\n")
    problems = traffic.shortfalls(logs, {"udp": 20_000_000}, must_resend=True)
    if server.returncode != 0 or client.returncode != 0:
        problems.append(f"the server exited with {server.returncode} and the client with {client.returncode}")
    for problem in problems:
        print(f"FAILED: {problem}")
    return 1 if problems else 0


sys.exit(main())
