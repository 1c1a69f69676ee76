#!/usr/bin/env python3
"""Usage: preload_test.py PRELOAD, under tests/rigs/netns. Runs libfabric's own tools with LD_PRELOAD alone."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PRELOAD = Path(sys.argv.pop(1)).resolve()


def run(*command: str, **variables: str) -> subprocess.CompletedProcess[str]:
    settings = {"LD_PRELOAD": str(PRELOAD)} | variables
    on_host = ["ip", "netns", "exec", os.environ["RIG_NETNS_0"], "env"]
    assignments = [f"{name}={value}" for name, value in settings.items()]
    return subprocess.run([*on_host, *assignments, *command], capture_output=True, text=True, timeout=60, check=False)


def providers(*arguments: str, **variables: str) -> list[tuple[str, bool]]:
    """The name of each provider that answers, and whether it is Braid, whose largest message is 2^47 bytes."""
    answers = run("fi_info", "-v", "-t", "FI_EP_RDM", *arguments, **variables).stdout.split("---\n")[1:]
    return [(re.findall(r"prov_name: (\S+)", answer)[0], f"max_msg_size: {2**47}" in answer) for answer in answers]


class Preload(unittest.TestCase):
    def test_is_the_only_answer_to_a_request_with_no_name(self) -> None:
        self.assertCountEqual(providers(), [("tcp", True), ("tcp;ofi_rxm", True), ("braid", True)])
        self.assertEqual(run("fi_info", "-v", "-t", "FI_EP_RDM").stdout.count("device: udp:wire0"), 3)

    def test_answers_to_the_names_it_replaces(self) -> None:
        for name in ["efa", "verbs", "tcp", "tcp;ofi_rxm", "verbs;ofi_rxm"]:
            for answers in [providers("-p", name), providers(FI_PROVIDER=name)]:
                self.assertIn((name, True), answers)
                self.assertTrue(all(is_braid for _, is_braid in answers), answers)

    def test_leaves_other_names_alone(self) -> None:
        self.assertEqual(providers(BRAID_REPLACE=" EFA, sockets")[0], ("EFA", True))
        self.assertEqual(providers("-p", "sockets", BRAID_REPLACE=" EFA, sockets"), [("sockets", True)])
        originals = providers("-p", "tcp", BRAID_REPLACE="efa")
        self.assertTrue(originals and not any(is_braid for _, is_braid in originals), originals)

    def test_says_once_why_a_request_fails(self) -> None:
        cases = [(["-t", "FI_EP_DGRAM", "-c", "FI_RMA"], "on FI_EP_DGRAM"), (["-c", "FI_HMEM|FI_ATOMIC"], "GPU memory")]
        for arguments, cause in cases:
            result = run("fi_info", "-p", "tcp", *arguments)
            self.assertNotEqual(result.returncode, 0)
            lines = [line for line in result.stderr.splitlines() if "braid" in line.lower()]
            self.assertEqual(len(lines), 1, lines)
            self.assertIn(cause, lines[0])

    def test_takes_over_14_names_and_says_so_of_more(self) -> None:
        names = ["tcp", *(f"name{number}" for number in range(2, 16))]
        self.assertEqual(providers("-p", "name14", BRAID_REPLACE=",".join(names[:14])), [("name14", True)])
        self.assertIn("14 is the most", run("fi_info", BRAID_REPLACE=",".join(names)).stderr)

    def test_never_falls_back_in_silence(self) -> None:
        self.assertIn("not Braid", run("fi_info", FI_PROVIDER="sockets").stderr)
        self.assertEqual(run("fi_info").stderr, "")

    def test_keeps_the_users_settings_and_adds_nothing_in_children(self) -> None:
        settings = {"FI_PROVIDER_PATH": "/elsewhere", "OMPI_MCA_pml": "ob1"}
        show = ["printenv", *settings, "FI_PROVIDER"]
        once = run(*show, **settings).stdout
        self.assertRegex(once, r":/elsewhere\nob1\nbraid,")
        self.assertEqual(run("bash", "-c", 'sh -c "$*"; true', "bash", *show, **settings).stdout, once)

    def test_keeps_nccl_simple_where_its_plugin_would_not_ask(self) -> None:
        def protocol(instance: str, **variables: str) -> str:
            return run("printenv", "NCCL_PROTO", OFI_NCCL_FORCE_PRODUCT_NAME=instance, **variables).stdout.strip()

        self.assertEqual(protocol("p5en.48xlarge"), "simple")
        self.assertEqual(protocol("p5en.48xlarge", NCCL_PROTO="LL"), "LL")
        self.assertEqual(protocol("p5en.48xlarge", BRAID_REPLACE="tcp"), "")
        self.assertEqual(protocol("p5.48xlarge"), "")

    def test_loads_no_other_library(self) -> None:
        def libraries(**variables: str) -> set[str]:
            return set(re.findall(r"\S+\.so\S*", run("cat", "/proc/self/maps", **variables).stdout))

        self.assertEqual(libraries() - libraries(LD_PRELOAD=""), {str(PRELOAD)})

    def test_works_from_wherever_it_is_moved(self) -> None:
        with tempfile.TemporaryDirectory() as prefix:
            shutil.copy(PRELOAD, prefix)
            shutil.copytree(PRELOAD.parent / "libfabric", f"{prefix}/libfabric", symlinks=True,
                            ignore=shutil.ignore_patterns("*.p"))
            # The build tree's provider finds libbraid by a relative path of its own.
            search = f"{os.environ.get('LD_LIBRARY_PATH', prefix)}:{PRELOAD.parent.parent}"
            moved = providers("-p", "efa", LD_PRELOAD=f"{prefix}/{PRELOAD.name}", LD_LIBRARY_PATH=search)
            self.assertEqual(moved, [("efa", True)])


unittest.main()
