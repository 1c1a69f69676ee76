#!/usr/bin/env python3
"""What was written against release 0.1.0 still works on an installation of this build.

Usage: compat_test.py BUILD_DIRECTORY TEST...
"""

import shutil
import sys
import tempfile
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[1] / "install"))
from installation import ROOT, SKIPPED, Installation, play_ping_pong, run  # noqa: E402

BUILD = Path(sys.argv.pop(1)).resolve()
RELEASE = ROOT / "tests/data/release-0.1.0"


class Release(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="braid-compat-")))
        shutil.unpack_archive(RELEASE / "programs.tar.gz", cls.scratch)
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", cls.scratch)
        options = Installation.options_of(BUILD)
        cls.prefix = cls.scratch / options["prefix"].lstrip("/")
        cls.lib = cls.prefix / options["libdir"]

    pkg_config = Installation.pkg_config

    def build(self, name, package, *inputs):
        flags = [*self.pkg_config("--cflags", "--libs", package), f"-Wl,-rpath,{self.lib}"]
        run("c++", "-std=c++20", "-I.", "-o", name, *inputs, *flags, cwd=self.scratch)
        return self.scratch / name

    def test_its_examples_run(self):
        self.assertEqual(play_ping_pong(self.build("ping_pong", "braid", "examples/ping_pong.cpp")), "1000 round trips\n")
        job = ["--provider", self.lib / "libfabric", "--ranks", "3", "--expect", "10 laps of 3 ranks, whose sum is 3"]
        run(ROOT / "tests/mpi/job.py", *job, "--", self.build("ring", "braid-group", "examples/ring.cpp"))

    def test_its_command_lines_run_and_print_its_fields(self):
        programs = [self.prefix / "bin/braid", self.build("ping_pong", "braid", "examples/ping_pong.cpp")]
        present = run(ROOT / "tests/docs/isolated", ROOT / "tests/compat/surface.py", *programs).splitlines()
        released = (RELEASE / "surface.txt").read_text().splitlines()
        self.assertIn("braid perf --sizes", released)
        self.assertEqual([line for line in released if line not in present], [])

    def test_its_conformance_suite_passes(self):
        # Most of the time would go into these headers, once for each file.
        flags = self.pkg_config("--cflags", "braid")
        run("c++", "-std=c++20", "-I.", *flags, "-x", "c++-header", "tests/endpoint/scene.hpp", cwd=self.scratch)
        sources = sorted(self.scratch.glob("tests/*/*.cpp"))
        suite = self.build("conformance", "braid", *sources, "-lgtest_main", "-lgtest")
        # These two expect an error for a peer timeout of "30s" or of milliseconds::max(). Both are valid now.
        left_out = "*.Full*:Settings.AWrongValueIsNamedWithTheValidChoices:Settings.ALongTimeoutDoesNotOverflow"
        for devices in ("udp:lo", "shm"):
            with self.subTest(devices):
                self.assertRegex(run(suite, f"--gtest_filter=-{left_out}", BRAID_DEVICES=devices), r"PASSED  \] \d{3} tests")


result = unittest.main(exit=False, verbosity=2).result
sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
