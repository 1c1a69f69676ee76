#!/usr/bin/env python3
"""Installs Braid outside the checkout in each way that docs/install.md gives, and uses it there.

Usage: install_test.py BUILD_DIRECTORY CLASS...
"""

import shutil
import sys
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
from installation import (  # noqa: E402
    ROOT, SKIPPED, Installation, WithEveryFeature, dynamic_entries, play_ping_pong, run,
)

BUILD = Path(sys.argv.pop(1)).resolve()
QUICKLY = ["-Doptimization=0", "-Ddebug=false"]


def git_url():
    if not (ROOT / ".git").exists():
        raise unittest.SkipTest("these sources are not a git checkout")
    return ROOT.as_uri()


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and ".git" not in file.parts)
    return {file.relative_to(folder): (file.read_bytes(), file.stat().st_mode & 0o100) for file in files}


class ThisBuild(WithEveryFeature, unittest.TestCase):
    @classmethod
    def install(cls, destination):
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", destination)
        return cls.options_of(BUILD)


class Archive(WithEveryFeature, unittest.TestCase):
    """A release archive, made from a clone and built with every feature. Only the installation is kept."""

    @classmethod
    def install(cls, destination):
        work = cls.scratch / "work"
        run("git", "clone", "--quiet", git_url(), work / "clone")
        run("meson", "setup", work / "dist", work / "clone", "-Dauto_features=disabled")
        run("meson", "dist", "-C", work / "dist", "--no-tests", "--formats", "gztar")
        [archive] = work.glob("dist/meson-dist/braid-*.tar.gz")
        shutil.unpack_archive(archive, work)
        source = work / archive.name.removesuffix(".tar.gz")
        cls.cloned, cls.archived = files_in(work / "clone"), files_in(source)

        run("meson", "setup", work / "build", source, *QUICKLY, "-Dauto_features=enabled", "-Dtests=disabled")
        run("meson", "install", "-C", work / "build", "--destdir", destination)
        options = cls.options_of(work / "build")
        shutil.rmtree(work)
        return options

    def require(self, file):
        self.assertTrue(file.exists(), file)
        return file

    def test_it_holds_the_same_files_as_a_clone(self):
        """Then the tests of the archive also cover a clone."""
        self.assertIn(Path("meson.build"), self.archived)
        paths = self.archived.keys() | self.cloned.keys()
        self.assertEqual([path for path in paths if self.archived.get(path) != self.cloned.get(path)], [])

    def test_the_dpdk_module_is_where_the_library_looks(self):
        self.require(self.lib / "braid/libbraid-dpdk.so")


class Subproject(Installation, unittest.TestCase):
    """Fetched from a git URL by a project that uses it, with every optional feature off."""

    @classmethod
    def install(cls, destination):
        source, cls.build = cls.scratch / "consumer", cls.scratch / "build"
        shutil.copytree(ROOT / "tests/install/consumer", source)
        shutil.copy(ROOT / "examples/ping_pong.cpp", source)
        (source / "subprojects").mkdir()
        wrap = f"[wrap-git]\nurl = {git_url()}\nrevision = HEAD\n\n[provide]\ndependency_names = braid\n"
        (source / "subprojects/braid.wrap").write_text(wrap)

        alone = ["--force-fallback-for=braid", "-Dauto_features=disabled"]
        # Without dpkg-dev, Meson's default on Debian is lib64, where Debian's CMake does not look.
        run("meson", "setup", cls.build, source, *QUICKLY, *alone, "--libdir=lib", "-Dbraid:werror=true")
        run("meson", "install", "-C", cls.build, "--destdir", destination)
        return cls.options_of(cls.build)

    def test_the_users_program_runs(self):
        self.assertIn(f"{self.build}/subprojects/braid/libbraid.so.", run("ldd", self.build / "ping_pong"))
        self.assertEqual(play_ping_pong(self.build / "ping_pong"), "1000 round trips\n")

    def test_it_needs_no_optional_library(self):
        [library] = self.libraries
        for needed in dynamic_entries(library, "NEEDED"):
            self.assertRegex(needed, r"^(lib(fmt|isal|numa|stdc\+\+|gcc_s|m|c)\.so|ld-linux)")

    def test_a_device_that_was_left_out_is_refused_by_name(self):
        for kind in ("verbs", "efa", "dpdk"):
            with self.assertRaisesRegex(AssertionError, rf"exited with 1:\nping_pong: .*{kind}"):
                run(self.build / "ping_pong", BRAID_DEVICES=kind)


result = unittest.main(exit=False, verbosity=2).result
sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
