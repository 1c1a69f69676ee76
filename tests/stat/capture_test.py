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
from commands import BRAID, PATIENCE, SKIPPED, Case, main, run, started  # noqa: E402
from network import on  # noqa: E402

if shutil.which("tshark") is None:
    print("skipped: tshark is not installed")
    sys.exit(SKIPPED)

DISSECTOR = ROOT / "tools/wireshark/braid.lua"
DATA_TAG = "0x7065726600000101"
TRAFFIC = "--tests latency,write,read,swap-latency --sizes 8,20000,300000 --iterations 2 --window 2 --sleep".split()
FRAME_TYPES = "message write read atomic continuation pull segment done credit".split()
STORED = ROOT / "tests/data/wire-v1"

# Version 1 of the file, as docs/capture.md gives it. These bytes may never change.
FILE_HEADER = bytes.fromhex("4d3cb2a1 0200 0400 00000000 00000000 00000400 fc000000")
CHOICE = bytes.fromhex("000c000c") + b"braid_link\0\0" + bytes(4)
ENVELOPE_SIZE = 64

# The examples of docs/wire.md.
HI_FRAME = bytes.fromhex("09 0200 2a00000000000000 6869")
HI = bytes.fromhex("b2 fdaea4f9 11 2100 0500001122334455 f0ffffff 03 01") + HI_FRAME
SHORT_HEADER = bytes.fromhex("c1 f0ffffff 0500001122334455")
V1_HI = bytes.fromhex("b1310301 05000000 1122334455667788 f0ffffff f1ffffff 01010200 2a00000000000000 6869")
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
                 "braid.bad_checksum", "braid.hello.reply_to", "_ws.col.Info")
        packets = self.decode(pcap(records_in(first) + records_in(second)), *names)
        seen = {name: {value for packet in packets for value in packet.get(name, [])} for name in names}
        self.assertEqual(seen["braid.malformed"] | seen["braid.unknown_version"] | seen["braid.bad_checksum"], set())
        self.assertLessEqual({str(FRAME_TYPES.index(name) + 1) for name in frame_types}, seen["braid.frame.type"])
        self.assertIn(DATA_TAG, seen["braid.tag"])
        self.assertIn("300000", seen["braid.length"])
        self.assertEqual(seen["braid.atomic.op"], {"12"})
        self.assertIn("2", seen["braid.hello.signal"])
        self.assertEqual(seen["braid.hello.reply_to"], seen["braid_link.local"])
        self.assertTrue(any(f"message tag={DATA_TAG} length=300000 RTS" in it for it in seen["_ws.col.Info"]))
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
    def notes(self, packets):
        return [packet["_ws.col.Info"][0] for packet in self.decode(pcap(map(as_sent, packets)), "_ws.col.Info")]

    def test_a_capture_of_version_1_reads_as_it_did_in_that_release(self):
        columns = ("_ws.col.Source", "_ws.col.Destination", "_ws.col.Info")
        packets = self.decode((STORED / "capture.pcap").read_bytes(), *columns)
        rows = ["\t".join(packet[name][0] for name in columns) for packet in packets]
        self.assertEqual(rows, (STORED / "capture.tsv").read_text().splitlines())

    def test_each_header_gives_the_same_fields(self):
        names = ("_ws.col.Source", "_ws.col.Destination", "_ws.col.Info", "braid.tag", "braid.session",
                 "braid.frame.type", "braid.frame.flags.tagged", "braid.payload")
        padded = [as_sent(packet + bytes(3)) for packet in (HI, SHORT_HEADER + HI_FRAME, V1_HI)]
        expected = ["10.0.0.1:7471", "[fd00::2]:7472", "sequence=0, message tag=0x2a length=2", "0x000000000000002a",
                    "5", "1", "1", b"hi".hex()]
        self.assertEqual([[packet[name][0] for name in names] for packet in self.decode(pcap(padded), *names)],
                         3 * [expected])

    def test_fragments_and_frames_of_later_releases(self):
        fragment = bytes.fromhex("b2 b98b5a94 1b 3600 0500001122334455 f0ffffff 03 02 0002 0202"
                                 "07000000 09000000 04 06 03 01 e8030000 00000100 0600000000000000 6869")
        v1_fragment = b"\xb1\x03" + V1_HI[2:24] + struct.pack("<2H", 256, 1000) + b"\xff" * 10
        later_frames = SHORT_HEADER + bytes.fromhex("38 1100" + 16 * "00" + "ff  f8 0200 ffff") + HI_FRAME
        self.assertEqual(self.notes([fragment, v1_fragment, later_frames]), [
            "sequence=0, fragment at 512 of 514, ack=23",
            "sequence=0, fragment at 256 of 1000",
            "sequence=0, withdraw, unknown 31, message tag=0x2a length=2",
        ])

    def test_later_versions(self):
        refusal = bytes.fromhex("b0 03 03 04 07000000") + bytes(32)
        self.assertEqual(self.notes([refusal, b"\xb3" + HI[1:]]), ["ping other_version id=7", "[unknown version]"])
        [packet] = self.decode(pcap([as_sent(HI, version=2)]), "_ws.col.Info")
        self.assertEqual(packet, {"_ws.col.Info": ["[unknown version]"]})

    def test_a_damaged_tag_fails_the_checksum(self):
        self.assertEqual(self.notes([HI.replace(b"\x2a", b"\x2b")]), ["sequence=0, [bad checksum]"])

    def test_every_cut_is_malformed(self):
        # Cut just before its frame, a packet with no checksum is whole.
        for packet, whole in ((HI, []), (SHORT_HEADER + HI_FRAME, ["sequence=0"]), (V1_HI, ["sequence=0"])):
            cut = [as_sent(packet)[:size] for size in range(len(CHOICE) + 1, len(as_sent(packet)))]
            notes = [it["_ws.col.Info"][0] for it in self.decode(pcap(cut), "_ws.col.Info")]
            self.assertEqual([note for note in notes if not note.endswith("[malformed]")], whole)

    def test_braid_is_found_among_other_udp(self):
        def in_udp(payload):
            ip = struct.pack("!BBHIBBH8s", 0x45, 0, 28 + len(payload), 0, 64, 17, 0, bytes([10, 0, 0, 1, 10, 0, 0, 2]))
            return ip + struct.pack("!4H", 40001, 40002, 8 + len(payload), 0) + payload

        raw_ip = FILE_HEADER[:-4] + struct.pack("<I", 101)
        others = [HI[:-1], HI.replace(b"\x2a", b"\x2b"), SHORT_HEADER + HI_FRAME, b"hello"]
        packets = self.decode(pcap(map(in_udp, [HI, V1_HI, *others]), raw_ip), "braid.tag")
        self.assertEqual(packets, 2 * [{"braid.tag": ["0x000000000000002a"]}] + len(others) * [{}])


if __name__ == "__main__":
    main()
