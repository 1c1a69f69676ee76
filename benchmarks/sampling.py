"""Where a benchmark's time goes, by Linux perf."""

import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable

PARTS = {"kernel": "[kernel", "DPDK": "librte_", "Braid": "libbraid"}
COLUMNS = [*PARTS, "the tool and libc"]


def sample(action: Callable[[], object], cpu: int) -> list[tuple[int, str, str]]:
    """The samples, library and name of each function that `braid` ran on that CPU."""
    with tempfile.NamedTemporaryFile() as data:
        # All CPUs, or perf would miss the name and the libraries of a process that starts on another one.
        record = ["perf", "record", "--quiet", "--all-cpus", "-F", "5000", "-o", data.name, "--", "cat"]
        with subprocess.Popen(record, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as perf:
            # perf starts `cat` once it is sampling. A short action could be over before that.
            assert perf.stdin and perf.stdout
            perf.stdin.write(b"\n")
            perf.stdout.readline()
            action()
            perf.communicate()
        # A filter such as --comm would count all of a function's samples for whoever ran it first.
        report = ["perf", "report", "-i", data.name, "--fields", "sample,cpu,comm,dso,sym", "-t", "\t", "-q"]
        lines = subprocess.check_output(report, text=True, stderr=subprocess.DEVNULL).splitlines()
    rows = [[cell.strip() for cell in line.split("\t")] for line in lines if line.strip()]
    return [
        (int(count), library, short_name(function))
        for count, where, command, library, function in rows
        if command == "braid" and int(where) == cpu
    ]


def short_name(function: str) -> str:
    plain = re.sub(r"\(anonymous namespace\)::|[(<].*", "", function[len("[.] ") :])
    return "::".join(plain.split("::")[-2:])


def profile(action: Callable[[], object], cpu: int) -> list[str]:
    """A cell for each of COLUMNS, and one for the largest functions."""
    parts: Counter[str] = Counter()
    functions: Counter[str] = Counter()
    for count, library, function in sample(action, cpu):
        parts[next((part for part, prefix in PARTS.items() if library.startswith(prefix)), COLUMNS[-1])] += count
        if not function.startswith("0x"):
            functions[function] += count
    total = parts.total()
    if total == 0:
        raise SystemExit(f"perf took no sample of braid on CPU {cpu}; check that `perf record --all-cpus` works here")
    largest = ", ".join(f"`{name}` {count / total:.0%}" for name, count in functions.most_common(3))
    return [*(f"{parts[column] / total:.0%}" for column in COLUMNS), largest]
