#!/usr/bin/env python3
"""The braid command and the example, as a user runs them. Usage: command_test.py BUILD_DIRECTORY CLASS..."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any, Iterator

BUILD = Path(sys.argv.pop(1)).resolve()
BRAID = str(BUILD / "tools" / "braid")
PATIENCE = 120
EVERY_TEST = ["latency", "rate", "bandwidth", "write", "read"]

Finished = subprocess.CompletedProcess[str]


def environment(variables: dict[str, str]) -> dict[str, str]:
    return {**os.environ, "BRAID_DEVICES": "udp:lo", "EFA_MODEL_FABRIC": f"tools-{os.getpid()}", **variables}


def run(*command: str, **variables: str) -> Finished:
    return subprocess.run(command, env=environment(variables), capture_output=True, text=True, timeout=PATIENCE)


@contextlib.contextmanager
def started(*command: str, **variables: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yields the process, and the last word of the first line that it prints."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment(variables), stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


class Case(unittest.TestCase):
    def output(self, *command: str, **variables: str) -> str:
        finished = run(*command, **variables)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        return finished.stdout

    def report(self, *command: str, **variables: str) -> Any:
        document = json.loads(self.output(*command, "--json", **variables))
        self.assertEqual(document["format_version"], 1)
        return document

    def assert_refused(self, arguments: str, mention: str, **variables: str) -> None:
        with self.subTest(arguments):
            finished = run(BRAID, *arguments.split(), **variables)
            self.assertGreater(finished.returncode, 0)
            self.assertEqual(finished.stdout, "")
            self.assertRegex(finished.stderr, r"\Abraid: [^\n]*\n\Z")
            self.assertIn(mention, finished.stderr)


class Basics(Case):
    def test_every_command_has_help_with_an_example(self) -> None:
        overview = self.output(BRAID, "--help")
        for command in ("info", "perf", "efa-model", "run"):
            self.assertIn(f"\n  {command} ", overview)
            self.assertRegex(self.output(BRAID, command, "--help"), f"Examples:\n  braid {command}")

    def test_bad_input_gets_one_line(self) -> None:
        self.assert_refused("", "command is required")
        self.assert_refused("inform", "inform")
        self.assert_refused("info --verbose", "braid info --help")
        self.assert_refused("info --devices udp:nowhere0", "udp:lo")
        self.assert_refused("info", "BRAID_PROGRESS", BRAID_PROGRESS="sometimes")
        self.assert_refused("perf --tests jitter", "latency, rate")
        self.assert_refused("perf --sizes 4x", "'4x' is not a size")
        self.assert_refused("perf --sizes 1t", "the most is 8 GiB")
        self.assert_refused("perf --iterations 0", "from 1 to")
        self.assert_refused("perf --time -1", "--time")
        self.assert_refused("perf --time 1 --iterations 5", "excludes")
        self.assert_refused("perf --server --sizes 8", "for the client")
        self.assert_refused("perf --devices pigeon", "pigeon")
        self.assert_refused("perf --listen 7471", "7471")
        self.assert_refused("perf not-an-address", "not-an-address")
        self.assert_refused("perf --cpus 0,1000", "CPU 1000")
        self.assert_refused("perf --server --cpus 0,0", "one CPU for each side")
        self.assert_refused("run", "COMMAND is required")

    def test_info_gives_a_reason_for_every_device_left_out(self) -> None:
        info = self.report(BRAID, "info", BRAID_JOB_KEY="hush", BRAID_PEER_TIMEOUT_MS="1234")
        self.assertEqual([device["name"] for device in info["devices"] if device["chosen"]], ["udp:lo"])
        others = [device for device in info["devices"] if not device["chosen"]]
        self.assertIn("shm", [device["name"] for device in others])
        self.assertTrue(all(device["reason"] for device in others))
        self.assertEqual(info["settings"]["peer_timeout_ms"], 1234)

        text = self.output(BRAID, "info", "--devices", " SHM ", BRAID_JOB_KEY="hush")
        self.assertRegex(text, r"\nshm +chosen\n")
        self.assertRegex(text, r"\nudp:lo +not chosen: ")
        self.assertNotIn("hush", text + json.dumps(info))

    def test_info_accounts_for_nics_that_it_cannot_see_and_describes_the_host(self) -> None:
        with tempfile.TemporaryDirectory() as no_devices:
            info = self.report(BRAID, "info", SYSFS_PATH=no_devices)
            text = self.output(BRAID, "info", SYSFS_PATH=no_devices)
        self.assertEqual([absent["kind"] for absent in info["absent"]][:2], ["efa", "verbs"])
        self.assertRegex(text, r"\nefa +none found: .*(modprobe efa|-Defa=enabled)")
        self.assertIn(os.uname().release, info["host"]["kernel"])
        self.assertEqual(info["limits"]["unexpected_bytes"], 64 << 20)

    def test_the_example(self) -> None:
        example = str(BUILD / "examples" / "ping_pong")
        with started(example) as (server, address):
            self.assertEqual(self.output(example, address), "1000 round trips\n")
            self.assertEqual(server.wait(PATIENCE), 0)


class Perf(Case):
    def test_every_test_on_both_local_links(self) -> None:
        sizes = [0, 9, 5000, 300000]
        for device in ("udp:lo", "shm"):
            options = f"--tests {','.join(EVERY_TEST)} --sizes 0,9,5000,300000 --iterations 100 --check-all"
            report = self.report(BRAID, "perf", "--devices", device, "--sleep", *options.split())
            rows = [(row["test"], row["size"], row["iterations"]) for row in report["results"]]
            self.assertEqual(rows, [(test, size, 100) for test in EVERY_TEST for size in sizes])
            latency = report["results"][0]["latency_us"]
            self.assertTrue(0 < latency["min"] <= latency["median"] <= latency["p99"] <= latency["max"])
            self.assertIsNone(latency["p99.9"])

            links = report["links"]["client"] + report["links"]["server"]
            self.assertEqual([link["device"] for link in links], [device, device])
            carried = sum(link["bytes_sent"] + link["rdma_bytes"] for link in links)
            self.assertGreater(carried, 6 * 100 * sum(sizes))

    def test_with_no_options_it_runs_both_sides_on_shm(self) -> None:
        text = self.output(BRAID, "perf", "--time", "0.005", BRAID_DEVICES="")
        for part in ("median us", "p99.9 us", "Message rate", r"\n +4 MiB +\d+", "server +shm", "check passed"):
            self.assertRegex(text, part)

    def test_client_and_server_by_address(self) -> None:
        for how in (["--server"], ["--listen", "127.0.0.1:0"]):
            with started(BRAID, "perf", *how) as (server, address):
                report = self.report(BRAID, "perf", address, "--tests", "Rate", "--iterations", "500")
                self.assertEqual(len(report["results"]), 3)
                self.assertEqual(server.wait(PATIENCE), 0)

    def test_a_side_can_be_pinned(self) -> None:
        cpu = max(os.sched_getaffinity(0))
        with started(BRAID, "perf", "--server", "--cpus", str(cpu)) as (server, _):
            self.assertEqual(os.sched_getaffinity(server.pid), {cpu})

    def test_a_killed_server_is_an_error_and_not_a_hang(self) -> None:
        with started(BRAID, "perf", "--server") as (server, address):
            endless = f"perf {address} --tests latency --sizes 1:8g --time 0.05 --sleep".split()
            with started(BRAID, *endless, BRAID_PEER_TIMEOUT_MS="2000") as (client, _):
                server.kill()
                _, complaint = client.communicate(timeout=PATIENCE)
                self.assertEqual(client.returncode, 1)
                self.assertIn(f"braid: {address}: ", complaint)


class Ofi(Case):
    def test_every_test_over_libfabrics_providers_and_braids(self) -> None:
        options = f"--tests {','.join(EVERY_TEST)} --sizes 9,100000 --iterations 30 --window 8 --check-all".split()
        for provider in ("shm", "tcp", "udp;ofi_rxd", "braid"):
            with self.subTest(provider):
                path = str(BUILD / "ofi-shim" / "libfabric")
                report = self.report(BRAID, "perf", "--ofi", provider, *options, FI_PROVIDER_PATH=path)
                self.assertRegex(report["transport"], f"^libfabric [0-9.]+, {provider}")
                self.assertEqual([row["test"] for row in report["results"][::2]], EVERY_TEST)

    def test_bad_input_gets_one_line(self) -> None:
        self.assert_refused("perf --ofi pigeon", "no provider 'pigeon'")
        self.assert_refused("perf --ofi tcp --ofi-domain nowhere0", " lo")


class Lossy(Case):
    """Runs under tests/rigs/netns."""

    def across(self, options: str) -> Any:
        hosts = [["ip", "netns", "exec", os.environ[f"RIG_NETNS_{i}"], BRAID, "perf"] for i in (0, 1)]
        with started(*hosts[0], "--listen", "0.0.0.0:7471", "--sleep", BRAID_DEVICES="") as (server, _):
            report = self.report(*hosts[1], "10.77.0.1:7471", "--check-all", *options.split(), BRAID_DEVICES="")
            self.assertEqual(server.wait(PATIENCE), 0)
        return report

    def test_resends_are_reported(self) -> None:
        report = self.across("--tests bandwidth --sizes 64k --iterations 100 --sleep")
        links = {link["device"]: link for link in report["links"]["client"]}
        self.assertGreater(links["udp:wire0"]["bytes_sent"], 100 * 65536)
        self.assertGreater(links["udp:wire0"]["packets_resent"], 0)

    @unittest.skipUnless((BUILD / "ofi-shim" / "libbraid-preload.so").exists(), "built without libfabric")
    def test_a_libfabric_provider_takes_the_wire(self) -> None:
        report = self.across("--ofi tcp --tests latency --sizes 8 --iterations 3")
        self.assertRegex(report["transport"], "tcp.* on wire0")


class EfaModel(Case):
    MODEL = (BRAID, "efa-model")

    def test_bad_input_is_found_before_the_command_runs(self) -> None:
        self.assert_refused("efa-model", "COMMAND is required")
        self.assert_refused("efa-model --host 1024 -- echo ran", "from 0 to 1023")
        self.assert_refused("efa-model --faults gremlins -- echo ran", "reorder=N")
        self.assert_refused("efa-model --fabric ../up -- echo ran", "letters")
        self.assert_refused("efa-model --require speed -- echo ran", "srd_sends")
        self.assert_refused("efa-model --output /nowhere/at/all -- echo ran", "/nowhere/at/all")
        self.assert_refused("efa-model -- no-such-program", "no-such-program")

    def test_arguments_status_and_signals_pass_through(self) -> None:
        self.assertEqual(self.output(*self.MODEL, "echo", "--host", "a b", "--", ""), "--host a b -- \n")
        self.assertEqual(run(*self.MODEL, "--require", "receives", "--", "sh", "-c", "exit 77").returncode, 77)
        with started(*self.MODEL, "--", "sh", "-c", "echo ready; exec sleep 1000") as (tool, _):
            tool.terminate()
            self.assertEqual(tool.wait(PATIENCE), 128 + signal.SIGTERM)

    def test_info_shows_the_devices_and_their_data_path(self) -> None:
        info = self.report(*self.MODEL, "--devices", "2", "--", BRAID, "info", "--devices", "efa:efa_1")
        chosen = info["devices"][0]
        self.assertEqual((chosen["name"], chosen["numa_node"]), ("efa:efa_1", 0))
        self.assertRegex(chosen["detail"], "ibv_wr|direct")
        self.assertNotIn("efa", [absent["kind"] for absent in info["absent"]])

    def test_counters_demands_and_breaches_decide_the_status(self) -> None:
        perf = ["--", BRAID, *"perf --devices efa:efa_0 --sizes 8,1m --iterations 20 --sleep".split()]
        with tempfile.NamedTemporaryFile("r") as file:
            self.output(*self.MODEL, "--seed", "1", "--require", "reordered", "--json", "--output", file.name, *perf)
            report = json.load(file)
        self.assertEqual((report["format_version"], report["counters"]["breaches"]), (1, 0))
        self.assertGreater(report["counters"]["srd_sends"], 100)

        finished = run(*self.MODEL, "--forbid", "srd_sends", "--require", "ud_sends", *perf)
        self.assertEqual(finished.returncode, 1)
        self.assertRegex(finished.stderr, "ud_sends is required.*\n.*srd_sends is forbidden")

        finished = run(*self.MODEL, "--counters", "--", str(BUILD / "tests" / "efa-model" / "breaker"))
        self.assertEqual(finished.returncode, 1)
        self.assertRegex(finished.stderr, r"\nbreach_length +1\n")


class Preloading(Case):
    def check(self, braid: Path, libraries: Path) -> None:
        for command, library in (("run", "libbraid-preload.so"), ("efa-model", "libbraid-efa-model.so")):
            maps = self.output(str(braid), command, "--", "cat", "/proc/self/maps", LD_LIBRARY_PATH="")
            self.assertRegex(maps, f"{libraries}/.*{library}")

    def test_from_the_build_tree(self) -> None:
        self.check(Path(BRAID), BUILD)
        preloaded = self.output(BRAID, "run", "--", "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
        self.assertRegex(preloaded, "^libm.so.6:/.*libbraid-preload.so$")

    def test_from_a_prefix_that_was_moved(self) -> None:
        with tempfile.TemporaryDirectory(prefix="with space") as root:
            self.output("meson", "install", "-C", str(BUILD), "--no-rebuild", "--quiet", "--destdir", root)
            braid = next(Path(root).glob("**/bin/braid"))
            self.check(braid, Path(root))
            next(Path(root).glob("**/libbraid-preload.so")).unlink()
            self.assertIn("-Dofi=enabled", run(str(braid), "run", "--", "true", LD_LIBRARY_PATH="").stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
