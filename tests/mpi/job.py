#!/usr/bin/env python3
"""Runs an MPI job on the current rig, and checks that Braid carried its data.

Ranks are spread in blocks over the hosts that RIG_NETNS_i, RIG_DEVICES_i and RIG_ENV_i describe. The launcher
has a network namespace of its own, with only loopback. A program that ends in .c is compiled first. One that uses
MPI needs the preload or the provider.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

sys.dont_write_bytecode = True
import traffic  # noqa: E402

HERE = Path(__file__).resolve().parent
CONDA_PACKAGES = {
    "openmpi": ["openmpi=5", "libfabric=2.6"],
    "mpich": ["mpich=5", "libfabric=2.6"],
    "intel-mpi": ["impi_rt=2021.17"],
}


def skip(reason: str) -> NoReturn:
    print(f"skipped: {reason}")
    sys.exit(77)


def require_cluster() -> None:
    """For tests that run `ssh host1`, which elsewhere would lead to a real host."""
    if Path(shutil.which("ssh") or "").resolve() != HERE.parent / "rigs/cluster":
        sys.exit("this test runs only under tests/rigs/netns -- tests/rigs/cluster")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--preload", type=Path, help="libbraid-preload.so, and no other setting")
    way.add_argument("--provider", type=Path, help="the provider's directory, to be named by hand instead")
    parser.add_argument("--mpi", choices=["debian", "openmpi", "mpich"], default="debian",
                        help="Debian's Open MPI, or conda-forge's Open MPI or MPICH")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--daemons", type=int, default=1, help="Debian's mpirun starts this many daemons")
    parser.add_argument("--killed", type=int, metavar="RANK", help="it dies, and Open MPI lets the others go on")
    parser.add_argument("--launchers-pmix", action="store_true", help="ranks load conda-forge's PMIx library")
    parser.add_argument("--cores", type=int, help="how many CPUs the whole job may use")
    parser.add_argument("--carried", action="append", default=[], metavar="DEVICE=BYTES",
                        help="the least that such links must carry, for example udp=1000000")
    parser.add_argument("--resent", action="store_true", help="some packets must have been resent")
    parser.add_argument("--expect", action="append", default=[], metavar="TEXT",
                        help="must be in the job's output or in a file that it wrote")
    parser.add_argument("--reject", action="append", default=[], metavar="TEXT", help="must not be")
    parser.add_argument("--input", action="append", default=[], type=Path, help="a file for the job's directory")
    parser.add_argument("--limit", type=float, default=240, help="seconds, stretched by RIG_SLOW")
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def conda_prefix(mpi: str) -> str:
    made = subprocess.run([HERE.parent / "rigs/conda-env", mpi, *CONDA_PACKAGES[mpi]], stdout=subprocess.PIPE,
                          text=True, check=False)
    if made.returncode != 0:
        sys.exit(made.returncode)
    return made.stdout.strip()


def find(program: str) -> str:
    return os.path.abspath(shutil.which(program) or skip(f"{program} is not installed"))


def compile_program(source: str, prefix: str | None, output: Path) -> str:
    if prefix is None:
        compiler, libraries = [find("mpicc.openmpi")], []
    else:
        compiler = [find("cc"), f"-I{prefix}/include"]
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined", "-lmpi"]
    subprocess.run([*compiler, "-O1", "-Wall", "-pthread", source, "-o", output, *libraries], check=True)
    return str(output)


def launcher(arguments: argparse.Namespace, prefix: str | None) -> list[str]:
    if arguments.mpi == "mpich":
        return [f"{prefix}/bin/mpiexec", "-launcher", "fork", "-iface", "lo", "-n", str(arguments.ranks)]
    mpirun = find("mpirun.openmpi") if prefix is None else f"{prefix}/bin/mpirun"
    command = [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(arguments.ranks)]
    if arguments.daemons > 1:
        slots = -(-arguments.ranks // arguments.daemons)
        hosts = ",".join(f"daemon{index}:{slots}" for index in range(arguments.daemons))
        command += ["--host", hosts, "--mca", "plm_rsh_agent", str(HERE / "local-ssh")]
        command += ["--mca", "oob_tcp_if_include", "lo"]
    if arguments.killed is not None:
        command += ["--enable-recovery"] if prefix is None else ["--runtime-options", "recoverable"]
    if arguments.launchers_pmix:
        command += ["-x", f"LD_PRELOAD={prefix}/lib/libpmix.so.2"]
    return command


def steering(arguments: argparse.Namespace) -> dict[str, str]:
    """The variables that make MPI use Braid, with or without the preload; see docs/preload.md."""
    if arguments.preload:
        return {"LD_PRELOAD": " ".join([str(arguments.preload.resolve()), *os.environ.get("LD_PRELOAD", "").split()])}
    if not arguments.provider:
        return {}
    return {
        "FI_PROVIDER_PATH": str(arguments.provider.resolve()),
        "FI_PROVIDER": "braid",
        "OMPI_MCA_pml": "cm",
        "OMPI_MCA_mtl": "ofi",
        "OMPI_MCA_osc": "rdma,sm",
        "OMPI_MCA_btl": "self,ofi",
        "OMPI_MCA_opal_common_ofi_provider_include": "braid",
        "MPIR_CVAR_CH4_NETMOD": "ofi",
    }


def run_isolated(command: list[str], directory: Path, environment: dict[str, str], limit: float) -> list[str]:
    """In a process namespace too, so that no rank outlives the launcher."""
    isolate = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*isolate, "true"], check=False).returncode != 0:
        skip("making namespaces needs root")
    home = os.open("/proc/self/ns/net", os.O_RDONLY)
    # The shell stays as process 1, and its input is this script's namespace, for ranks to return to.
    script = f'{find("ip")} link set lo up && ("$@" </dev/null); exit $?'
    with subprocess.Popen([*isolate, "sh", "-c", script, "sh", *command], cwd=directory, env=environment,
                          stdin=home) as job:
        try:
            status = job.wait(limit)
        except subprocess.TimeoutExpired:
            return [f"the job did not end within {limit:g} s"]
        finally:
            job.kill()
    return [f"the launcher exited with status {status}"] if status != 0 else []


def run(arguments: argparse.Namespace, directory: Path) -> list[str]:
    prefix = conda_prefix(arguments.mpi) if arguments.mpi in CONDA_PACKAGES else None
    program, *program_arguments = arguments.command
    program = compile_program(program, prefix, directory / "job") if program.endswith(".c") else find(program)
    for path in arguments.input:
        shutil.copy(path, directory)

    environment = os.environ | steering(arguments) | {"BRAID_LOG": "info", "TMPDIR": str(directory)}
    # One launcher starts all ranks, so MPICH would assume that they share a host, and use its own shared memory.
    environment.setdefault("MPIR_CVAR_NOLOCAL", "1")
    rank = [sys.executable, str(HERE / "rank.py"), "/proc/1/fd/0", str(arguments.ranks), str(directory)]
    command = [*launcher(arguments, prefix), *rank, program, *program_arguments]
    problems = run_isolated(command, directory, environment, arguments.limit * float(os.environ.get("RIG_SLOW", 1)))

    paths = [directory / f"rank{index}.log" for index in range(arguments.ranks)]
    logs = [path.read_text(errors="replace") if path.exists() else "" for path in paths]
    for index, log in enumerate(logs):
        print(f"--- rank {index}\n{log}")
    output = "".join(logs) + "".join(path.read_text() for path in directory.glob("*.txt"))
    problems += [f'the output lacks "{text}"' for text in arguments.expect if text not in output]
    problems += [f'the output has "{text}"' for text in arguments.reject if text in output]
    least_bytes = {kind: int(count) for kind, count in (item.split("=") for item in arguments.carried)}
    survivors = [log for index, log in enumerate(logs) if index != arguments.killed]
    return problems + traffic.shortfalls(survivors, least_bytes, arguments.resent)


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    with tempfile.TemporaryDirectory(prefix="braid-mpi-") as directory:
        problems = run(arguments, Path(directory))
    for problem in problems:
        print(f"FAILED: {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
