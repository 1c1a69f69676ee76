#!/usr/bin/env python3
"""The key-value server and the page mover, built by CMake against an install. It runs under the netns rig.

Usage: services_test.py BUILD_DIRECTORY
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

BUILD = Path(sys.argv.pop(1)).resolve()
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PATIENCE = 60
SERVER = "10.77.0.1:7471"
ENVIRONMENT = os.environ | {"BRAID_DEVICES": "udp:wire0", "BRAID_PEER_TIMEOUT_MS": "2000", "BRAID_LOG": "error"}
MIB = 1 << 20


def on(host):
    return ["ip", "netns", "exec", os.environ[f"RIG_NETNS_{host}"]]


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, what
        time.sleep(0.005)


def status_of(process, field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def bytes_sent_beside(process):
    """The bytes that the process's host has sent on wire0."""
    return int(re.search(r"wire0:(.*)", Path(f"/proc/{process.pid}/net/dev").read_text())[1].split()[8])


def ask(client, line):
    client.stdin.write(line + "\n")
    client.stdin.flush()
    answer = client.stdout.readline()
    assert answer, f"a call failed: {client.stderr.read()}"
    return answer[:-1]


class HealthyClient(threading.Thread):
    """Stores values and reads them back. The program exits if a call misses its deadline."""

    def __init__(self, process, key):
        super().__init__(daemon=True)
        self.process, self.key = process, key
        self.rounds = self.forgotten = 0
        self.failure = None
        self.is_over = threading.Event()

    def run(self):
        try:
            while not self.is_over.wait(0.005):
                value = str(self.rounds) * (1, 100, 30000)[self.rounds % 3]
                assert ask(self.process, f"put {self.key} {value}") == "stored"
                answer = ask(self.process, f"get {self.key}")
                assert answer in (value, ""), "a value was damaged"
                self.forgotten += answer == ""
                self.rounds += 1
        except (AssertionError, OSError) as failure:
            self.failure = failure

    def expect_progress(self):
        goal = self.rounds + 6
        until(lambda: self.failure or self.rounds >= goal, "a healthy client is stuck")
        assert self.failure is None, self.failure


class Services(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="braid-services-")))
        cls.programs = scratch / "build"
        install = ["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", scratch / "root"]
        subprocess.run(install, check=True)
        package = next(scratch.glob("root/**/braid-config.cmake")).parent
        configure = ["cmake", "-G", "Ninja", "-S", EXAMPLES, "-B", cls.programs, f"-Dbraid_DIR={package}"]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", cls.programs], check=True)

    @contextlib.contextmanager
    def started(self, host, program, *arguments, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*on(host), self.programs / program, *arguments]
        with subprocess.Popen(command, env=ENVIRONMENT | variables, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def start_server(self):
        server = self.enterContext(self.started(0, "kv_server", SERVER))
        self.assertIn("serving", server.stdout.readline())
        return server

    def kill_in_mid_upload(self):
        with self.started(2, "kv_client", SERVER) as victim:
            self.assertEqual(ask(victim, "get upload"), "", "an upload was stored")
            before = bytes_sent_beside(victim)
            victim.stdin.write(f"put upload {'x' * 48 * MIB}\n")
            victim.stdin.flush()
            until(lambda: bytes_sent_beside(victim) > before + 3 * MIB, "the upload does not start")

    def test_the_server_answers_healthy_clients_whatever_happens(self):
        server = self.start_server()
        # They keep the default peer timeout, which is longer than their deadlines.
        processes = [self.enterContext(self.started(1, "kv_client", SERVER, BRAID_PEER_TIMEOUT_MS="")) for _ in range(4)]
        clients = [HealthyClient(process, f"key{index}") for index, process in enumerate(processes)]
        for client in clients:
            client.start()
            self.addCleanup(client.is_over.set)

        def expect_progress():
            for client in clients:
                client.expect_progress()

        expect_progress()
        resident = status_of(server, "VmRSS")
        for _ in range(8):
            self.kill_in_mid_upload()
            expect_progress()
        # The uploads had filled more than 20 MiB.
        until(lambda: status_of(server, "VmRSS") < resident + 6 * MIB, "the server keeps the memory of dead clients")
        self.assertEqual([client.forgotten for client in clients], [0] * len(clients))

        server.kill()
        server.wait()
        self.start_server()
        expect_progress()
        for client in clients:
            client.is_over.set()
            client.join(PATIENCE)
            self.assertIsNone(client.failure)
            self.assertLessEqual(client.forgotten, 1)

    def test_the_page_mover_moves_its_pages(self):
        with self.started(0, "page_mover", "at", SERVER) as target:
            self.assertIn("waiting", target.stdout.readline())
            with self.started(1, "page_mover", "to", SERVER) as source:
                self.assertEqual(source.communicate(timeout=PATIENCE), ("512 pages have landed\n", ""))
            self.assertEqual(target.communicate(timeout=PATIENCE), ("request 42: 512 pages are here\n", ""))


unittest.main(verbosity=2)
