#!/usr/bin/env python3
"""Root's braid stat, on a user's processes. Usage: root_test.py BUILD_DIRECTORY CLASS..."""

import contextlib
import json
import os
import pwd
import resource
import select
import signal
import struct
import subprocess
import sys
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))
from commands import BRAID, PATIENCE, Case, main, needs_namespaces, run  # noqa: E402

NOBODY = pwd.getpwnam("nobody")
QUICKLY = ("--interval", "0.05", "--timeout", str(PATIENCE))
HEADER = struct.Struct("<QQQ")


def label(pipe):
    return f"braid-stat-2-auto-{pipe}-{os.fstat(pipe).st_ino}"


def text(value):
    return struct.pack("<I", len(value)) + value


def snapshot(*devices):
    """One endpoint that has these links, and whose counters are all zero."""
    links = b"".join(text(device) + bytes(11 * 8 + 4) for device in devices)
    totals = bytes(6 * 8 + 1 + 8 + 1 + 7 * 8 + 8)
    return struct.pack("<I48sqI", 1, b"\xff" * 48, -1 << 63, len(devices)) + links + totals + bytes(4)


def answer_with(content, size=None):
    """A function for users_process that answers each request with these bytes, and claims that size."""

    def live(ready):
        requests, _ = os.pipe()
        memory = os.memfd_create(label(requests))
        os.ftruncate(memory, HEADER.size + (size or 0))
        os.pwrite(memory, content, HEADER.size)
        ready()
        for count in range(1, 100):
            os.read(requests, 256)
            os.pwrite(memory, HEADER.pack(count, count, size or len(content)), 0)

    return live


@contextlib.contextmanager
def users_process(live):
    """Runs live(ready) as nobody, and yields the PID once that has called ready()."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(PATIENCE)
            os.setuid(NOBODY.pw_uid)
            live(lambda: os.write(writer, b"!"))
            signal.pause()
        finally:
            os._exit(1)
    os.close(writer)
    try:
        assert os.read(reader, 1) == b"!", "the user's process did not start"
        yield str(pid)
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


class AsRoot(Case):
    def setUp(self):
        if "sys_ptrace" not in run("setpriv", "--dump").stdout:
            self.skipTest("root needs CAP_SYS_PTRACE")

    def assert_silent(self, live, reason):
        with users_process(live) as pid:
            finished = run(BRAID, "stat", *QUICKLY, pid)
        self.assertEqual(finished.returncode, 1, finished.stderr)
        self.assertRegex(finished.stdout, f", user nobody\n  no answer: .*{reason}")

    def test_it_sees_a_users_job(self):
        # The capability lets the user into a build directory that is root's alone.
        as_user = f"setpriv --reuid {NOBODY.pw_uid} --inh-caps +dac_read_search --ambient-caps +dac_read_search"
        serve = [*as_user.split(), BRAID, *"perf --devices udp:lo --server --sleep".split()]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                shown = self.output(BRAID, "stat", *QUICKLY, str(server.pid))
                unprivileged = run("setpriv", "--bounding-set", "-sys_ptrace", BRAID, "stat", str(server.pid))
            finally:
                server.kill()
        self.assertIn(f"pid {server.pid} (braid), user nobody\n  endpoint {address}", shown)
        self.assertIn("root needs CAP_SYS_PTRACE", unprivileged.stderr)

    def test_names_stay_text_and_do_not_lengthen_other_rows(self):
        with users_process(answer_with(snapshot("a\033[2J\u009bb".encode(), b"x" * 100_000, *[b"y"] * 100))) as pid:
            shown = self.output(BRAID, "stat", *QUICKLY, pid)
        self.assertIn("a\ufffd[2J\ufffd\ufffdb", shown)
        self.assertLess(len(shown), 200_000)

    def test_json_has_the_user_and_no_control_character(self):
        with users_process(answer_with(snapshot("a\033[2J\u009bb".encode()))) as pid:
            document = self.output(BRAID, "stat", "--json", *QUICKLY, pid)
        self.assertNotRegex(document, "[\033\u009b]")
        self.assertEqual(json.loads(document)["processes"][0]["uid"], NOBODY.pw_uid)

    def test_false_counts_and_sizes_are_refused(self):
        self.assert_silent(answer_with(b"\xff" * 1000), "statistics that cannot be read")
        self.assert_silent(answer_with(snapshot(), size=1 << 40), "over 16 MiB")

    def test_too_many_domains_are_refused(self):
        def live(ready):
            resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
            memory = os.memfd_create(label(os.pipe()[0]))
            for _ in range(1024):
                os.dup(memory)
            ready()

        self.assert_silent(live, "over 1024 domains")

    def test_it_does_not_write_to_a_pipe_of_roots(self):
        roots_pipe, writer = os.pipe()

        def live(ready):
            os.close(writer)
            os.memfd_create(label(roots_pipe))
            ready()

        self.assert_silent(live, "will not let this process ask")
        self.assertEqual(select.select([roots_pipe], [], [], 0)[0], [])

    def test_it_opens_no_other_file_that_is_named_like_a_segment(self):
        needs_namespaces("--mount")
        # A file at the top of a file system that is no longer mounted has a name like a memfd's.
        script = f"""mount -t tmpfs none /mnt
            exec 3< <(:)
            chown nobody /proc/self/fd/3
            name=/mnt/memfd:braid-stat-2-auto-3-$(stat -Lc %i /proc/self/fd/3)
            touch "$name" && chown nobody "$name"
            exec 4<"$name"
            umount --lazy /mnt
            exec setpriv --reuid {NOBODY.pw_uid} sh -c 'echo ready; read line'"""
        pipe = subprocess.PIPE
        with subprocess.Popen(["unshare", "--mount", "bash", "-ec", script], stdin=pipe, stdout=pipe) as holder:
            holder.stdout.readline()
            finished = run(BRAID, "stat", *QUICKLY, str(holder.pid))
        self.assertIn("will not let this process ask", finished.stdout)


if __name__ == "__main__":
    main()
