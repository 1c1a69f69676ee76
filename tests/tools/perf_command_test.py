#!/usr/bin/env python3
"""braid perf, as a user runs it. Usage: perf_command_test.py BUILD_DIRECTORY CLASS..."""

import json
import os
import pty
import re
import subprocess
import sys
import tempfile
import unittest
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
from commands import BRAID, BUILD, PATIENCE, SKIPPED, Case, environment, main, needs_namespaces, run, started  # noqa: E402
from network import on  # noqa: E402

JOB = str(Path(__file__).resolve().parents[1] / "mpi/job.py")
EVERY_TEST = ["latency", "rate", "bandwidth", "write", "read"]
LATENCIES = ["latency", "write-latency", "read-latency", "atomic-latency", "swap-latency"]
STREAMS = ["rate", "bandwidth", "bidirectional", "write", "read", "atomic-rate"]


class Page(HTMLParser):
    """Parses an HTML report. It allows only elements and attributes that cannot run or load anything."""

    ELEMENTS = set("""html head meta style title body header h1 h2 p nav a b section div figure figcaption svg g path
                      text polyline circle ul li i table thead tbody tr th td""".split())
    ATTRIBUTES = set("""lang charset http-equiv content name id class href viewbox role aria-label d x y cx cy r points
                        transform""".split())

    def __init__(self, file):
        super().__init__()
        self.texts, self.plots, self.open = [], [], []
        self.feed(file.read_text(encoding="utf-8"))
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        assert tag in self.ELEMENTS and values.keys() <= self.ATTRIBUTES, (tag, values)
        assert values.get("href", "#").startswith("#")
        assert not any("nan" in values.get(name, "") or "inf" in values.get(name, "") for name in ("d", "points"))
        self.open += [tag] if tag != "meta" else []
        self.plots += [values["aria-label"]] if tag == "svg" else []

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data)


class Perf(Case):
    def test_every_test_on_udp_and_shm(self) -> None:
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

    def test_calls_and_pages_reach_a_server_that_listens(self) -> None:
        with started(BRAID, "perf", "--listen", "127.0.0.1:0") as (server, address):
            options = "--tests rpc,pages --sizes 32,32k --iterations 100 --window 16 --check-all --sleep".split()
            port_alone = re.search(r":\d+", address)[0]  # It means this host.
            report = self.report(BRAID, "perf", port_alone, *options)
            self.assertEqual([row["test"] for row in report["results"]], ["rpc", "rpc", "pages", "pages"])
            self.assertGreater(report["links"]["server"][0]["bytes_sent"], 100 * 32768)
            self.assertEqual(server.wait(PATIENCE), 0)
        self.assert_refused("perf --tests rpc --ofi tcp", "takes no --ofi")

    def test_another_program_at_the_address_is_an_error(self) -> None:
        with started(str(BUILD / "examples/kv_server"), "127.0.0.1:0") as (_, address):
            self.assert_refused(f"perf {address}", "has not answered as braid perf")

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


class WithFolder(Case):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="braid-perf-")))
        self.html = self.folder / "report.html"


class Reports(WithFolder):
    def test_all_tests_on_udp_and_shm_as_json_and_html(self):
        for device in ("udp:lo", "shm"):
            options = f"--devices {device} --tests all --sizes 0,9,70000 --iterations 50 --check-all --sleep"
            report = self.report(BRAID, "perf", *options.split(), "--html", str(self.html))
            self.assertEqual({row["test"] for row in report["results"]}, {*LATENCIES, *STREAMS, "rpc", "pages"})
            self.assertEqual([side["role"] for side in report["sides"]], ["client", "server"])
            page = Page(self.html)
            for row in report["results"]:
                self.assertEqual(row["iterations"], 100 if row["test"] == "bidirectional" else 50)
                if row["test"] in [*LATENCIES, "rpc"]:
                    self.assertEqual(sum(count for _, _, count in row["histogram_us"]), 50)
                    self.assertIn(f"{row['latency_us']['median']:.2f}", page.texts)
            self.assertEqual([row["size"] for row in report["results"] if row["test"] == "atomic-rate"], [8])
            self.assertEqual(page.plots.count("Latency distribution"), len(LATENCIES) + 1)
            self.assertEqual(page.plots.count("Bandwidth by size"), 1)

    def test_hostile_names_stay_text(self):
        needs_namespaces("--uts", "--net")
        host, device = b"</title><script>alert(1)</script>\"'&amp;\033[2J\xff", "<img>&lt;\"'"
        script = """import os, socket, subprocess, sys
socket.sethostname(bytes.fromhex(sys.argv[1]))
subprocess.run(["ip", "link", "set", "lo", "name", sys.argv[2], "up"], check=True)
os.execv(sys.argv[3], sys.argv[3:])"""
        perf = [BRAID, "perf", "--devices", f"udp:{device}", "--iterations", "2", "--sizes", "8", "--sleep"]
        command = ["unshare", "--uts", "--net", sys.executable, "-c", script, host.hex(), device, *perf]
        report = self.report(*command, "--html", str(self.html))
        self.assertEqual(report["sides"][1]["host"], host.decode(errors="replace"))

        texts = Page(self.html).texts
        shown = host.decode(errors="replace").replace("\033", "\ufffd")
        self.assertEqual(texts.count(f"braid perf on {shown}"), 2)
        self.assertIn(shown, texts)
        self.assertGreaterEqual(texts.count(f"udp:{device}"), 3)

    def test_progress_shows_on_a_terminal_only(self):
        perf = [BRAID, *"perf --tests rate --sizes 8,64 --iterations 10 --sleep --json".split()]
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        finished = subprocess.run(perf, env=environment({}), stdout=subprocess.PIPE, stderr=terminal, timeout=PATIENCE)
        os.write(terminal, b"end")
        os.close(terminal)
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(screen, 4096)
        self.assertRegex(shown.decode(), r"\] 1/2 .* rate at 8 B\r.*#\.+\] 2/2 .* rate at 64 B *\r\r +\rend$")
        self.assertEqual(len(json.loads(finished.stdout)["results"]), 2)
        self.assertEqual(run(*perf).stderr, "")

    def test_bad_input_gets_one_line(self):
        self.assert_refused("perf --html /nowhere/report.html", "cannot write '/nowhere/report.html'")
        self.assert_refused(f"perf --html {self.folder}", "Is a directory")
        self.assert_refused("perf --server --html report.html", "for the client")
        self.assert_refused("perf --tests incast", "launcher")
        self.assert_refused("perf --tests incast --sizes 0", "1 B or more")
        self.assert_refused("perf --tests all-to-all 127.0.0.1:1", "no ADDRESS")
        full = run(BRAID, *"perf --tests rate --iterations 1 --sleep --html /dev/full".split())
        self.assertEqual(full.returncode, 1)
        self.assertEqual(full.stderr, "braid: cannot write '/dev/full': No space left on device\n")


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

    def test_all_tests_over_libfabrics_provider_and_braids(self):
        for provider in ("tcp;ofi_rxm", "braid"):
            options = f"--ofi {provider} --tests all --sizes 9 --iterations 20 --window 4 --check-all".split()
            report = self.report(BRAID, "perf", *options, FI_PROVIDER_PATH=str(BUILD / "ofi-shim/libfabric"))
            self.assertEqual({row["test"] for row in report["results"]}, {*LATENCIES, *STREAMS})


