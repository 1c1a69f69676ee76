#!/usr/bin/env python3
"""Shows that the simulator's checks can fail: tests/planted/plant.py BUILD

It plants the faults of faults.py in a copy of the datapath, each behind a switch, so that one unoptimised
build serves for all. The tests must pass with every switch off, and fail with any one on.
The other scripts of this folder import it, to build and run their own faults.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.dont_write_bytecode = True
from faults import FAULTS, Fault  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ["datapath", "driver"]
SEEDS = 300  # For each test.
SKIPPED = 77

# The result of a run with one fault on: the message to print if it was caught, or else None; and the tests' output.
Outcome = tuple[str | None, str]

SWITCH = """
#include <cstdlib>
inline bool planted(int number) {
    static const int chosen = std::atoi(std::getenv("PLANTED_FAULT"));
    return number == chosen;
}
"""


def plant(copy: Path, faults: list[Fault]) -> None:
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder)
    (copy / "switch.hpp").write_text(SWITCH)
    for number, fault in enumerate(faults, 1):
        file = copy / fault.file
        text = file.read_text() if file.exists() else ""
        if text.count(fault.sound) != 1:
            sys.exit(f'"{fault.name}" no longer applies: {fault.file} must hold `{fault.sound}` once')
        file.write_text(text.replace(fault.sound, fault.faulty.replace("PLANTED", f"planted({number})")))


def with_output(command: list[str], output: Path) -> list[str]:
    at = command.index("-o") + 1
    return [*command[:at], str(output), *command[at + 1 :]]


def is_affected(build: Path, entry: dict[str, str], faults: list[Fault]) -> bool:
    """Whether the object is the library's, and is made from a file that has a fault."""
    if not any((build / entry["file"]).resolve().is_relative_to(ROOT / folder) for folder in FOLDERS):
        return False
    sources = subprocess.check_output(["ninja", "-t", "deps", entry["output"]], cwd=build, text=True)
    return any(f"{fault.file}\n" in sources for fault in faults)


def compile_copy(build: Path, entry: dict[str, str], copy: Path) -> Path:
    source = copy / (build / entry["file"]).resolve().relative_to(ROOT)
    output = source.with_suffix(".o")
    words = [word for word in shlex.split(entry["command"]) if word not in ("ccache", entry["file"])]
    compiler, *flags = with_output(words, output)
    overrides = ["-O0", "-fno-lto", "-w", "-MF", str(copy / "unused.d"), "-include", str(copy / "switch.hpp")]
    subprocess.run([compiler, f"-I{copy}", *flags, *overrides, source], cwd=build, check=True)
    return output


def link(build: Path, target: str, objects: list[Path | str], copy: Path) -> Path:
    """Repeats the build's own command. The faulty objects come first, so the linker leaves out the sound ones."""
    program = copy / Path(target).name
    commands = subprocess.check_output(["ninja", "-t", "commands", "-s", target], cwd=build, text=True)
    linker, *inputs = with_output(shlex.split(commands), program)
    subprocess.run([linker, *objects, *inputs], cwd=build, check=True)
    return program


def compile_faulty(build: Path, copy: Path, faults: list[Fault]) -> list[Path]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return [compile_copy(build, entry, copy) for entry in entries if is_affected(build, entry, faults)]


def build_simulator(build: Path, copy: Path) -> Path:
    return link(build, "tests/sim/sim", compile_faulty(build, copy, FAULTS), copy)


@contextlib.contextmanager
def faulty_library(build: Path, faults: list[Fault]) -> Iterator[Path]:
    """Yields a temporary libbraid that has these faults."""
    with tempfile.TemporaryDirectory(prefix="braid-planted-") as folder:
        copy = Path(folder)
        plant(copy, faults)
        # The library links its whole archive, so the unchanged objects define the same symbols again.
        objects = ["-Wl,--allow-multiple-definition", *compile_faulty(build, copy, faults)]
        yield link(build, "libbraid.so.1", objects, copy)


def build_argument(usage: str) -> Path:
    if len(sys.argv) != 2:
        sys.exit(usage)
    return Path(sys.argv[1]).resolve()


def try_each(faults: list[Fault], attempt: Callable[[Fault, int], Outcome]) -> int:
    """Calls attempt with each fault and its switch's number. Returns the exit status: 1 if any was missed."""
    status = 0
    for number, fault in enumerate(faults, 1):
        caught, output = attempt(fault, number)
        print(caught or f"MISSED: {fault.name}\n{output}", flush=True)
        if not caught:
            status = 1
    return status


def run_tests(sim: Path, tests: str, number: int) -> tuple[bool, str]:
    """Whether they pass with that fault on, and what they print. The first failed check ends them."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SIM_")}
    result = subprocess.run(
        [sim, f"--gtest_filter={tests}", "--gtest_brief=1", "--gtest_break_on_failure"],
        env={**environment, "SIM_SEEDS": str(SEEDS), "PLANTED_FAULT": str(number)},
        cwd=sim.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    return result.returncode == 0, result.stdout


def try_fault(sim: Path, fault: Fault, number: int) -> Outcome:
    passed, output = run_tests(sim, fault.tests, number)
    # Only a failed check counts as catching the fault. A crash does not.
    catch = re.search(r"Failed\n(.*)\n.*SIM_SEED=(\d+) .*=(\S+)", output)
    if passed or not catch:
        return None, output
    return f"caught: {fault.name}\n    {catch[3]}, seed {catch[2]}: {catch[1]}", output


def main() -> int:
    build = build_argument(__doc__)
    with tempfile.TemporaryDirectory(prefix="braid-planted-") as folder:
        plant(Path(folder), FAULTS)
        sim = build_simulator(build, Path(folder))
        passed, output = run_tests(sim, ":".join({fault.tests for fault in FAULTS}), 0)
        if not passed:
            sys.exit(f"the tests fail with no fault planted:\n{output}")
        return try_each(FAULTS, partial(try_fault, sim))


if __name__ == "__main__":
    sys.exit(main())
