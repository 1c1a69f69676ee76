#!/usr/bin/env python3
"""The braid command with GPU memory, on the stand-in. Usage: gpu_test.py BUILD_DIRECTORY CLASS..."""

import json
import os
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True
from commands import BRAID, BUILD, PATIENCE, Case, main, needs_namespaces, run, started  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
CHECKS = "gpu-small,gpu-unexpected,gpu-large,gpu-rma,gpu-realloc"
BRIEF = "--sizes 9,100000 --iterations 6 --window 4 --sleep".split()
# A driver with no GPU, whatever this machine has.
NO_GPU = {"LD_LIBRARY_PATH": str(BUILD / "gpu-model"), "GPU_MODEL": "gpus=0"}
# Hides any CUDA driver: the loader finds a broken libcuda.so.1 first, and fails.
NO_DRIVER = {"LD_LIBRARY_PATH": str(ROOT / "tests/gpu/no-driver")}
# braid efa-model exits with 1 if the command breaks a rule of the model.
ON_MODEL = [BRAID, "efa-model", "--gpus", "1", "--", BRAID]


class GpuCase(Case):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="braid-gpu-")))


class Perf(GpuCase):
    def sides(self, report):
        return [(side["memory"], side["staged_bytes"] > 0) for side in report["sides"]]

    def test_all_tests_are_staged_over_udp_or_skipped(self):
        html = self.folder / "report.html"
        report = self.report(*ON_MODEL, "perf", "--memory", " CUDA,", "--tests", "all", *BRIEF, "--html", str(html))
        self.assertEqual(report["skipped_tests"], ["atomic-latency", "swap-latency", "atomic-rate", "rpc"])
        self.assertEqual(len(report["results"]), 2 * 9)
        self.assertEqual(self.sides(report), [("cuda", True)] * 2)
        self.assertIn("cannot use GPU memory: atomic-latency", html.read_text())

    def test_large_messages_go_by_ipc_or_by_the_nic(self):
        options = "perf --memory cuda --tests bandwidth --sizes 1m --iterations 6 --window 2 --check-all --sleep"
        for device in ("shm", "efa"):
            report = self.report(*ON_MODEL, *options.split(), BRAID_DEVICES=device)
            self.assertEqual(self.sides(report), [("cuda", False)] * 2)
            moved = sum(link["rdma_bytes"] for links in report["links"].values() for link in links)
            self.assertGreaterEqual(moved, 6 << 20)

    def test_one_end_only(self):
        text = self.output(*ON_MODEL, "perf", "--memory", "host,cuda", "--tests", "all", *BRIEF)
        self.assertRegex(text, r"client +host +0\n +server +cuda +[1-9]\d+\n\nSkipped.*rpc")
        report = self.report(*ON_MODEL, "perf", "--memory", "cuda,host", "--tests", "latency", *BRIEF)
        self.assertEqual(self.sides(report), [("cuda", True), ("host", False)])

    def test_a_server_chooses_its_own_memory(self):
        for test in ("write", "rpc"):
            with started(*ON_MODEL, "perf", "--server", "--memory", "cuda", "--sleep") as (server, address):
                if test == "rpc":
                    self.assert_refused(f"perf {address} --tests rpc", "the rpc test cannot use GPU memory")
                else:
                    report = self.report(BRAID, "perf", address, "--tests", test, *BRIEF, **NO_DRIVER)
                    self.assertEqual(self.sides(report), [("host", False), ("cuda", True)])
                self.assertEqual(server.wait(PATIENCE), 1 if test == "rpc" else 0)

    def test_bad_input_gets_one_line(self):
        self.assert_refused("perf --memory rocm", "'rocm' is neither host nor cuda")
        self.assert_refused("perf --memory cuda,host,cuda", "one for each side")
        self.assert_refused("perf --server --memory cuda,host", "one kind for each side that runs here")
        self.assert_refused("perf --memory cuda --tests atomic-rate", "atomic-rate test cannot use GPU memory")
        self.assert_refused("perf --memory host,cuda --ofi tcp", "--ofi measures host memory only")
        for memory in ("cuda", "cuda,host", "host,cuda"):
            self.assert_refused(f"perf --memory {memory}", "there is no CUDA driver", **NO_DRIVER)
            self.assert_refused(f"perf --memory {memory}", "no usable GPU (CUDA_ERROR_NO_DEVICE)", **NO_GPU)


class Selftest(GpuCase):
    def ways(self, device, **variables):
        """For each check, the ways that its bytes took."""
        command = [*ON_MODEL, "selftest", "--checks", CHECKS, "--timeout", "100"]
        checks = self.report(*command, BRAID_DEVICES=device, **variables)["rounds"][0]["checks"]
        self.assertEqual([check["verdict"] for check in checks], ["passed"] * 5)
        return [{way for way, count in check["gpu_bytes"].items() if count > 0} for check in checks]

    def test_each_check_says_which_way_the_bytes_went(self):
        self.assertEqual(self.ways("udp:lo"), [{"staged"}] * 5)
        for device, way in (("shm", "by_ipc"), ("efa", "by_nic")):
            small, unexpected, large, rma, again = self.ways(device)
            self.assertIn("staged", small)
            self.assertEqual((unexpected, rma, large, again), ({"staged", way}, {"staged", way}, {way}, {way}))

    def test_without_a_gpu_they_are_skipped_with_the_reason(self):
        selftest = [BRAID, "selftest", "--checks", "contact,gpu-small"]
        self.assertRegex(self.output(*selftest, **NO_DRIVER), r"skipped gpu-small +Here, there is no CUDA driver")
        check = self.report(*selftest, **NO_GPU)["rounds"][0]["checks"][1]
        self.assertEqual((check["verdict"], check["gpu_bytes"]), ("skipped", None))
        self.assertIn("CUDA_ERROR_NO_DEVICE", check["skipped_because"])

    def test_a_peer_without_a_gpu_is_the_reason_too(self):
        with started(BRAID, "selftest", "--listen", "127.0.0.1:0", **NO_DRIVER) as (_, address):
            text = self.output(*ON_MODEL, "selftest", address, "--checks", "contact,gpu-rma")
        self.assertRegex(text, r"skipped gpu-rma +At the peer, there is no CUDA driver")


