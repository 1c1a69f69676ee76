#!/usr/bin/env python3
"""braid selftest, as a user runs it. Usage: selftest_test.py BUILD_DIRECTORY CLASS..."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

from commands import BRAID, PATIENCE, Case, environment, main, run, started
from network import fault, firewall, on

SELFTEST = [BRAID, "selftest"]
CHECKS = 34


class SelftestCase(Case):
    def selftest(self, *arguments, at=(), timeout=60, **variables):
        finished = run(*at, *SELFTEST, *arguments, "--timeout", str(timeout), "--json", **variables)
        report = json.loads(finished.stdout)
        self.assertEqual((report["format_version"], report["command"]), (1, "selftest"))
        self.assertEqual(finished.returncode, 0 if report["passed"] else 1, finished.stderr)
        return report

    def across(self, *arguments, devices="udp:wire0", **how):
        """Between two hosts of tests/rigs/netns."""
        with started(*on(0), *SELFTEST, "--listen", "0.0.0.0:7471", BRAID_DEVICES=devices) as (server, _):
            report = self.selftest("10.77.0.1:7471", *arguments, at=on(1), BRAID_DEVICES=devices, **how)
            self.assertEqual(server.wait(PATIENCE), 0 if report["passed"] else 1)
            self.assertIn("### The peer", server.stdout.read())
        return report

    def assert_passed(self, report, rounds, checks=CHECKS):
        self.assertEqual([done["devices"] for done in report["rounds"]], rounds)
        for done in report["rounds"]:
            ran = [check for check in done["checks"] if "CUDA" not in (check["skipped_because"] or "")]
            self.assertEqual([check for check in ran if check["verdict"] != "passed"], [])
            self.assertEqual(len(done["checks"]), checks)
        self.assertTrue(report["passed"])

    def assert_verdicts(self, report, *verdicts):
        """Returns what the two sides said of the first check that failed."""
        checks = report["rounds"][0]["checks"]
        self.assertEqual(tuple(check["verdict"] for check in checks), verdicts, checks)
        self.assertFalse(report["passed"])
        failed = checks[verdicts.index("failed")]
        return f"{failed['local']['failure']}\n{failed['peer']['failure']}"


class Alone(SelftestCase):
    def test_bad_input_is_refused(self):
        self.assert_refused("selftest --checks sizes,luck", "no check 'luck'; the choices are paths, contact")
        self.assert_refused("selftest --timeout 0", "from 1 to 3600")
        self.assert_refused("selftest --timeout 1.5", "--timeout")
        self.assert_refused("selftest --devices pigeon", "pigeon")
        self.assert_refused("selftest not-an-address", "not-an-address")
        self.assert_refused("selftest --listen shm:01/0000000000000001/1", "is not an IP:PORT")
        self.assert_refused("selftest --listen 127.0.0.1:0 --checks sizes", "excludes")
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            address = "127.0.0.1:%d" % deaf.getsockname()[1]
            self.assert_refused(f"selftest {address}", "Connection refused")
            self.assert_refused(f"selftest --listen {address}", "already in use")

    def test_each_device_passes_and_carries_its_own_round(self):
        report = self.selftest("--devices", "shm,udp:lo+mtu=9000")
        self.assert_passed(report, ["shm", "udp:lo+mtu=9000"])
        for done, device in zip(report["rounds"], ("shm", "udp:lo")):
            self.assertEqual(list(done["counters"]["peer"]), [device])
            self.assertGreater(done["counters"]["peer"][device]["packets_sent"], 1000)

    def test_the_report_describes_the_host_and_keeps_its_secrets(self):
        text = self.output(*SELFTEST, "--checks", "contact,read", BRAID_JOB_KEY="hush")
        for part in (os.uname().release, "job key         set", "passed  read", "**PASSED**: 2 passed, 0 failed"):
            self.assertIn(part, text)
        self.assertNotIn("hush", text)
        self.assertNotIn("127.0.0.1", text)


class Mishaps(SelftestCase):
    """The test is the peer, and never gives its address. So the side under test waits at a known point."""

    @contextlib.contextmanager
    def against_the_test(self, greeting, timeout=60):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(PATIENCE)
            address = "127.0.0.1:%d" % listener.getsockname()[1]
            command = [*SELFTEST, address, "--checks", "paths,sizes", "--timeout", str(timeout)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, env=environment({}), **pipes) as process:
                connection, _ = listener.accept()
                with connection, connection.makefile() as records:
                    try:
                        connection.settimeout(PATIENCE)
                        release = records.readline().strip()
                        connection.sendall(greeting.format(release).encode())
                        yield process, connection, records
                    finally:
                        process.kill()

    def report_after(self, signal_number, timeout):
        """Signals the process of the first check, and hangs up once its end is reported."""
        with self.against_the_test("{}\nikernel=\x1b[2J\ne\n", timeout) as (process, connection, records):
            next(record for record in records if record.startswith("w"))
            if signal_number:
                os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal_number)
            next(record for record in records if record == "e\n")
            connection.shutdown(socket.SHUT_WR)
            text, _ = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 1)
        self.assertRegex(text, r"FAILED  paths.*\n(.*\n)+ +peer: the control connection to it was lost\n +skipped sizes")
        self.assertIn("**FAILED**: 0 passed, 1 failed, 1 skipped.", text)
        self.assertNotIn("\x1b", text)
        return text

    def test_a_side_that_waits_in_vain(self):
        self.assertRegex(self.report_after(None, 1), r"local: time ran out in the wait for .* \(side.cpp:\d+\)")

    def test_a_side_that_crashes(self):
        self.assertIn("local: its process died: Killed", self.report_after(signal.SIGKILL, 60))

    def test_a_side_that_hangs(self):
        self.assertIn("local: it hung past its time limit", self.report_after(signal.SIGSTOP, 3))

    def test_a_peer_that_is_something_else(self):
        for greeting, mention in (("g9.9.9\n", "runs Braid 9.9.9"), ("SSH-2.0\n", "does not answer as")):
            with self.against_the_test(greeting) as (process, _, _):
                text, complaint = process.communicate(timeout=PATIENCE)
            self.assertEqual((process.returncode, text), (1, ""))
            self.assertRegex(complaint, rf"\Abraid: the peer {mention}.*\n\Z")


class Network(SelftestCase):
    """Runs under tests/rigs/netns, with two rails."""

    def test_two_rails_that_lose_packets(self):
        with fault("loss", 5):
            report = self.across(devices="udp:wire0,udp:wire1", timeout=30)
        self.assert_passed(report, ["udp:wire0,udp:wire1"])
        for link in report["rounds"][0]["counters"]["peer"].values():
            self.assertGreater(link["packets_resent"], 0)
        self.assertIn("udp:wire1", report["peer"])

    def test_alone_the_rails_are_tried_apart_and_together(self):
        report = self.selftest("--checks", "contact", at=on(0), BRAID_DEVICES="udp:wire0,udp:wire1")
        self.assert_passed(report, ["udp:wire0", "udp:wire1", "udp:wire0,udp:wire1"], checks=1)

    def test_a_network_that_damages_data_fails(self):
        with firewall(0, "output", "udp length > 1400 @th,9600,16 set 0x1234"):
            report = self.across("--checks", "contact,sizes,write,read")
        causes = self.assert_verdicts(report, "passed", "failed", "failed", "failed")
        self.assertRegex(causes, r"wrong data in a buffer of \d+ B: at offset 11\d\d")

    def test_a_black_hole_fails_though_braid_works_around_it(self):
        with fault("drop-above", 1300):
            report = self.across("--checks", "paths,scatter")
        self.assertIn("packets above 1272 B vanish", self.assert_verdicts(report, "failed", "passed"))

    def test_a_wrong_job_key_fails_once(self):
        report = self.across("--checks", "paths,contact,sizes", BRAID_JOB_KEY="theirs")
        self.assertIn("job_key: ", self.assert_verdicts(report, "failed", "failed", "skipped"))


class Dpdk(SelftestCase):
    """Runs under tests/rigs/netns."""

    def test_a_port_needs_a_peer(self):
        devices = "dpdk:af_packet:wire0"
        alone = self.selftest("--checks", "contact", at=on(0), BRAID_DEVICES=devices)
        self.assertEqual((alone["passed"], alone["rounds"][0]["checks"][0]["verdict"]), (False, "skipped"))
        self.assert_passed(self.across("--checks", "paths,write", devices=devices), [devices], checks=2)


class Efa(SelftestCase):
    """Runs on the EFA model."""

    def test_a_hostile_device_passes(self):
        report = self.selftest(BRAID_DEVICES="efa", EFA_MODEL_FAULTS="hostile")
        self.assert_passed(report, ["efa:efa_0"])
        self.assertIn("model", report["host"]["efa module"])
        self.assertGreater(report["rounds"][0]["counters"]["local"]["efa:efa_0"]["rdma_bytes_read"], 1 << 20)

    def test_a_device_that_stops_fails(self):
        report = self.selftest("--checks", "sizes", timeout=4, BRAID_DEVICES="efa", EFA_MODEL_FAULTS="cut-after=50")
        self.assertRegex(self.assert_verdicts(report, "failed"), r"the peer did not answer|time ran out")
        check = report["rounds"][0]["checks"][0]
        self.assertRegex("\n".join(check["local"]["log"] + check["peer"]["log"]), "efa:efa_0: status 1[35]")


class Verbs(SelftestCase):
    """Runs under tests/rigs/softroce."""

    def test_between_two_devices(self):
        first, second = os.environ["RIG_DEVICES_0"], os.environ["RIG_DEVICES_1"]
        with started(*SELFTEST, "--listen", "127.0.0.1:0", BRAID_DEVICES=first) as (_, address):
            self.assert_passed(self.selftest(address, BRAID_DEVICES=second), [second])


if __name__ == "__main__":
    main()
