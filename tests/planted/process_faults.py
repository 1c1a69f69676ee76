#!/usr/bin/env python3
"""Shows that tests/chaos can fail: tests/planted/process_faults.py BUILD

It links a libbraid with these faults, each behind a switch, and runs the workload on it until that finds a breach.
"""

import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

sys.dont_write_bytecode = True
import plant  # noqa: E402
from faults import EARLY_COMPLETION, NO_DUPLICATE_FILTER, Fault  # noqa: E402

SECONDS = 300  # At most, for each fault. Most are caught within a few rounds.


@dataclass(frozen=True)
class ProcessFault(Fault):
    link: str = ""
    symptom: str = ""  # What the failure must say.


FAULTS = [
    ProcessFault(**asdict(NO_DUPLICATE_FILTER), link="udp", symptom="breach"),
    ProcessFault(**asdict(EARLY_COMPLETION), link="udp", symptom="breach"),
    ProcessFault(
        "a packet that the NIC could not deliver counts as delivered",
        "datapath/nic/sender.cpp",
        "if (!result.delivered) [[unlikely]]",
        "if (!result.delivered && !PLANTED) [[unlikely]]",
        link="efa",
        symptom="breach",
    ),
    ProcessFault(
        "an shm connection ends before its frames are read",
        "driver/shm/lifecycle.cpp",
        "if (!is_finished()) deliver();",
        "if (PLANTED && phase_ == Phase::closing) is_corrupt_ = true;\n    if (!is_finished()) deliver();",
        link="shm",
        symptom="it succeeded, and has not arrived",
    ),
    ProcessFault(
        "the cache ignores that pages were discarded",
        "driver/registration_cache.cpp",
        "const auto after = by_address_.lower_bound(change->end);",
        "const auto after = PLANTED ? by_address_.begin() : by_address_.lower_bound(change->end);",
        link="efa",
        symptom="wrong bytes",
    ),
    ProcessFault(
        "a one-sided access that failed counts as done",
        "datapath/message/one_sided.cpp",
        "} else if (!succeeded) {",
        "} else if (!succeeded && !PLANTED) {",
        link="efa",
        symptom="wrong bytes",
    ),
]


def rig_of(build: Path, link: str) -> list[Path | str]:
    return {
        "shm": ["env", "BRAID_DEVICES=shm"],
        "udp": [plant.ROOT / "tests/rigs/netns", "--rails", "2", "--hosts", "4", "--", "env", "BRAID_DEVICES=udp:wire0"],
        "efa": [plant.ROOT / "tests/efa/on-model", build / "tools/braid", "system", "--devices", "2", "--seed", "1", "--",
                "env", "BRAID_DEVICES=efa:efa_0,efa:efa_1"],
    }[link]


def run(build: Path, library: Path, link: str, number: int) -> subprocess.CompletedProcess[str]:
    seconds = SECONDS if number else 0
    return subprocess.run(
        [*rig_of(build, link), f"LD_LIBRARY_PATH={library.parent}", build / "tests/chaos/chaos", str(seconds)],
        env={**os.environ, "PLANTED_FAULT": str(number), "BRAID_LOG": "off"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def try_fault(build: Path, library: Path, fault: ProcessFault, number: int) -> plant.Outcome:
    faulty = run(build, library, fault.link, number)
    catches = [line for line in faulty.stdout.splitlines() if "breach: " in line and fault.symptom in line]
    if faulty.returncode == 0 or not catches:
        return None, faulty.stdout[-4000:]
    rounds = faulty.stdout.count(", from operation")
    return f"caught in round {rounds}: {fault.name}\n    {catches[0]}", faulty.stdout


def main() -> int:
    build = plant.build_argument(__doc__)
    with plant.faulty_library(build, FAULTS) as library:
        for link in sorted({fault.link for fault in FAULTS}):
            sound = run(build, library, link, 0)
            if sound.returncode != 0:
                print(f"on {link}, with no fault planted:\n{sound.stdout}")
                return plant.SKIPPED if sound.returncode == plant.SKIPPED else 1
        return plant.try_each(FAULTS, partial(try_fault, build, library))


if __name__ == "__main__":
    sys.exit(main())