class Lossy(Case):
    """Runs under tests/rigs/netns."""

    def across(self, options: str) -> Any:
        hosts = [[*on(host), BRAID, "perf"] for host in (0, 1)]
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


class Launched(WithFolder):
    """Runs under tests/rigs/netns, with loss."""

    def launch(self, ranks, options, under=""):
        perf = f"exec {under} {BRAID} perf --sleep {options} >>{self.folder}/output"
        job = [JOB, "--provider", str(self.folder), "--ranks", str(ranks), "--", "sh", "-c", perf]
        finished = run(*job, BRAID_DEVICES="udp:wire0")
        if finished.returncode == SKIPPED:
            self.skipTest(finished.stdout)
        return finished, (self.folder / "output").read_text()

    def test_incast_and_all_to_all_by_count(self):
        options = f"--tests incast,all-to-all,latency --sizes 100,70000 --iterations 20 --json --html {self.html}"
        finished, output = self.launch(4, options + " --check-all")
        self.assertEqual(finished.returncode, 0, finished.stdout)
        report = json.loads(output)
        shares = {"incast": [(0, 60), (20, 0), (20, 0), (20, 0)], "all-to-all": [(60, 60)] * 4}
        for row in report["results"][:4]:
            self.assertEqual([(rank["sent"], rank["received"]) for rank in row["ranks"]], shares[row["test"]])
            self.assertEqual(row["iterations"], sum(sent for sent, _ in shares[row["test"]]))
            self.assertTrue(0.25 <= row["fairness"] <= 1)
        self.assertGreater(sum(rank["packets_resent"] for rank in report["results"][3]["ranks"]), 0)
        self.assertEqual([row["test"] for row in report["results"][4:]], ["latency"] * 2)
        for rank in range(4):
            self.assertGreater(report["links"][f"rank {rank}"][0]["bytes_sent"], 60 * 70000)
        self.assertEqual(Page(self.html).plots.count("Sending rate by rank"), 2)

    def test_the_usual_tests_by_time(self):
        finished, output = self.launch(3, "--sizes 4k --time 0.02")
        self.assertEqual(finished.returncode, 0, finished.stdout)
        self.assertRegex(output, r"(?s)^Latency.*\nIncast.*fairness\n.* rank 2 +\d+.*\nAll-to-all.*check passed")

    @unittest.skipUnless((BUILD / "efa-model/libbraid-efa-model.so").exists(), "built without the EFA model")
    def test_gpu_memory_in_all_ranks_but_the_first(self):
        options = "--memory host,cuda --tests incast,all-to-all,read --sizes 5000 --iterations 6 --window 4 --json"
        finished, output = self.launch(3, options, under=f"{BRAID} efa-model --gpus 1 --")
        self.assertEqual(finished.returncode, 0, finished.stdout)
        sides = [(side["memory"], side["staged_bytes"] > 0) for side in json.loads(output)["sides"]]
        self.assertEqual(sides, [("host", False), ("cuda", True), ("cuda", True)])

    def test_one_rank_reports_a_failure(self):
        finished, output = self.launch(3, "--tests incast --html /nowhere/report.html")
        self.assertEqual((finished.returncode, output), (1, ""))
        self.assertEqual(finished.stdout.count("braid: cannot write"), 1, finished.stdout)


if __name__ == "__main__":
    main()
