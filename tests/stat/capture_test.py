#!/usr/bin/env python3
"""BRAID_CAPTURE, and tshark with the dissector. Usage: capture_test.py BUILD_DIRECTORY CLASS..."""

import json
import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.dont_write_bytecode = True
sys.path.append(str(ROOT / "tests/tools"))
from commands import BRAID, BUILD, PATIENCE, SKIPPED, Case, main, run, started  # noqa: E402
from network import on  # noqa: E402

if shutil.which("tshark") is None:
    print("skipped: tshark is not installed")
    sys.exit(SKIPPED)

DISSECTOR = ROOT / "tools/wireshark/braid.lua"
DATA_TAG = "0x7065726600000101"
TRAFFIC = "--tests latency,write,read,swap-latency --sizes 8,20000,300000 --iterations 2 --window 2 --sleep".split()
FRAME_TYPES = "message write read atomic continuation pull segment done credit".split()

# Version 1 of the file, as docs/capture.md gives it. These bytes may never change.
FILE_HEADER = bytes.fromhex("4d3cb2a1 0200 0400 00000000 00000000 00000400 fc000000")
CHOICE = bytes.fromhex("000c000c") + b"braid_link\0\0" + bytes(4)
ENVELOPE_SIZE = 64

# The example of docs/wire.md.
HI = bytes.fromhex("b1310301 05000000 1122334455667788 f0ffffff f1ffffff 01010200 2a00000000000000 6869")
NEAR = bytes.fromhex("01 0400 1d2f 0a000001").ljust(31, b"\0")
FAR = bytes.fromhex("01 0600 1d30 fd00").ljust(20, b"\0") + b"\2" + bytes(10)


def pcap(records, header=FILE_HEADER):
    return header + b"".join(struct.pack("<4I", 1, 0, len(it), len(it)) + it for it in records)


def as_sent(packet, version=1):
    return CHOICE + bytes([version, 1]) + NEAR + FAR + packet


def records_in(file):
    """Fails unless the file ends with a whole record."""
    content, records = file.read_bytes(), []
    assert content.startswith(FILE_HEADER)
    at = len(FILE_HEADER)
    while at < len(content):
        size, original = struct.unpack_from("<2I", content, at + 8)
        at += 16 + size
        assert size == original and at <= len(content)
        records.append(content[at - size : at])
    return records


def packets_in(file, sent):
    records = records_in(file)
    assert all(record.startswith(CHOICE + b"\1") for record in records)
    return [record[len(CHOICE) + ENVELOPE_SIZE :] for record in records if record[len(CHOICE) + 1] & 1 == sent]


