"""What the tests of the braid command share. It takes the build directory from the command line."""

import contextlib
import json
import os
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any, Iterator, NoReturn

BUILD = Path(sys.argv.pop(1)).resolve()
BRAID = str(BUILD / "tools" / "braid")
PATIENCE = 120
SKIPPED = 77

Finished = subprocess.CompletedProcess[str]


def environment(variables: dict[str, str]) -> dict[str, str]:
    return {**os.environ, "BRAID_DEVICES": "udp:lo", "EFA_MODEL_FABRIC": f"tools-{os.getpid()}", **variables}


def run(*command: str, **variables: str) -> Finished:
    return subprocess.run(command, env=environment(variables), capture_output=True, text=True, timeout=PATIENCE)


@contextlib.contextmanager
def started(*command: str, **variables: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yields the process, and the last word of the first line that it prints."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment(variables), stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


class Case(unittest.TestCase):
    def output(self, *command: str, **variables: str) -> str:
        finished = run(*command, **variables)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        return finished.stdout

    def report(self, *command: str, **variables: str) -> Any:
        document = json.loads(self.output(*command, "--json", **variables))
        self.assertEqual(document["format_version"], 1)
        return document

    def assert_refused(self, arguments: str, mention: str, **variables: str) -> None:
        with self.subTest(arguments):
            finished = run(BRAID, *arguments.split(), **variables)
            self.assertGreater(finished.returncode, 0)
            self.assertEqual(finished.stdout, "")
            self.assertRegex(finished.stderr, r"\Abraid: [^\n]*\n\Z")
            self.assertIn(mention, finished.stderr)


def needs_namespaces(*options: str) -> None:
    """Skips the test unless unshare works with these. To be root is not enough, as in a container."""
    if run("unshare", *options, "true").returncode != 0:
        raise unittest.SkipTest("making namespaces needs root, with CAP_SYS_ADMIN")


def main() -> NoReturn:
    """Runs the classes that the command line names, and exits with SKIPPED if any test was skipped."""
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
