#!/usr/bin/env python3
"""Shows that a stale registration is caught: tests/planted/stale_cache.py BUILD

It builds tests/memory with a cache that ignores changes to its pages, and runs that on Soft-RoCE, which pins them.
Each test of such a change must then find wrong bytes.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True
import plant  # noqa: E402

FILE = "driver/registration_cache.cpp"
SOUND = "const auto after = by_address_.lower_bound(change->end);"
FAULTY = "const auto after = by_address_.begin();"
TESTS = ["UnmappedAndMappedAgain", "MappedOver", "OtherPagesMovedHere", "ItsPagesMovedAway", "Discarded",
         "TheHeapShrinksAndGrows", "AForkLeavesTheParentItsPages", "AnotherThreadChangesPagesInMidStream"]


def build_tests(build: Path, copy: Path) -> Path:
    text = (plant.ROOT / FILE).read_text()
    if text.count(SOUND) != 1:
        sys.exit(f"the fault no longer applies: {FILE} must hold `{SOUND}` once")
    (copy / FILE).parent.mkdir()
    (copy / FILE).write_text(text.replace(SOUND, FAULTY))
    (copy / "switch.hpp").touch()
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if entry["file"].endswith(FILE))
    return plant.link(build, "tests/memory/memory-test", [plant.compile_copy(build, entry, copy)], copy)


def main() -> int:
    build = plant.build_argument(__doc__)
    with tempfile.TemporaryDirectory(prefix="braid-planted-", dir=build) as folder:
        tests = build_tests(build, Path(folder))
        chosen = ":".join(f"Staleness.{name}" for name in TESTS)
        rig = [plant.ROOT / "tests/rigs/softroce", "--loss", "0", "--reorder", "0", "--"]
        result = subprocess.run([*rig, tests, f"--gtest_filter={chosen}"], stdout=subprocess.PIPE, text=True, check=False)
    print(result.stdout)
    if result.returncode == plant.SKIPPED:
        return plant.SKIPPED
    outputs = dict(re.findall(r"\[ RUN +\] Staleness\.(\w+)(.*?)\[ +(?:OK|FAILED) +\]", result.stdout, re.DOTALL))
    missed = [name for name in TESTS if "has_pattern(buffer" not in outputs.get(name, "")]
    print(f"MISSED by: {', '.join(missed)}" if missed else "caught by each test")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
