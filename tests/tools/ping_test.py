#!/usr/bin/env python3
"""braid ping, as a user runs it. Usage: ping_test.py BUILD_DIRECTORY CLASS..."""

import json
import os
import re
import signal
import socket
import struct
import subprocess

from commands import BRAID, BUILD, PATIENCE, Case, environment, main, run, started
from network import fault, firewall, on

PING = [BRAID, "ping"]
# As datapath/wire/probe.hpp has it: 0xb0, kind, oldest version, version, id, locator, path.
HEAD = struct.Struct("<BBBBI31sB")
QUESTION, ANSWER, OTHER_VERSION = 1, 2, 3
NOBODY = bytes(31)


class PingCase(Case):
    def ping(self, *arguments, at=(), timeout=PATIENCE / 2, **variables):
        """Give a short timeout where probes are meant to vanish."""
        finished = run(*at, *PING, *arguments, "--timeout", str(timeout), "--json", **variables)
        report = json.loads(finished.stdout)
        self.assertEqual((report["format_version"], report["command"]), (1, "ping"))
        self.assertEqual(finished.returncode, 1 if report["findings"] else 0, finished.stderr)
        return report

    def assert_healthy(self, report, rails):
        """`rails` gives the device, the number of paths and the MTU of each."""
        self.assertEqual((report["reachable"], report["findings"]), (True, []))
        self.assertEqual([(rail["device"], len(rail["paths"]), rail["mtu"]) for rail in report["rails"]], rails)
        for rail in report["rails"]:
            for path in rail["paths"]:
                self.assertEqual((path["sent"], path["lost"], path["working_mtu"]), (20, 0, rail["mtu"]))
                trip = path["round_trip_us"]
                self.assertTrue(0 < trip["min"] <= trip["median"] <= trip["max"])

    def assert_finds(self, report, cause, mention):
        self.assertEqual([finding["cause"] for finding in report["findings"]], [cause], report["findings"])
        self.assertIn(mention, report["findings"][0]["what"])
        return report["findings"][0]


