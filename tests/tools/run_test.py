#!/usr/bin/env python3
"""braid run, around commands that need no launcher. Usage: run_test.py BUILD_DIRECTORY CLASS..."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.dont_write_bytecode = True
from commands import BRAID, PATIENCE, Case, environment, main, needs_namespaces, run  # noqa: E402

RUN = (BRAID, "run")
REQUIRED = "--require-use"
NEVER_USED = "never used Braid"
USES_BRAID = (BRAID, *"perf --ofi braid --tests latency --sizes 8 --iterations 1".split())

# Real-time signals are queued, so one that arrives twice is printed twice.
PRINT_SIGNALS = """
import signal
awaited = {signal.SIGRTMIN, signal.SIGRTMIN + 1, signal.SIGALRM, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print(0, flush=True)
while True: print(signal.sigwaitinfo(awaited).si_signo, flush=True)
"""


@contextlib.contextmanager
def as_a_job(*command):
    """In a process group of its own, as a shell starts it."""
    pipe = subprocess.PIPE
    with subprocess.Popen([*RUN, *command], env=environment({}), stdin=pipe, stdout=pipe, bufsize=0,
                          process_group=0) as process:
        try:
            yield process
        finally:
            process.kill()


def name_of(process):
    return Path(f"/proc/{process}/cmdline").read_text().partition("\0")[0]


class Transparency(Case):
    options = ()

    def line(self, process):
        self.assertTrue(select.select([process.stdout], [], [], PATIENCE)[0])
        return process.stdout.readline()

    def test_the_exit_status_or_the_fatal_signal_is_the_commands(self):
        for status in (3, 143):
            self.assertEqual(run(*RUN, *self.options, "sh", "-c", f"exit {status}").returncode, status)
        for fatal in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
            self.assertEqual(run(*RUN, *self.options, "sh", "-c", f"kill -{int(fatal)} $$").returncode, -fatal)
        self.assertEqual(run(*RUN, *self.options, "no-such-program").returncode, 127)
        self.assert_refused(" ".join(["run", *self.options, "no-such-program"]), "no-such-program")

    def test_the_command_inherits_what_it_would_without(self):
        for show in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
            odd = ("env", "--ignore-signal=CHLD,HUP", "--block-signal=USR1")
            self.assertEqual(run(*odd, *RUN, *self.options, "--", *show).stdout, self.output(*odd, *show))

    def test_pipes_belong_to_the_command(self):
        script = 'read -r word; echo "got $word"; exec sleep 1000 >&-'
        with as_a_job(*self.options, "--", "sh", "-c", script) as process:
            process.stdin.write(b"it\n")
            self.assertEqual([self.line(process), self.line(process)], [b"got it\n", b""])

    def test_each_signal_arrives_once_whether_sent_to_the_process_or_its_group(self):
        with as_a_job(*self.options, "--", sys.executable, "-c", PRINT_SIGNALS) as process:
            self.line(process)
            for sent in (signal.SIGALRM, signal.SIGWINCH, signal.SIGRTMIN):
                for send in (os.killpg, os.kill):
                    send(process.pid, sent)
                    self.assertEqual(int(self.line(process)), sent)
                    os.kill(process.pid, signal.SIGRTMIN + 1)
                    self.assertEqual(int(self.line(process)), signal.SIGRTMIN + 1)

    def test_it_stops_and_continues_with_the_command(self):
        with as_a_job(*self.options, "--", "cat") as process:
            for stop, send in ((signal.SIGTSTP, os.killpg), (signal.SIGTSTP, os.kill), (signal.SIGSTOP, os.killpg)):
                process.stdin.write(b"running\n")
                self.assertEqual(self.line(process), b"running\n")
                send(process.pid, stop)
                self.assertEqual(os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status, stop)
                process.send_signal(signal.SIGCONT)
            process.terminate()
            self.assertEqual(process.wait(PATIENCE), -signal.SIGTERM)

    def test_the_command_does_not_outlive_it(self):
        with as_a_job(*self.options, "--", "sh", "-c", "echo ready; exec sleep 1000") as process:
            self.line(process)
            process.kill()
            self.assertEqual(self.line(process), b"")


class AsParent(Transparency):
    options = (REQUIRED,)

    def test_a_signal_to_every_process_called_braid_arrives(self):
        with as_a_job(REQUIRED, "--", "sh", "-c", "echo ready; exec sleep 1000") as process:
            self.line(process)
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            deadline = time.monotonic() + PATIENCE
            while not any(name_of(child) == "group-signals" for child in children.read_text().split()):
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.01)
            for each in [*children.read_text().split(), process.pid]:
                if "braid" in name_of(each):
                    os.kill(int(each), signal.SIGTERM)
            self.assertEqual(process.wait(PATIENCE), -signal.SIGTERM)


class InPlace(Case):
    NO_CHILD = "import os\ntry: os.waitpid(-1, os.WNOHANG)\nexcept ChildProcessError: print(os.getpid())"

    def test_it_becomes_the_command_which_has_no_child(self):
        with as_a_job("--", sys.executable, "-c", self.NO_CHILD) as process:
            self.assertEqual(int(process.stdout.read()), process.pid)

    def test_process_1_has_no_child_either(self):
        isolate = ["--pid", "--fork", "--mount-proc"]
        needs_namespaces(*isolate)
        self.assertEqual(self.output("unshare", *isolate, *RUN, "--", sys.executable, "-c", self.NO_CHILD), "1\n")

    def test_the_watcher_ends_with_the_command(self):
        with as_a_job("--", "sh", "-c", "echo $BRAIDRUN_RECORD; exec sleep 1000") as process:
            watcher = os.pidfd_open(int(process.stdout.readline().split()[0]))
            self.addCleanup(os.close, watcher)
            process.kill()
            self.assertTrue(select.select([watcher], [], [], PATIENCE)[0])


class Reporting(Case):
    def assert_not_accused(self, *command):
        finished = run(*command)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        self.assertNotIn(NEVER_USED, finished.stderr)

    def test_a_job_that_never_used_braid_gets_a_line_or_fails(self):
        required = [REQUIRED]
        for options, script, status in (([], "true", 0), (required, "true", 1), (required, "exit 3", 3)):
            finished = run(*RUN, *options, "--", "sh", "-c", script)
            self.assertEqual(finished.returncode, status)
            self.assertRegex(finished.stderr, rf"\Abraid: the job {NEVER_USED}[^\n]*\n\Z")
        self.assertEqual(run(*RUN, "true", BRAID_LOG="off").stderr, "")
        self.assert_not_accused(*RUN, "--", "fi_info", "-l")

    def test_fi_info_excuses_no_script(self):
        self.assertEqual(run(*RUN, REQUIRED, "--", "sh", "-c", "fi_info -l; true").returncode, 1)

    def test_under_the_flag_it_says_when_it_cannot_tell(self):
        finished = run(*RUN, REQUIRED, "--", "sh", "-c", "unshare true; true")
        self.assertEqual(finished.returncode, 0)
        self.assertIn("cannot tell", finished.stderr)

    def test_any_process_of_the_job_counts(self):
        for between in ([], ["sh", "-c", '"$@"; true', "sh"], [*RUN, "--"]):
            self.assert_not_accused(*RUN, REQUIRED, "--", *between, *USES_BRAID)

    def test_a_process_that_cannot_report_is_not_accused(self):
        isolate = ["--pid", "--fork", "--mount-proc"]
        needs_namespaces(*isolate)
        self.assert_not_accused(*RUN, "--", "unshare", *isolate, *USES_BRAID)

    def test_a_record_of_another_host_leads_to_no_file_here(self):
        with tempfile.NamedTemporaryFile() as file:
            self.output(*RUN, "--", "env", f"BRAIDRUN_RECORD={os.getpid()} {file.fileno()} 1", *USES_BRAID)
            self.assertEqual(Path(file.name).read_bytes(), b"")

    def test_each_job_gets_another_key(self):
        show = (*RUN, "--random-job-key", "printenv", "BRAID_JOB_KEY")
        keys = {self.output(*show, BRAID_JOB_KEY="old") for _ in range(2)}
        self.assertEqual([len(key.strip()) for key in keys], [32, 32])
        self.assert_refused("run --random-job-key true", "in front of the launcher", PMI_RANK="1")
        self.assert_refused("run --random-job-key true", "in front of the launcher", SLURM_PROCID="1",
                            SLURM_STEP_NUM_TASKS="4")


class MpiSettings(Case):
    def steered(self, *between, **variables):
        """Open MPI's parameters in a grandchild, and the preload's warnings."""
        finished = run(*RUN, "--", *between, "bash", "-c", "env; true", **variables)
        pairs = (line.partition("=") for line in finished.stdout.splitlines())
        parameters = {name.removeprefix("OMPI_MCA_"): value for name, _, value in pairs if name.startswith("OMPI_MCA_")}
        return parameters, [line for line in finished.stderr.splitlines() if "warn" in line]

    def test_none_go_in_beside_a_setting_that_rules_braid_out(self):
        for name, value in (("pml", "ob1"), ("pml", "^cm"), ("mtl", "psm2"), ("mtl_ofi_provider_include", "cxi")):
            before = self.steered(**{f"OMPI_MCA_{name}": value})
            after = self.steered("env", f"OMPI_MCA_{name}={value}")
            for parameters, [warning] in (before, after):
                self.assertEqual(parameters, {name: value})
                self.assertIn(f"{name} is set to '{value}'", warning)

    def test_all_go_in_beside_a_setting_that_allows_braid(self):
        usual, _ = self.steered()
        for name, value in (("pml", "^ucx"), ("btl", "^openib"), ("osc", "pt2pt")):
            self.assertEqual(self.steered(**{f"OMPI_MCA_{name}": value}), (usual | {name: value}, []))
        self.assertEqual(self.steered(OMPI_MCA_opal_common_ofi_provider_include="efa"), (usual, []))

    def test_a_value_that_a_script_exports_is_not_taken_for_the_preloads(self):
        parameters, _ = self.steered("env", "OMPI_MCA_osc=rdma,sm", "OMPI_MCA_pml=ob1")
        self.assertEqual(parameters["osc"], "rdma,sm")

    def test_a_setting_for_windows_leaves_messages_on_braid(self):
        parameters, [warning] = self.steered(OMPI_MCA_btl="self,tcp")
        self.assertEqual((parameters["pml"], parameters["btl"], "osc" in parameters), ("cm", "self,tcp", False))
        self.assertIn("one-sided", warning)

    def test_a_warning_holds_no_control_character(self):
        _, [warning] = self.steered(MPIR_CVAR_CH4_NETMOD="ucx\033[2J")
        self.assertIn("MPIR_CVAR_CH4_NETMOD is 'ucx?[2J'", warning)


if __name__ == "__main__":
    main()