class Capturing(Case):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="braid-capture-")))

    def files(self):
        return sorted(self.folder.glob("braid-*.pcap"))

    def decode(self, content, *names):
        """For each packet, the values of each of these fields. Any complaint of tshark's own is a failure."""
        (self.folder / "input").write_bytes(content)
        options = [f"-e{name}" for name in ("_ws.lua.error", *names)]
        text = self.output("tshark", "-n", "-X", f"lua_script:{DISSECTOR}", "-r", str(self.folder / "input"),
                           "-Tjson", *options, WIRESHARK_CONFIG_DIR=str(self.folder), HOME=str(self.folder))
        packets = [packet["_source"]["layers"] for packet in json.loads(text)]
        self.assertEqual([packet for packet in packets if packet.keys() - set(names)], [])
        return packets

    def capture(self, *perf):
        """Runs braid perf, and checks the files of its two sides against each other and its counters."""
        self.check_files(self.report(*perf, *TRAFFIC, BRAID_CAPTURE=str(self.folder)))

    def capture_across(self, server, client):
        with started(*server, "--server", "--sleep", BRAID_CAPTURE=str(self.folder)) as (process, address):
            report = self.report(*client, address, *TRAFFIC, BRAID_CAPTURE=str(self.folder))
            self.assertEqual(process.wait(PATIENCE), 0)
        self.check_files(report)

    def check_files(self, report):
        first, second = self.files()
        self.assertEqual(first.stat().st_mode & 0o777, 0o600)
        for source, sink in ((first, second), (second, first)):
            self.assertLessEqual(set(packets_in(sink, sent=False)), set(packets_in(source, sent=True)))
        counted = sum(side[0]["packets_sent"] for side in report["links"].values())
        self.assertGreaterEqual(len(packets_in(first, sent=True) + packets_in(second, sent=True)), counted)
        self.assertGreater(counted, 0)

    def check_every_kind_of_traffic(self, frame_types):
        """Returns the values that each field has in the packets of both sides."""
        first, second = self.files()
        names = ("braid.frame.type", "braid.tag", "braid.length", "braid.atomic.op", "braid.hello.signal",
                 "braid.window.key", "braid.malformed", "braid.unknown_version", "braid_link.local",
                 "braid.hello.reply_to", "_ws.col.Info")
        packets = self.decode(pcap(records_in(first) + records_in(second)), *names)
        seen = {name: {value for packet in packets for value in packet.get(name, [])} for name in names}
        self.assertEqual(seen["braid.malformed"] | seen["braid.unknown_version"], set())
        self.assertLessEqual(set(frame_types), {FRAME_TYPES[int(number) - 1] for number in seen["braid.frame.type"]})
        self.assertIn(DATA_TAG, seen["braid.tag"])
        self.assertIn("300000", seen["braid.length"])
        self.assertEqual(seen["braid.atomic.op"], {"12"})
        self.assertIn("2", seen["braid.hello.signal"])
        self.assertEqual(seen["braid.hello.reply_to"], seen["braid_link.local"])
        self.assertTrue(any(f"message tag={DATA_TAG} length=300000 offered" in it for it in seen["_ws.col.Info"]))
        return seen


def whole_records(capture):
    """SIGKILL can cut a write short, and with it the last record."""
    end = len(FILE_HEADER)
    while (after := end + 16 + int.from_bytes(capture[end + 8 : end + 12], "little")) <= len(capture):
        end = after
    return capture[:end]


class Udp(Capturing):
    def test_every_kind_of_frame_is_decoded(self):
        self.capture(BRAID, "perf", "--devices", "udp:lo+mtu=9000")
        seen = self.check_every_kind_of_traffic(FRAME_TYPES)
        self.assertRegex(" ".join(seen["braid_link.local"]), r"^127\.0\.0\.1:\d+ 127\.0\.0\.1:\d+$")

    def test_pings_are_decoded_from_the_file_of_a_killed_process(self):
        with started(BRAID, "perf", "--server", "--sleep", BRAID_CAPTURE=str(self.folder)) as (server, address):
            self.output(BRAID, "ping", address)
        [file] = self.files()
        self.assertRegex(file.name, rf"^braid-.+-{server.pid}-0*{address.split('/')[1]}\.pcap$")
        packets = self.decode(whole_records(file.read_bytes()), "braid.probe.kind", "braid.rail.locator", "braid.malformed")
        self.assertIn({"braid.probe.kind": ["1"]}, packets)
        self.assertIn({"braid.probe.kind": ["2"], "braid.rail.locator": [address.split("/")[0]]}, packets)
        self.assertFalse(any("braid.malformed" in packet for packet in packets))

    def test_a_file_that_cannot_grow_stays_whole_and_traffic_goes_on(self):
        perf = f"ulimit -f 100; exec {BRAID} perf --devices udp:lo --tests rate --sizes 4k --iterations 100 --sleep"
        finished = run("bash", "-c", perf, BRAID_CAPTURE=str(self.folder))
        self.assertEqual(finished.returncode, 0, finished.stderr)
        self.assertEqual(finished.stderr.count("has stopped"), 2)
        self.assertEqual([len(records_in(file)) > 0 for file in self.files()], [True, True])

    def test_what_cannot_be_captured_is_said(self):
        self.assert_refused("perf", "BRAID_CAPTURE is '/nowhere'", BRAID_CAPTURE="/nowhere")
        self.assert_refused("perf", "Not a directory", BRAID_CAPTURE=BRAID)
        finished = run(BRAID, *"perf --devices shm --tests rate --iterations 1".split(), BRAID_CAPTURE=str(self.folder))
        self.assertIn("shm is not captured", finished.stderr)
        self.assertEqual((finished.returncode, self.files()), (0, []))


