#!/usr/bin/env python3
"""Shows that the tests of device memory can fail: tests/planted/device_faults.py BUILD

It links a libbraid with these faults, each behind a switch, and runs programs of tests/gpu on it.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.dont_write_bytecode = True
import plant  # noqa: E402
from faults import Fault  # noqa: E402


@dataclass(frozen=True)
class DeviceFault(Fault):
    program: str = ""
    devices: str = "shm"
    symptom: str = ""  # What the failure must say.


FAULTS = [
    DeviceFault(
        "no check of the buffer id",
        "datapath/memory/device_buffers.cpp",
        "if (handle->device()->allocation().id == allocation->id)",
        "if (PLANTED || handle->device()->allocation().id == allocation->id)",
        "Reuse.Messages*/DeviceUnderAnOpenRegion",
        program="gpu-transfers",
        devices="efa:efa_0",
        symptom="has_pattern(",
    ),
    DeviceFault(
        "the direct path keeps a handle of freed memory",
        "datapath/memory/device_buffers.cpp",
        "if (!region->pinned) {",
        "if (!PLANTED && !region->pinned) {",
        "OnEfa.TheDirectPathUsesMemoryThatWasAllocatedAgainBeforeIt",
        program="gpu-stand-in-test",
        devices="efa:efa_0",
        symptom="has_pattern(",
    ),
    DeviceFault(
        "a write completes before its upload has ended",
        "datapath/message/stager.cpp",
        "if (status == Status::ok) return true;",
        "if (status == Status::ok && PLANTED) break;\n        if (status == Status::ok) return true;",
        "Copies.AWriteAndItsRemoteDataWaitForTheUpload/200",
        program="gpu-stand-in-test",
        symptom="a completion that nobody expected",
    ),
    DeviceFault(
        "the CPU copies device memory",
        "datapath/message/stager.cpp",
        "if (run.memory == nullptr) {\n            copy_bytes((is_upload",
        "if (PLANTED || run.memory == nullptr) {\n            copy_bytes((is_upload",
        "Messages.CompletionsDescribeTheMessage",
        program="gpu-conformance",
        symptom="Segmentation fault",
    ),
]


def run(build: Path, library: Path, fault: DeviceFault, number: int) -> subprocess.CompletedProcess[str]:
    rig = [plant.ROOT / "tests/efa/on-model", build / "tools/braid", "system", "--gpus", "1", "--"]
    # Only for the program: the braid command looks for the models beside its own libbraid.
    path = f"LD_LIBRARY_PATH={library.parent}:{build / 'gpu-model'}"
    variables = {"BRAID_DEVICES": fault.devices, "PLANTED_FAULT": str(number)}
    return subprocess.run(
        [*rig, "env", path, build / "tests/gpu" / fault.program, f"--gtest_filter={fault.tests}"],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=200,
        check=False,
    )


def try_fault(build: Path, library: Path, fault: DeviceFault, number: int) -> plant.Outcome:
    sound = run(build, library, fault, 0)
    if sound.returncode != 0:
        sys.exit(f"the tests fail with no fault planted:\n{sound.stdout}")
    faulty = run(build, library, fault, number)
    is_caught = faulty.returncode != 0 and fault.symptom in faulty.stdout
    return f"caught: {fault.name}" if is_caught else None, faulty.stdout


def main() -> int:
    build = plant.build_argument(__doc__)
    with plant.faulty_library(build, FAULTS) as library:
        return plant.try_each(FAULTS, partial(try_fault, build, library))


if __name__ == "__main__":
    sys.exit(main())