class Loopback(PingCase):
    def test_bad_input_is_refused(self):
        self.assert_refused("ping", "An ADDRESS, --server or --listen is required")
        self.assert_refused("ping not-an-address", "not-an-address")
        self.assert_refused("ping --listen 7471", "7471")
        self.assert_refused("ping --server --count 3", "excludes")
        self.assert_refused("ping --server --count 0", "--count")
        self.assert_refused("ping --server --devices pigeon", "pigeon")

    def test_every_rail_and_path_up_to_the_smaller_mtu(self):
        with started(*PING, "--server", "--devices", "shm,udp:lo+mtu=1500") as (_, address):
            for target in (address, address.split("/")[0]):
                report = self.ping(target, "--devices", "shm,udp:lo+paths=4")
                self.assertEqual(report["address"], address)
                self.assert_healthy(report, [("udp:lo", 4, 1472), ("shm", 1, report["rails"][1]["mtu"])])
            text = self.output(*PING, address, "--count", "3", "--timeout", "60")
        self.assertRegex(text, r"\n +0 +3 +0 +0\.0%( +\d+\.\d){3} +1472 B\n")
        self.assertRegex(text, "\nshm:[0-9a-f]+: this side has no link for it\n\nNothing is wrong.\n$")

    def test_a_program_answers_and_carries_on(self):
        example = str(BUILD / "examples" / "ping_pong")
        with started(example) as (server, address):
            self.assert_healthy(self.ping(address), [("udp:lo", 1, 65000)])
            self.assertEqual(self.output(example, address), "1000 round trips\n")
            self.assertEqual(server.wait(PATIENCE), 0)

    def test_an_end_whose_shm_cannot_open_is_reached_as_by_a_program(self):
        limited = ["prlimit", "--fsize=4194304"]
        example = str(BUILD / "examples" / "ping_pong")
        for server, client in ((limited, []), ([], limited)):
            with started(*server, example, BRAID_DEVICES="shm,udp:lo") as (_, address):
                report = self.ping(address, at=client, BRAID_DEVICES="shm,udp:lo")
                self.assertEqual((report["reachable"], report["findings"]), (True, []))
                self.assertEqual([rail["device"] for rail in report["rails"] if rail["works"]], ["udp:lo"])
                self.assertEqual(run(*client, example, address, BRAID_DEVICES="shm,udp:lo").returncode, 0)

    def test_a_wrong_job_key(self):
        for device in ("udp:lo", "shm"):
            with started(*PING, "--server", BRAID_DEVICES=device, BRAID_JOB_KEY="ours") as (_, address):
                self.assert_finds(self.ping(address, BRAID_DEVICES=device), "job_key", "this side has none")
                report = self.ping(address, BRAID_DEVICES=device, BRAID_JOB_KEY="theirs")
                self.assert_finds(report, "job_key", "does not have this side's job key")
                self.assertTrue(self.ping(address, BRAID_DEVICES=device, BRAID_JOB_KEY="ours")["reachable"])

    def test_a_stopped_peer_and_a_dead_one(self):
        with started(*PING, "--server", BRAID_DEVICES="shm") as (server, address):
            server.send_signal(signal.SIGSTOP)
            os.waitpid(server.pid, os.WUNTRACED)
            self.assert_finds(self.ping(address, timeout=0.1, BRAID_DEVICES="shm"), "not_polling", "exists")
            self.assert_finds(self.ping(address), "no_common_link", "reached by shm")
        self.assert_finds(self.ping(address, BRAID_DEVICES="shm"), "nobody_listening", "No endpoint")

    def own_socket(self):
        own = self.enterContext(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        own.settimeout(PATIENCE)
        own.bind(("127.0.0.1", 0))
        return own

    def ping_peer_of_versions(self, oldest, newest):
        peer = self.own_socket()
        command = [*PING, "127.0.0.1:%d" % peer.getsockname()[1], "--timeout", "60"]
        with subprocess.Popen(command, env=environment({}), stdout=subprocess.PIPE, text=True) as ping:
            signature, kind, _, version, number, locator, path = HEAD.unpack_from(peer.recv(65536))
            self.assertEqual((signature, kind, version), (0xB0, QUESTION, 2))
            port = int.from_bytes(locator[3:5], "big")
            peer.sendto(HEAD.pack(0xB0, OTHER_VERSION, oldest, newest, number, NOBODY, path), ("127.0.0.1", port))
            text, _ = ping.communicate(timeout=PATIENCE)
        self.assertEqual(ping.returncode, 1)
        return text

    def test_a_peer_of_a_foreign_version(self):
        for versions, named in (((7, 9), "versions 7 to 9"), ((1, 1), "version 1")):
            self.assertRegex(self.ping_peer_of_versions(*versions),
                             rf"\nversion: The peer speaks protocol {named}, .* speaks version 2\.")

    def test_an_endpoint_answers_a_foreign_version_with_the_head_alone(self):
        future = self.own_socket()
        locator = bytes([1, 4, 0]) + future.getsockname()[1].to_bytes(2, "big") + bytes([127, 0, 0, 1])
        with started(*PING, "--server") as (_, address):
            endpoint = ("127.0.0.1", int(re.split("[:/]", address)[1]))
            unanswerable = [
                HEAD.pack(0xB0, QUESTION, 9, 9, 1, locator, 0)[:-1],
                HEAD.pack(0xB0, QUESTION, 9, 9, 2, NOBODY, 0),
                HEAD.pack(0xB0, QUESTION, 2, 2, 3, locator, 0).ljust(343, b"\0"),
                HEAD.pack(0xB0, ANSWER, 2, 2, 4, locator, 0).ljust(344, b"\0"),
                HEAD.pack(0xB0, OTHER_VERSION, 9, 9, 5, locator, 0),
                HEAD.pack(0xB9, QUESTION, 9, 9, 6, locator, 0),
            ]
            for packet in unanswerable:
                future.sendto(packet, endpoint)
            for oldest, newest, size in ((7, 9, 40), (7, 9, 1000), (1, 1, 344)):
                future.sendto(HEAD.pack(0xB0, QUESTION, oldest, newest, size, locator, 5).ljust(size, b"?"), endpoint)
                self.assertEqual(future.recv(65536), HEAD.pack(0xB0, OTHER_VERSION, 2, 2, size, NOBODY, 5))


class Network(PingCase):
    """Runs under tests/rigs/netns, with two rails. Host 0 answers, and host 1 asks."""

    RAILS = "udp:wire0,udp:wire1"
    PORT = "10.77.0.1:7471"

    def serve(self, listen="0.0.0.0:7471", devices=RAILS):
        return started(*on(0), *PING, "--listen", listen, BRAID_DEVICES=devices)

    def setUp(self):
        self.server, self.address = self.enterContext(self.serve())

    def ask(self, target=PORT, *options, devices="udp:wire0", **how):
        return self.ping(target, *options, at=on(1), BRAID_DEVICES=devices, **how)

    def test_a_bare_address_leads_to_both_rails(self):
        self.assert_healthy(self.ask(devices=self.RAILS), [("udp:wire0", 8, 1472), ("udp:wire1", 8, 1472)])

    def test_a_peer_that_falls_silent_in_the_search_for_the_mtu(self):
        from_the_first_large_packet = "meta length > 1000 add @marked { ip saddr }; ip saddr @marked drop"
        with firewall(0, "input", from_the_first_large_packet):
            report = self.ask(self.PORT, "--count", "2", timeout=0.5)
        self.assert_finds(report, "firewall", "vanishes")
        self.assertFalse(report["rails"][0]["works"])

    def test_the_ip_version_follows_the_address(self):
        with self.serve("[fd77::1]:7472"):
            report = self.ask("[fd77::1]:7472", devices="")
            self.assertEqual((report["findings"], report["rails"][0]["mtu"]), ([], 1452))
            finding = self.assert_finds(self.ask("[fd77::1]:7472"), "no_common_link", "cannot reach")
            self.assertIn("name udp:wire0+ip=6", finding["remedy"])

    def test_the_route_picks_the_interface_at_both_ends(self):
        for listen, target, mtu in (("0.0.0.0:7472", "10.77.1.1:7472", 1472), ("[::]:7472", "[fd77:1::1]:7472", 1452)):
            with self.serve(listen, devices=""), firewall(1, "input", "iifname wire0 drop"):
                self.assert_healthy(self.ask(target, devices=""), [("udp:wire1", 8, mtu)])

    def test_a_named_interface_that_is_wrong_is_no_firewall(self):
        with firewall(1, "input", "iifname wire0 drop"):
            finding = self.assert_finds(self.ask("10.77.1.1:7471", timeout=1), "interface", "takes udp:wire1")
            remedy = re.search(r"name ([^,]+),", finding["remedy"])[1]
            self.assertTrue(self.ask("10.77.1.1:7471", devices=remedy)["rails"][0]["works"])

    def test_a_fallback_to_another_address_is_found_and_reported(self):
        with self.serve("10.77.1.1:7472", devices=""), firewall(1, "input", "ip daddr 10.77.1.2 drop"):
            report = self.ask("10.77.1.1:7472", devices="", timeout=2)
        self.assertTrue(report["reachable"])
        rails = [(rail["device"], rail["works"]) for rail in report["rails"]]
        self.assertEqual(rails, [("udp:wire1", False), ("udp:wire0", True)])
        self.assert_finds(report, "interface", "falls back to udp:wire0")

    def test_a_blocked_port(self):
        with firewall(0, "input", "udp dport 7471 drop"):
            self.assert_finds(self.ask(timeout=0.1), "firewall", f"UDP to {self.PORT}, or the answer to it, vanishes")
        with firewall(0, "input", "udp dport 7471 reject with icmpx admin-prohibited"):
            self.assert_finds(self.ask(timeout=0.1), "firewall", f"A firewall rejects UDP to {self.PORT}")
        with firewall(1, "output", "udp dport 7471 drop"):
            self.assert_finds(self.ask(timeout=0.1), "firewall", "This host's own firewall")

    def test_no_port_no_host_and_no_route(self):
        self.assert_finds(self.ask("10.77.0.1:7000", timeout=0.1), "nobody_listening", "10.77.0.1:7000 is closed")
        self.assert_finds(self.ask("10.77.0.9:7471", timeout=0.1), "no_host", "10.77.0.9")
        self.assert_finds(self.ask("10.77.9.1:7471", timeout=0.1), "no_route", "10.77.9.1")
        self.assert_finds(self.ask("[fd99::1]:7471", devices="", timeout=0.1), "no_route", "fd99::1")

    def test_an_address_of_many_hosts_or_none(self):
        for target in ("0.0.0.0:7471", "[::]:7471", "10.77.0.1:0", "224.0.0.1:7471"):
            finished = run(*on(1), *PING, target)
            self.assertEqual((finished.returncode, finished.stdout), (1, ""))
            self.assertRegex(finished.stderr, r"\Abraid: .* is no endpoint's address; .*\n\Z")
        self.assert_finds(self.ask("10.77.0.255:7471", timeout=0.1), "no_route", "10.77.0.255")

    def test_an_mtu_black_hole_and_its_remedy(self):
        with fault("drop-above", 1300):
            report = self.ask()
            finding = self.assert_finds(report, "mtu", "on udp:wire0, packets above 1272 B vanish")
            self.assertEqual([path["working_mtu"] for path in report["rails"][0]["paths"]], [1272] * 8)
            self.assertEqual(self.ask(devices=re.search(r"use (\S+)", finding["remedy"])[1])["findings"], [])

    def test_a_black_hole_on_one_path_of_the_way_back(self):
        with firewall(0, "output", "udp length > 1108 @th,376,8 2 drop"):  # The path is the head's last byte.
            self.assert_finds(self.ask(), "mtu", "on path 2 of udp:wire0, packets above 1100 B vanish")

    def test_a_dead_path(self):
        with firewall(0, "input", "udp dport 7471 @th,376,8 0 drop"):
            report = self.ask(timeout=2)
        self.assert_finds(report, "bad_path", "20 of 20 probes were lost on path 0 of udp:wire0")
        self.assertIsNone(report["rails"][0]["paths"][0]["working_mtu"])

    def test_loss_is_not_taken_for_a_black_hole(self):
        with firewall(0, "input", "udp dport 7471 numgen inc mod 11 0 drop"):
            report = self.ask(timeout=2)
        self.assert_finds(report, "loss", "of 160 probes were lost")
        self.assertIn(sum(path["lost"] for path in report["rails"][0]["paths"]), (14, 15))

    def test_a_blocked_second_rail(self):
        with firewall(0, "input", "ip daddr 10.77.1.1 reject with icmpx admin-prohibited"):
            report = self.ask(devices=self.RAILS, timeout=2)
        self.assertEqual([rail["works"] for rail in report["rails"]], [True, False])
        self.assertEqual(self.assert_finds(report, "firewall", "10.77.1.1")["rail"], 1)

    def test_a_restarted_peer(self):
        self.server.kill()
        self.server.wait()
        with self.serve() as (_, address):
            self.assert_finds(self.ask(self.address), "restarted", address)

    def test_a_peer_that_ends_in_mid_survey(self):
        with firewall(0, "input", "udp dport 7471 numgen inc mod 1000000 > 200 reject"):
            report = self.ask(self.PORT, "--count", "1000000", timeout=1)
        self.assertTrue(report["reachable"])
        self.assert_finds(report, "nobody_listening", "is closed")


class Efa(PingCase):
    """Runs on the EFA model, with two devices on each host."""

    def serve(self, **variables):
        return started(*PING, "--server", BRAID_DEVICES="efa", EFA_MODEL_HOST="1", **variables)

    def test_both_rails(self):
        with self.serve() as (_, address):
            self.assert_healthy(self.ping(address, BRAID_DEVICES="efa"), [("efa:efa_0", 1, 8928), ("efa:efa_1", 1, 8928)])
            self.assert_finds(self.ping(address, BRAID_DEVICES="efa+mode=ud"), "no_common_link", "reached by efa")

    def test_an_ip_address_leads_to_the_nics_unless_the_devices_leave_out_udp(self):
        with started(*PING, "--listen", "127.0.0.1:0", BRAID_DEVICES="efa", EFA_MODEL_HOST="1") as (_, address):
            port = address.split("/")[0]
            report = self.ping(port, BRAID_DEVICES="")
            self.assert_healthy(report, [("udp:lo", 1, 65000), ("efa:efa_0", 1, 8928), ("efa:efa_1", 1, 8928)])
            self.assert_finds(self.ping(port, BRAID_DEVICES="efa"), "no_common_link", "takes udp:lo")

    def test_a_peer_that_has_ended(self):
        with self.serve():  # A host of the model is up while a device is open.
            with self.serve() as (_, address):
                pass
            self.assert_finds(self.ping(address, BRAID_DEVICES="efa"), "nobody_listening", "no queue pair")

    def test_a_security_group_that_blocks(self):
        with self.serve(EFA_MODEL_FAULTS="cut-after=0") as (_, address):
            report = self.ping(address, timeout=2, BRAID_DEVICES="efa", EFA_MODEL_LIMITS="timeout-ms=10")
        finding = self.assert_finds(report, "security_group", "status 15")
        self.assertIn("from and to that group itself", finding["remedy"])


class Verbs(PingCase):
    """Runs under tests/rigs/softroce, on a wire without faults."""

    def test_gids_that_meet_and_gids_that_do_not(self):
        with started(*PING, "--server", BRAID_DEVICES=os.environ["RIG_DEVICES_0"]) as (_, address):
            device = os.environ["RIG_DEVICES_1"]
            self.assertEqual(self.ping(address, BRAID_DEVICES=device)["findings"], [])
            self.assert_finds(self.ping(address, BRAID_DEVICES=device + "+gid=0"), "gid", "does not lead to the peer's")


if __name__ == "__main__":
    main()
