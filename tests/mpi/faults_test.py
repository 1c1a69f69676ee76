#!/usr/bin/env python3
"""A job that is set up wrongly ends, and Braid names the peer and the likely cause.

Usage: faults_test.py BUILD_DIRECTORY CLASS..., under tests/rigs/cluster with two hosts.
"""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
import job  # noqa: E402

BUILD = Path(sys.argv.pop(1)).resolve()
LIMIT = 120 * float(os.environ.get("RIG_SLOW", 1))
FORMS = ("directed", "any-source", "barrier")
TWO_HOSTS = {"host0": 1, "host1": 1}
ONE_HOST = {"host0": 2}
OPEN_MPI_OPTIONS = ["--allow-run-as-root", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
SHORT_TIMEOUT = {"BRAID_PEER_TIMEOUT_MS": "1000"}

OTHER_KEY = "export BRAID_JOB_KEY=other"
NO_PRELOAD = "unset $(compgen -v | grep -E '^(LD_PRELOAD|FI_|BRAID|MPIR_CVAR_CH4_NETMOD|OMPI_MCA_(pml|mtl|btl|osc))')"

BLOCKED = r"warn: .* 10\.77\.0\.\d:(\d+)/.* it has never answered, so probably a firewall blocks its UDP port \1\b"
MISMATCH = r"warn: .* 10\.77\.0\.\d:\d+/\S+ the peer has another job key"
MISSING = r"braid: {} never reported loading Braid\. Either \w+ ran without the preload"


@contextlib.contextmanager
def changed(host, change, undo):
    subprocess.run(["ssh", host, change], check=True)
    try:
        yield
    finally:
        subprocess.run(["ssh", host, undo], check=True)


def firewall(host, match="meta l4proto udp"):
    chain = "add chain inet firewall in { type filter hook input priority 0; }"
    add = f"nft 'add table inet firewall; {chain}; add rule inet firewall in {match} drop'"
    return changed(host, add, "nft delete table inet firewall")


def without_braid(host):
    return changed(host, f"mount -t tmpfs none '{BUILD}/ofi-shim'", f"umount '{BUILD}/ofi-shim'")


class Faults:
    conda_name = None

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="braid-faults-")))
        cls.prefix = cls.conda_name and job.conda_prefix(cls.conda_name)
        job.compile_program(str(job.HERE / "greeting.c"), cls.prefix, cls.folder / "program")

    def run_job(self, hosts, form="directed", changes=None, after="", around=(), **variables):
        """`changes` has a shell command for some ranks, which they run first. `after` follows the program."""
        cases = "".join(f"{rank}) {change};; " for rank, change in (changes or {}).items())
        script = self.folder / "rank"
        script.write_text(f"case ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} in {cases}esac\n./program {form} {after}\n")
        listed = ",".join(f"{host}:{slots}" for host, slots in hosts.items())
        command = [BUILD / "tools/braid", "run", "--", *around, *self.launcher(listed)]
        command += ["-n", str(sum(hosts.values()))]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BRAID_")}
        finished = subprocess.run([*command, "bash", script], cwd=self.folder, env=inherited | variables, text=True,
                                  errors="replace", stdin=subprocess.DEVNULL, capture_output=True, timeout=LIMIT,
                                  check=False)
        print(f"--- {hosts} {form} {changes}\n{finished.stdout}{finished.stderr}status {finished.returncode}")
        return finished

    def assert_ends(self, line, *arguments, **variables):
        finished = self.run_job(*arguments, **variables)
        self.assertNotEqual(finished.returncode, 0)
        self.assertRegex(finished.stderr, line)
        return finished.stderr

    def test_a_blocked_port(self):
        with firewall("host1"):
            self.assertNotIn("never reported", self.assert_ends(BLOCKED, TWO_HOSTS, **SHORT_TIMEOUT))

    def test_a_wrong_job_key(self):
        self.assert_ends(MISMATCH, TWO_HOSTS, "directed", {1: OTHER_KEY}, **SHORT_TIMEOUT)

    def test_a_rank_without_the_preload(self):
        self.assert_ends(MISSING.format("rank 1 of 2"), TWO_HOSTS, "directed", {1: NO_PRELOAD})

    def test_a_blocked_port_with_the_default_timeout(self):
        with firewall("host0"):
            self.assert_ends(BLOCKED, TWO_HOSTS)

    def test_a_blocked_port_at_either_end(self):
        for host, form in itertools.product(TWO_HOSTS, FORMS):
            with self.subTest(host=host, form=form), firewall(host):
                self.assertNotIn("took no data", self.assert_ends(BLOCKED, TWO_HOSTS, form, **SHORT_TIMEOUT))

    def test_a_wrong_job_key_at_either_end(self):
        for hosts, rank, form in itertools.product((TWO_HOSTS, ONE_HOST), (0, 1), FORMS):
            with self.subTest(hosts=hosts, rank=rank, form=form):
                # Or MPICH would use its own shared memory within a host, and run well.
                apart = {"MPIR_CVAR_NOLOCAL": "1"} if hosts == ONE_HOST else {}
                log = self.assert_ends(MISMATCH, hosts, form, {rank: OTHER_KEY}, **apart, **SHORT_TIMEOUT)
                self.assertNotIn("firewall", log)

    def test_a_wrong_job_key_of_a_rank_that_never_answers(self):
        with firewall("host1"):
            slower = {1: f"{OTHER_KEY} BRAID_PEER_TIMEOUT_MS=10000"}
            self.assert_ends(MISMATCH, TWO_HOSTS, "barrier", slower, **SHORT_TIMEOUT)

    def test_either_rank_without_the_preload(self):
        for hosts, rank in itertools.product((TWO_HOSTS, ONE_HOST), (0, 1)):
            with self.subTest(hosts=hosts, rank=rank):
                self.assert_ends(MISSING.format(f"rank {rank} of 2"), hosts, "directed", {rank: NO_PRELOAD})

    def test_a_host_where_braid_is_not_installed(self):
        with without_braid("host1"):
            self.assert_ends(MISSING.format("ranks 2-3 of 4"), {"host0": 2, "host1": 2})

    def test_the_rule_that_admits_braid_admits_the_roll_call(self):
        with firewall("host0", "iifname wire0 udp dport != 7000-7099"):
            self.assert_ends(MISSING.format("rank 0 of 2"), TWO_HOSTS, "directed", {0: NO_PRELOAD},
                             BRAID_PORTS="7000-7099")

    def test_a_lost_answer_is_mentioned_only_if_the_job_fails(self):
        # Ranks report to braid run on the lowest port. dash runs no exit handlers.
        with firewall("host0", "iifname wire0 udp dport 7000"):
            for around in ((), ("dash", "-c", '"$@"; exit $?', "dash")):
                finished = self.run_job(TWO_HOSTS, around=around, BRAID_PORTS="7000-7099")
                self.assertEqual(finished.returncode, 0)
                self.assertNotIn("never reported", finished.stderr)
                self.assert_ends("could not reach UDP port 7000", TWO_HOSTS, after="; exit 3", around=around,
                                 BRAID_PORTS="7000-7099")

    def test_no_rank_is_blamed_for_another_failure(self):
        finished = self.run_job({"host0": 2, "host1": 2}, after="; exit 3")
        self.assertEqual((finished.returncode, finished.stdout.count("all ranks greeted")), (3, 1))
        self.assertNotIn("never reported", finished.stderr)


