"""One measurement of Braid, or of a peer. Traffic stays in namespaces that are made for it."""

import functools
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
RIGS = ROOT / "tests/rigs"
BRAID = BUILD / "tools/braid"
LARGE = 1 << 20
FOOTPRINT = 16 << 20

# By name: latency and p99 in µs one way, rate in millions a second, bandwidth in MB/s, times in s.
Figures = dict[str, float]


@dataclass
class Network:
    mtu: int = 9000
    loss: int = 0  # Per mille, each way.


def run(script: str, network: Network | None = None, **variables: str) -> str:
    """Runs a shell script beside two hosts, and returns what it printed. $a and $b run a command on them."""
    network = network or Network()
    rig = [str(RIGS / "netns"), "--mtu", str(network.mtu), *(["--loss", str(network.loss)] if network.loss else [])]
    prologue = """mount -t tmpfs none /dev/shm
        a="timeout 120 ip netns exec $RIG_NETNS_0"; b="timeout 120 ip netns exec $RIG_NETNS_1"\n"""
    command = [*rig, "--", "bash", "-ec", prologue + script]
    return subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def conda(name: str, *packages: str) -> Path:
    return Path(subprocess.check_output([RIGS / "conda-env", name, *packages], text=True).strip())


def open_mpi() -> Path:
    """It brings libfabric and UCX too."""
    return conda("openmpi", "openmpi=5", "libfabric=2.6")


@dataclass
class Perf:
    """`braid perf`, through a libfabric provider or else the C++ API, on two hosts or else on one."""

    devices: str  # HOST stands for 1 or 2.
    provider: str | None = None
    network: Network | None = None
    small: int = 8

    def results(self, arguments: str) -> list[dict[str, Any]]:
        braid = f"{BRAID} run -- {BRAID}" if self.provider == "braid" else str(BRAID)
        arguments += f" --json --ofi {shlex.quote(self.provider)}" if self.provider else " --json"
        first, second = (f"{braid} perf --devices {self.devices.replace('HOST', host)}" for host in "12")
        script = f"$a {first} --cpus 0,1 {arguments}"
        if self.network:
            script = f"""exec 3< <(exec $a {first} --cpus 0 --listen 10.77.0.1:7471); server=$!; read -r <&3
                $b {second} --cpus 1 10.77.0.1:7471 {arguments} || {{ kill $server; exit 1; }}
                cat <&3 >/dev/null"""
        variables = {"LD_LIBRARY_PATH": str(open_mpi() / "lib")} if self.provider else {}
        results: list[dict[str, Any]] = json.loads(run(script, self.network, **variables))["results"]
        return results

    def figures(self, wanted: Iterable[str]) -> Figures:
        figures: Figures = {}
        for name in wanted:
            if name in ("latency", "p99"):
                latency = self.results(f"--time 0.4 --tests latency --sizes {self.small}")[0]["latency_us"]
                figures[name] = latency["median" if name == "latency" else "p99"]
            elif name == "rate":
                figures[name] = self.results(f"--time 0.4 --tests rate --sizes {self.small}")[0]["per_second"] / 1e6
            else:
                result = self.results(f"--time 0.4 --tests bandwidth --window 8 --sizes {LARGE}")[0]
                figures[name] = result["bytes_per_second"] / 1e6
        return figures

    def bandwidth(self, size: int) -> float:
        """With 16 MiB of buffers under way where the size allows, so that caches favour no size."""
        window = min(max(FOOTPRINT // size, 2), 4096)
        result = self.results(f"--time 0.05 --tests bandwidth --window {window} --sizes {size}")[0]
        return float(result["bytes_per_second"]) / 1e6


def ucx() -> Figures:
    def last_row(arguments: str) -> list[float]:
        perftest = f"$a env UCX_TLS=sm,self {open_mpi()}/bin/ucx_perftest"
        output = run(f"{perftest} -c 1 >/dev/null & sleep 0.4; {perftest} 127.0.0.1 -c 0 -f {arguments}; wait")
        return [float(cell) for cell in output.strip().splitlines()[-1].split()[-8:]]

    return {
        "latency": last_row("-t tag_lat -s 8 -n 1000000")[1],
        "rate": last_row("-t tag_bw -s 8 -n 4000000")[7] / 1e6,
        "bandwidth": last_row(f"-t tag_bw -s {LARGE} -n 4000 -w 100")[5] * LARGE / 1e6,
    }


def bare_dpdk() -> Figures:
    result = json.loads(run(f"$a {BUILD}/tests/dpdk/dpdk-bare-loop 0.4"))
    return {"latency": result["round_trip_us"] / 2, "rate": result["packets_per_second"] / 1e6}


def floor(kind: str) -> Figures:
    """floor.cpp: a bare ring of cache lines, or bare UDP."""
    hosts = "$RIG_NETNS_0 $RIG_NETNS_1" if kind == "udp" else ""
    figures: Figures = json.loads(run(f"{BUILD}/benchmarks/floor {kind} {hosts}"))
    return figures


@functools.cache
def mpi_program() -> Path:
    prefix, program = open_mpi(), BUILD / "mpi-speed"
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined", "-lmpi"]
    subprocess.run(["cc", "-O2", f"-I{prefix}/include", ROOT / "tests/mpi/speed.c", "-o", program, *libraries], check=True)
    return program


def mpi(transport: str) -> Figures:
    """Open MPI 5 on one of its own transports, or else on these devices of Braid."""
    own = {
        "sm": "--mca pml ob1 --mca btl self,sm",
        "tcp": "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo",
        "ucx": "-x UCX_TLS=self,sm --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
    }
    preload = "" if transport in own else f"env BRAID_DEVICES={transport} {BRAID} run --"
    mpirun = f"{open_mpi()}/bin/mpirun --allow-run-as-root --bind-to core -n 2 {own.get(transport, '')}"
    result = json.loads(run(f"$a {preload} {mpirun} {mpi_program()}"))
    return {
        "latency": result["latency_us"],
        "rate": result["million_messages_per_s"],
        "bandwidth": result["megabytes_per_s"],
    }


@dataclass
class Application:
    """A program of Debian's, on its Open MPI."""

    command: str
    own_time: str  # A pattern that finds the seconds between its start-up and its end, by its own clock.

    def figures(self, transport: str) -> Figures:
        """On one of Open MPI's own transports, or else on these devices of Braid."""
        own = {
            "sm": "--mca pml ob1 --mca btl self,vader",
            "tcp": "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo --mca osc pt2pt",
        }
        preload = "" if transport in own else f"env BRAID_DEVICES={transport} {BRAID} run --"
        mpirun = f"mpirun.openmpi --allow-run-as-root --bind-to core -n 2 {own.get(transport, '')}"
        with tempfile.TemporaryDirectory() as folder:
            output = run(f"cd {folder}; TIMEFORMAT=%R; {{ time $a {preload} {mpirun} {self.command}; }} 2>&1")
        return {"computation": float(re.findall(self.own_time, output)[0]), "whole job": float(output.split()[-1])}


INPUTS = ROOT / "benchmarks/applications"
LAMMPS = Application(f"lmp -log none -in {INPUTS}/liquid.lammps", r"Loop time of (\S+)")
NWCHEM = Application(f"nwchem.openmpi {INPUTS}/water.nwchem", r"Total times .* wall: +(\S+)s")