class Info(GpuCase):
    MODEL = [BRAID, *"efa-model --devices 8 --nodes 2 --gpus 2 --".split()]
    INFO = [BRAID, "info", "--devices", "efa"]

    def test_gpus_and_their_nics_are_listed_without_cuda(self):
        finished = run(*self.MODEL, "env", "LD_DEBUG=files", *self.INFO, "--json", BRAID_GPU=" 1")
        self.assertIn("libbraid", finished.stderr)
        self.assertNotIn("file=libcuda", finished.stderr)
        info = json.loads(finished.stdout)
        nics = [f"efa:efa_{number}" for number in range(8)]
        self.assertEqual([(gpu["numa_node"], gpu["nearest_nics"]) for gpu in info["gpus"]], [(0, nics[:4]), (1, nics[4:])])
        chosen = [device for device in info["devices"] if device["chosen"]]
        self.assertEqual([(nic["name"], nic["reaches_gpus"]) for nic in chosen], [(name, True) for name in nics[4:]])
        self.assertIn(f"GPU {info['gpus'][1]['pci_address']} takes 4 of the 4 NICs", chosen[0]["why_chosen"])
        self.assertEqual((info["settings"]["gpu"], info["settings"]["gpu_path"]), ("1", "auto"))

        text = self.output(*self.MODEL, *self.INFO)
        self.assertRegex(text, r"\nGPU 1\n.*\n  NUMA node +1\n  nearest NICs +" + " ".join(nics[4:]) + "\n")
        self.assertEqual(text.count("GPU memory      reached directly"), 8)

    def test_a_host_without_gpus(self):
        self.assertRegex(self.output(BRAID, "info", SYSFS_PATH=str(self.folder)), r"\nGPU +none found")
        self.assert_refused("info", "BRAID_GPU is '0'; sysfs shows no", SYSFS_PATH=str(self.folder), BRAID_GPU="0")


class Script(GpuCase):
    """scripts/test-gpu, where it cannot run."""

    def test_it_fails_without_a_real_gpu(self):
        for variables, cause in ((NO_DRIVER, "there is no CUDA driver"), (NO_GPU, "is Braid's stand-in")):
            finished = run(str(ROOT / "scripts/test-gpu"), "--without-nccl", "--build", str(BUILD), **variables)
            self.assertEqual(finished.returncode, 1)
            self.assertRegex(finished.stdout, rf"\AFAILED  gpu: .*{cause}.*\n0 passed, 1 failed\n\Z")

    def test_bad_input_gets_one_line(self):
        for arguments, cause in (("", "give --plugin"), ("--plugin", "is no file"), ("--fast", "no option '--fast'"),
                                 (f"--stand-in --plugin {os.devnull}", "excludes"), ("--build /", "no tools/braid")):
            finished = run(str(ROOT / "scripts/test-gpu"), *arguments.split())
            self.assertEqual(finished.returncode, 2)
            self.assertRegex(finished.stderr, rf"\Atest-gpu: .*{cause}.*\n\Z")


class NcclVerdict(GpuCase):
    """How tests/gpu-nccl/run judges its ranks. They are not NCCL: they print its lines, and send through Braid."""

    RANK = f"""#!/bin/sh
[ "$(ip -o link | wc -l) $NCCL_HOSTID" = "$LINKS host$1" ] || exit 3
echo "NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/$NCCL_NET/0"
echo "NCCL INFO Channel 01/0 : 0[0] -> 1[0] via $SECOND_CHANNEL"
{BRAID} perf --ofi tcp --tests bandwidth --sizes 100000 --iterations 8 --window 2 || exit
echo "all-reduce: checked $CHECKED bytes"
"""

    def judge(self, **changes):
        needs_namespaces("--net")
        rank = self.folder / "rank"
        rank.write_text(self.RANK)
        rank.chmod(0o700)
        # A new namespace has loopback, and on some kernels unconfigured tunnels.
        links = str(len(self.output("unshare", "--net", "ip", "-o", "link").splitlines()))
        variables = {"LINKS": links, "SECOND_CHANNEL": "NET/AWS Libfabric/0", "CHECKED": "1000000", **changes}
        return run(str(ROOT / "tests/gpu-nccl/run"), BRAID, str(rank), "plugin.so", str(self.folder), **variables)

    def test_it_passes_only_if_the_plugin_and_braid_carried_everything(self):
        finished = self.judge()
        self.assertEqual(finished.returncode, 0, finished.stderr)
        self.assertRegex(finished.stdout, r"rank 1: 1000000 bytes reduced and checked, \d{7} sent by Braid")
        for changes, cause in (({"CHECKED": "90000000"}, "but Braid sent only"), ({"CHECKED": ""}, "checked no result"),
                               ({"SECOND_CHANNEL": "SHM/direct"}, "beside the plugin"), ({"LINKS": "0"}, "a rank failed")):
            finished = self.judge(**changes)
            self.assertEqual(finished.returncode, 1)
            self.assertIn(cause, finished.stderr)


if __name__ == "__main__":
    main()
