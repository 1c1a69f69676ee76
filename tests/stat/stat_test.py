#!/usr/bin/env python3
"""braid stat, as a user runs it. Usage: stat_test.py BUILD_DIRECTORY CLASS..."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.dont_write_bytecode = True
sys.path += [str(TESTS / "tools"), str(TESTS / "mpi")]
from commands import BRAID, BUILD, PATIENCE, SKIPPED, Case, main, needs_namespaces, run, started  # noqa: E402
from job import CONDA_PACKAGES  # noqa: E402

QUICKLY = ("--interval", "0.05", "--timeout", str(PATIENCE))


def eventually(attempt):
    deadline = time.monotonic() + PATIENCE
    while not (result := attempt()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)
    return result


def look_at(*pids):
    finished = run(BRAID, "stat", "--json", *QUICKLY, *map(str, pids))
    return json.loads(finished.stdout)["processes"] if finished.returncode == 0 else []


class Command(Case):
    def test_bad_input_is_refused(self):
        self.assert_refused("stat mpirun", "'mpirun' is not a number")
        self.assert_refused("stat 0", "from 1 to")
        self.assert_refused("stat 2000000000", "process 2000000000 does not exist")
        self.assert_refused(f"stat {os.getpid()}", "has no Braid endpoint")
        self.assert_refused("stat --interval 0", "--interval")
        self.assert_refused("stat --watch --count 2", "excludes")

    def test_a_busy_pair_has_rates_and_knows_its_peers(self):
        def busy_pair():
            pair = look_at(perf.pid)
            peers = [peer for process in pair for endpoint in process["endpoints"] for peer in endpoint["peers"]]
            return pair if len(peers) == 2 and all(peer["per_second"]["messages_sent"] for peer in peers) else None

        endless = [BRAID, *"perf --devices udp:lo --tests latency --sizes 1000 --time 3600 --sleep".split()]
        with subprocess.Popen(endless) as perf:
            try:
                pair = eventually(busy_pair)
                text = self.output(BRAID, "stat", *QUICKLY, str(perf.pid))
            finally:
                perf.kill()
        for process, other in (pair, reversed(pair)):
            [endpoint] = process["endpoints"]
            self.assertFalse(endpoint["serves_groups"])
            [link], [peer] = endpoint["links"], endpoint["peers"]
            self.assertEqual((peer["pid"], peer["address"]), (other["pid"], other["endpoints"][0]["address"]))
            self.assertGreater(link["per_second"]["bytes_sent"], link["per_second"]["packets_sent"])
            self.assertLessEqual(link["per_second"]["packets_sent"] * 0.05, link["packets_sent"])
            [rail] = peer["rails"]
            self.assertEqual(rail["device"], "udp:lo")
            self.assertTrue(rail["round_trip_us"] > 0 and rail["window_bytes"] > 0)
        self.assertRegex(text, rf"\n +0 +pid {perf.pid} +\d+ +\d+ .* udp:lo +[\d.]+ +\d+ +\d+\n")

    def test_a_waiting_server_from_start_to_end(self):
        with tempfile.TemporaryDirectory() as folder:
            hostile = Path(folder) / "a\033[2Jb"
            hostile.symlink_to(BRAID)
            with started(str(hostile), "perf", "--server", "--sleep") as (server, address):
                pid = str(server.pid)
                eventually(lambda: look_at(pid)[0]["endpoints"][0]["oldest_pending"])
                text = self.output(BRAID, "stat", *QUICKLY, "--count", "2", pid)
                self.assertEqual(text.count(f"pid {pid} (a\ufffd[2Jb)\n  endpoint {address}"), 2)
                self.assertRegex(text, r"oldest: receive of 48 B from anyone with tag 0x\w+\n +has waited")

                server.send_signal(signal.SIGSTOP)
                os.waitpid(server.pid, os.WUNTRACED)
                stopped = run(BRAID, "stat", *QUICKLY, pid)
                self.assertEqual(stopped.returncode, 1)
                self.assertIn("no answer: it is stopped", stopped.stdout)
                server.send_signal(signal.SIGCONT)

                with started(BRAID, "stat", "--watch", *QUICKLY, pid) as (watcher, _):
                    server.kill()
                    self.assertIn("No process", watcher.communicate(timeout=PATIENCE)[0])
                    self.assertEqual(watcher.returncode, 0)

    def test_with_no_pid_it_finds_every_program(self):
        needs_namespaces("--pid", "--fork", "--mount-proc")
        script = f"""{BRAID} stat
            for i in 1 2; do read -r _ < <(exec {BRAID} perf --server --sleep); done
            {BRAID} stat {" ".join(QUICKLY)}"""
        text = self.output("unshare", "--pid", "--fork", "--mount-proc", "bash", "-ec", script)
        self.assertTrue(text.startswith("No process"))
        self.assertEqual(text.count("(braid)\n  endpoint 127.0.0.1:"), 2)


class OnEfa(Case):
    def test_it_shows_the_registration_cache(self):
        def warm_caches():
            found = [process["endpoints"] for process in look_at(perf.pid)]
            memory = [endpoints[0]["registrations"] for endpoints in found if endpoints]
            return memory if len(memory) == 2 and all(it["hits"] > it["misses"] > 0 for it in memory) else None

        endless = [BRAID, *"perf --devices efa:efa_0 --tests latency --sizes 1m --time 3600 --sleep".split()]
        with subprocess.Popen(endless) as perf:
            try:
                pair = eventually(warm_caches)
                text = self.output(BRAID, "stat", *QUICKLY, str(perf.pid))
            finally:
                perf.kill()
        for memory in pair:
            self.assertTrue(memory["caching"])
            self.assertGreaterEqual(min(memory["registered_bytes"], memory["cached_bytes"]), 1 << 20)
        self.assertEqual(len(re.findall(r"\n  registered \d{7,} B; cache hits [1-9]\d*, misses [1-9]", text)), 2, text)


class Groups(Case):
    def test_a_healthy_group_waits_for_nothing(self):
        with started(str(BUILD / "tests/group/launched"), "idle") as (program, _):
            def at_rest():
                endpoints = look_at(program.pid)[0]["endpoints"]
                return endpoints if [it["pending_operations"] for it in endpoints] == [2, 2] else None

            endpoints = eventually(at_rest)
            text = self.output(BRAID, "stat", *QUICKLY, str(program.pid))
        for endpoint in endpoints:
            [peer] = endpoint["peers"]
            self.assertTrue(endpoint["serves_groups"])
            self.assertEqual((endpoint["oldest_pending"], peer["oldest_pending"]), (None, None))
        self.assertEqual(text.count(" (for process groups): peers 1,"), 2)
        self.assertNotIn("wait", text)


class StuckJob(Case):
    """Runs under tests/rigs/netns, so the ranks are in other network and process namespaces than braid stat."""

    def check(self, mpi):
        def stuck_rank():
            if job.poll() == SKIPPED:
                self.skipTest(f"{mpi} is not to be had")
            self.assertIsNone(job.poll())
            ranks = look_at(job.pid)
            endpoints = ranks[0]["endpoints"] if len(ranks) == 3 else []
            for endpoint in endpoints:
                tags = [peer["oldest_unexpected_mpi_tag"] for peer in endpoint["peers"] if peer["rank"] == 2]
                oldest = endpoint["oldest_pending"]
                if tags == [4224] and oldest and oldest["mpi_tag"] == 4242 and oldest["seconds_at_least"] > 0:
                    return ranks, oldest
            return None

        if mpi in CONDA_PACKAGES:  # Download before the timed wait. If this fails, job.py reports it.
            subprocess.run([TESTS / "rigs/conda-env", mpi, *CONDA_PACKAGES[mpi]], check=False)
        with tempfile.TemporaryDirectory() as folder:
            release = Path(folder) / "release"
            options = ["--preload", BUILD / "ofi-shim/libbraid-preload.so", "--mpi", mpi, "--ranks", "3"]
            program = ["--expect", "went on", "--", TESTS / "stat/stuck.c", release]
            with subprocess.Popen([TESTS / "mpi/job.py", *options, *program]) as job:
                try:
                    ranks, oldest = eventually(stuck_rank)
                    text = self.output(BRAID, "stat", *QUICKLY, str(ranks[0]["pid"]))
                    print(text)
                finally:
                    release.touch()
                self.assertEqual(job.wait(PATIENCE), 0)

        self.assertEqual([process["rank"] for process in ranks], [0, 1, 2])
        self.assertEqual((oldest["operation"], oldest["waits_for"], oldest["peer_rank"]), ("receive", "message", 2))
        culprit = rf"peer \d+ \(rank 2, pid {ranks[2]['pid']}, 10\.77\.0\.2:\d+\)"
        self.assertRegex(text, rf"oldest: receive of 100 B from {culprit} with MPI tag 4242 ")
        self.assertRegex(text, r"peer \d+: its oldest unexpected message has MPI tag 4224 ")

    def test_debian(self):
        self.check("debian")

    def test_openmpi(self):
        self.check("openmpi")

    def test_mpich(self):
        self.check("mpich")


if __name__ == "__main__":
    main()
