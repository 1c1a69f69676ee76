#!/usr/bin/env python3
"""The braid command, as a user runs it. Usage: command_test.py BUILD_DIRECTORY CLASS..."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True
from commands import BRAID, BUILD, PATIENCE, Case, main, run, started  # noqa: E402


class Basics(Case):
    def test_every_command_has_help_with_an_example(self) -> None:
        overview = self.output(BRAID, "--help")
        for command in ("info", "ping", "selftest", "stat", "perf", "run", "efa-model"):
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

    def test_flags_take_what_people_type(self) -> None:
        with started(BRAID, "perf", "--listen", ":0") as (_, address):
            port = address.split("/")[0].split(":")[1]
            ping = self.report(BRAID, "ping", f"localhost:{port}", "--count", "1", "--timeout", "1min")
            self.assertEqual(ping["address"], address)
            typed = ["--Tests", "Latency, ", "--sizes", "8,1K,", "--time", "5MS", "--devices", "UDP:lo,"]
            text = self.output(BRAID, "PERF", f"localhost:{port}", *typed)
            self.assertIn("1 KiB", text)
        with started(BRAID, "selftest", "--listen", "localhost:0") as (_, address):
            peer = address.replace("127.0.0.1", "localhost")
            self.assertIn("contact", self.output(BRAID, "selftest", peer, "--checks", "Contact,", "--timeout", "2m"))

    def test_a_time_is_scaled_by_its_unit(self) -> None:
        self.assert_refused("perf --time 2h", "'7200' is not a number from 0.001 to 3600")
        self.assert_refused("ping 127.0.0.1:1 --timeout 5ms", "'0.005' is not a number from 0.01")
        self.assert_refused("selftest --timeout 61min", "'3660' is not a number from 1 to 3600")
        self.assert_refused("stat --interval 25h", "'90000' is not a number")
        self.assert_refused("stat --timeout 5parsecs", "parsecs unit not recognized")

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

    def test_info_shows_the_topology_and_why_each_nic_is_chosen(self) -> None:
        command = (*self.MODEL, "--devices", "32", "--nodes", "2", "--", "taskset", "-c", "0", BRAID, "info")
        rank = {"BRAID_DEVICES": "efa", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "8"}
        why = "local rank 1 of 8 (MPI_LOCALRANKID) takes 4 of the 16 NICs nearest to NUMA node 0"
        info = self.report(*command, **rank)
        chosen = [device for device in info["devices"] if device["chosen"]]
        self.assertEqual([device["why_chosen"] for device in chosen], [why] * 4)
        self.assertEqual([group["numa_node"] for group in info["topology"]], [0] * 4 + [1] * 4)
        second = info["topology"][1]
        self.assertEqual(second["devices"], [device["name"] for device in chosen])
        self.assertEqual(second["pcie_switch"], chosen[0]["pci_bridges"][1])
        self.assertEqual(info["host"]["NUMA nodes"], "0-1")

        text = self.output(*command, **rank)
        self.assertIn(f"\nefa:efa_4         chosen\n  because         {why}\n", text)
        self.assertRegex(text, r"\nefa:efa_0 +not chosen: left to other processes: local rank 1")
        self.assertRegex(text, r"\nefa:efa_16 +not chosen: other NICs are nearer to NUMA node 0")
        self.assertRegex(text, r"\n  NUMA node 0, CPUs 0.*\n    switch .*efa:efa_3\n    switch \S+ +efa:efa_4\* ")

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
    main()