class Efa(Capturing):
    def test_a_link_that_is_not_ip(self):
        self.capture(BRAID, "efa-model", "--", BRAID, "perf", "--devices", "efa:efa_0")
        seen = self.check_every_kind_of_traffic(set(FRAME_TYPES) - {"pull", "segment"})
        self.assertRegex(" ".join(seen["braid_link.local"]), r"^efa:fe80\w+ efa:fe80\w+$")
        self.assertTrue(seen["braid.window.key"])


class Dpdk(Capturing):
    """Runs under tests/rigs/netns."""

    def test_every_kind_of_frame_is_decoded(self):
        self.capture_across(*([*on(host), BRAID, "perf", "--devices", "dpdk:af_packet:wire0"] for host in (0, 1)))
        seen = self.check_every_kind_of_traffic(FRAME_TYPES)
        self.assertEqual({local.split(":")[0] for local in seen["braid_link.local"]}, {"10.77.0.1", "10.77.0.2"})


class Verbs(Capturing):
    """Runs under tests/rigs/softroce."""

    def test_every_kind_of_frame_is_decoded(self):
        self.capture_across(*([BRAID, "perf", "--devices", os.environ[f"RIG_DEVICES_{host}"]] for host in (0, 1)))
        seen = self.check_every_kind_of_traffic(set(FRAME_TYPES) - {"pull", "segment"})
        self.assertRegex(" ".join(seen["braid_link.local"]), r"^verbs:\w+ verbs:\w+$")


class Dissector(Capturing):
    def test_version_1_later_versions_and_damage(self):
        fragment = b"\xb1\x03" + HI[2:24] + struct.pack("<2H", 256, 1000) + b"\xff" * 10
        refusal = bytes.fromhex("b0 03 02 03 07000000") + bytes(32)
        whole = [as_sent(HI + bytes(3)), as_sent(fragment), as_sent(refusal)]
        whole += [as_sent(HI, version=2), as_sent(b"\xb2" + HI[1:])]
        cut = [as_sent(HI)[:size] for size in range(len(CHOICE) + 1, len(as_sent(HI)))]
        columns = ("_ws.col.Source", "_ws.col.Destination", "_ws.col.Info", "braid.tag", "braid.payload")
        packets = self.decode(pcap(whole + cut), *columns)

        self.assertEqual([packets[0][name] for name in columns[:4]], [
            ["10.0.0.1:7471"], ["[fd00::2]:7472"], ["sequence=0, message tag=0x2a length=2"], ["0x000000000000002a"]
        ])
        self.assertEqual(packets[0]["braid.payload"][0].replace(":", ""), b"hi".hex())
        notes = [packet["_ws.col.Info"][0] for packet in packets]
        self.assertEqual(notes[1:5], ["sequence=0, fragment at 256 of 1000", "ping other_version id=7",
                                      "[unknown version]", "[unknown version]"])
        # Cut just before its frame, it is a whole packet.
        self.assertEqual([note for note in notes[5:] if not note.endswith("[malformed]")], ["sequence=0"])

    def test_braid_is_found_among_other_udp(self):
        def in_udp(payload):
            ip = struct.pack("!BBHIBBH8s", 0x45, 0, 28 + len(payload), 0, 64, 17, 0, bytes([10, 0, 0, 1, 10, 0, 0, 2]))
            return ip + struct.pack("!4H", 40001, 40002, 8 + len(payload), 0) + payload

        raw_ip = FILE_HEADER[:-4] + struct.pack("<I", 101)
        packets = self.decode(pcap([in_udp(HI), in_udp(HI[:-1]), in_udp(b"hello")], raw_ip), "braid.tag")
        self.assertEqual(packets, [{"braid.tag": ["0x000000000000002a"]}, {}, {}])

    def test_it_is_installed(self):
        installed = json.loads((BUILD / "meson-info/intro-installed.json").read_text())
        self.assertTrue(installed[str(DISSECTOR)].endswith("share/braid/braid.lua"))


if __name__ == "__main__":
    main()