class OpenMpi4(Faults, unittest.TestCase):
    def launcher(self, hosts):
        return [job.find("mpirun.openmpi"), *OPEN_MPI_OPTIONS, "--host", hosts]


class OpenMpi5(Faults, unittest.TestCase):
    conda_name = "openmpi"

    def launcher(self, hosts):
        return [f"{self.prefix}/bin/mpirun", *OPEN_MPI_OPTIONS, "--host", hosts]


class Mpich(Faults, unittest.TestCase):
    conda_name = "mpich"

    def launcher(self, hosts):
        return [f"{self.prefix}/bin/mpiexec", "-launcher-exec", shutil.which("ssh"), "-hosts", hosts]


class RollCall(unittest.TestCase):
    """Ranks report to braid run by UDP that they loaded Braid. Here a script sends those reports."""

    SCRIPT = """
import os, socket, struct, sys
number, port, _, address = map(int, os.environ["BRAIDRUN_ROLL_CALL"].split(",")[:4])
def answer(rank, ranks, launch=1, number=number):
    return struct.pack("<QQIIQ", number, launch, rank, ranks, 0)
for datagram in {}:
    socket.socket(type=socket.SOCK_DGRAM).sendto(datagram, (socket.inet_ntoa(address.to_bytes(4, "big")), port))
sys.exit({})
"""

    def report(self, datagrams, status=1):
        command = [BUILD / "tools/braid", "run", "--", sys.executable, "-c", self.SCRIPT.format(datagrams, status)]
        finished = subprocess.run(command, text=True, capture_output=True, timeout=LIMIT, check=False)
        self.assertEqual(finished.returncode, status)
        return finished.stderr

    def ports(self, **variables):
        command = [BUILD / "tools/braid", "run", "--", "ss", "-Hunl"]
        listed = subprocess.run(command, env=os.environ | variables, text=True, capture_output=True, check=True)
        return [line.split()[3] for line in listed.stdout.splitlines()]

    def test_the_port_follows_the_settings(self):
        for devices, address in (("", "0.0.0.0:7000"), ("shm", "127.0.0.1:7000"), ("shm, udp:lo", "127.0.0.1:7000"),
                                 ("shm,udp:wire0+mtu=1400", "10.77.0.1:7000"), ("udp+ports=8000-8009", "0.0.0.0:8000")):
            self.assertEqual(self.ports(BRAID_DEVICES=devices, BRAID_PORTS=" 7000 - 7009"), [address])
        for variables in ({"BRAID_LOG": "error"}, {"BRAID_PORTS": "many"},
                          {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}):
            self.assertEqual(self.ports(**variables), [])

    def test_a_remote_rank_sends_nothing_to_its_own_host(self):
        rank = ["env", "PMI_RANK=0", "PMI_SIZE=1", BUILD / "tools/braid", "perf", "--ofi", "braid", "--tests",
                "latency", "--sizes", "8", "--iterations", "1"]
        with socket.socket(type=socket.SOCK_DGRAM) as unrelated:
            unrelated.bind(("127.0.0.1", 0))
            # Host 0 is another host. The addresses are loopback and 10.78.0.1, to which there is no route.
            elsewhere = f"BRAIDRUN_ROLL_CALL=1,{unrelated.getsockname()[1]},0,2130706433,172883969"
            subprocess.run([BUILD / "tools/braid", "run", "--", "env", "BRAID_DEVICES=udp:lo", elsewhere, *rank],
                           capture_output=True, timeout=LIMIT, check=True)
            self.assertRaises(BlockingIOError, unrelated.recv, 100, socket.MSG_DONTWAIT)

    def test_other_datagrams_are_ignored(self):
        others = "b'', b'x', answer(1, 9) + b'x', answer(1, 9, number=number ^ 1), answer(9, 9)"
        report = self.report(f"[{others}, answer(0, 9), answer(2, 9), answer(2, 9), answer(6, 9)]")
        self.assertRegex(report, MISSING.format("ranks 1, 3-5, 7-8 of 9"))

    def test_only_the_last_launch_of_a_failed_job_counts(self):
        self.assertNotIn("never reported", self.report("[answer(0, 2)]", status=0))
        self.assertNotIn("never reported", self.report("[answer(0, 2), answer(0, 2, 7), answer(1, 2, 7)]"))


if __name__ == "__main__":
    job.require_cluster()
    unittest.main(verbosity=2, buffer=True)
