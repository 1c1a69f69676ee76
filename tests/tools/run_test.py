#!/usr/bin/env python3
"""braid run, around commands that need no launcher. Usage: run_test.py BUILD_DIRECTORY CLASS..."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True
from commands import BRAID, PATIENCE, Case, environment, main, needs_namespaces, run  # noqa: E402

RUN = (BRAID, "run")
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
    with subprocess.Popen([*RUN, "--", *command], env=environment({}), stdin=pipe, stdout=pipe, bufsize=0,
                          process_group=0) as process:
        try:
            yield process
        finally:
            process.kill()


class Transparency(Case):
    def line(self, process):
        self.assertTrue(select.select([process.stdout], [], [], PATIENCE)[0])
        return process.stdout.readline()

    def test_the_exit_status_or_the_fatal_signal_is_the_commands(self):
        for status in (0, 3, 143):
            self.assertEqual(run(*RUN, "sh", "-c", f"exit {status}").returncode, status)
        for fatal in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
            self.assertEqual(run(*RUN, "sh", "-c", f"kill -{int(fatal)} $$").returncode, -fatal)
        self.assertEqual(run(*RUN, "no-such-program").returncode, 127)
        self.assert_refused("run no-such-program", "no-such-program")

    def test_the_command_inherits_what_it_would_without(self):
        for show in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
            odd = ("env", "--ignore-signal=CHLD,HUP", "--block-signal=USR1")
            self.assertEqual(self.output(*odd, *RUN, "--", *show), self.output(*odd, *show))

    def test_pipes_belong_to_the_command(self):
        with as_a_job("sh", "-c", 'read -r word; echo "got $word"; exec sleep 1000 >&-') as process:
            process.stdin.write(b"it\n")
            self.assertEqual([self.line(process), self.line(process)], [b"got it\n", b""])

    def test_each_signal_arrives_once_whether_sent_to_the_process_or_its_group(self):
        with as_a_job(sys.executable, "-c", PRINT_SIGNALS) as process:
            self.line(process)
            for sent in (signal.SIGALRM, signal.SIGWINCH, signal.SIGRTMIN):
                for send in (os.killpg, os.kill):
                    send(process.pid, sent)
                    self.assertEqual(int(self.line(process)), sent)
                    os.kill(process.pid, signal.SIGRTMIN + 1)
                    self.assertEqual(int(self.line(process)), signal.SIGRTMIN + 1)

    def test_it_stops_and_continues_with_the_command(self):
        with as_a_job("cat") as process:
            for stop, send in ((signal.SIGTSTP, os.killpg), (signal.SIGTSTP, os.kill), (signal.SIGSTOP, os.killpg)):
                process.stdin.write(b"running\n")
                self.assertEqual(self.line(process), b"running\n")
                send(process.pid, stop)
                self.assertEqual(os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status, stop)
                process.send_signal(signal.SIGCONT)
            process.terminate()
            self.assertEqual(process.wait(PATIENCE), -signal.SIGTERM)

    def test_the_command_does_not_outlive_it(self):
        with as_a_job("sh", "-c", "echo ready; exec sleep 1000") as process:
            self.line(process)
            process.kill()
            self.assertEqual(self.line(process), b"")


class Reporting(Case):
    def test_a_job_that_never_used_braid_gets_a_line_or_fails(self):
        required = ["--require-use"]
        for options, script, status in (([], "true", 0), (required, "true", 1), (required, "exit 3", 3)):
            finished = run(*RUN, *options, "--", "sh", "-c", script)
            self.assertEqual(finished.returncode, status)
            self.assertRegex(finished.stderr, rf"\Abraid: the job {NEVER_USED}[^\n]*\n\Z")
        self.assertEqual(run(*RUN, "true", BRAID_LOG="off").stderr, "")
        self.assertNotIn(NEVER_USED, run(*RUN, "fi_info").stderr)

    def test_any_process_of_the_job_counts(self):
        for between in ([], ["sh", "-c", '"$@"; true', "sh"], [*RUN, "--"]):
            finished = run(*RUN, "--require-use", "--", *between, *USES_BRAID)
            self.assertEqual(finished.returncode, 0, finished.stderr)
            self.assertNotIn(NEVER_USED, finished.stderr)

    def test_a_process_that_cannot_report_is_not_accused(self):
        isolate = ["--pid", "--fork", "--mount-proc"]
        needs_namespaces(*isolate)
        self.assertNotIn(NEVER_USED, run(*RUN, "--", "unshare", *isolate, *USES_BRAID).stderr)

    def test_a_record_of_another_host_leads_to_no_file_here(self):
        with tempfile.NamedTemporaryFile() as file:
            self.output(*RUN, "--", "env", f"BRAIDRUN_RECORD={os.getpid()} {file.fileno()} 1", *USES_BRAID)
            self.assertEqual(Path(file.name).read_bytes(), b"")

    def test_each_job_gets_another_key(self):
        show = (*RUN, "--random-job-key", "printenv", "BRAID_JOB_KEY")
        keys = {self.output(*show, BRAID_JOB_KEY="old") for _ in range(2)}
        self.assertEqual([len(key.strip()) for key in keys], [32, 32])
        self.assert_refused("run --random-job-key true", "in front of the launcher", PMI_RANK="1")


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

    def test_a_setting_for_windows_leaves_messages_on_braid(self):
        parameters, [warning] = self.steered(OMPI_MCA_btl="self,tcp")
        self.assertEqual((parameters["pml"], parameters["btl"], "osc" in parameters), ("cm", "self,tcp", False))
        self.assertIn("one-sided", warning)

    def test_a_warning_holds_no_control_character(self):
        _, [warning] = self.steered(MPIR_CVAR_CH4_NETMOD="ucx\033[2J")
        self.assertIn("MPIR_CVAR_CH4_NETMOD is 'ucx?[2J'", warning)


if __name__ == "__main__":
    main()
