#!/usr/bin/env python3
"""Jobs that `braid run` starts through real launchers, on nodes whose ssh forwards no variable.

Usage: launch_test.py BUILD_DIRECTORY CLASS...
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
import job  # noqa: E402
import traffic  # noqa: E402

BUILD = Path(sys.argv[1]).resolve()
HERE = Path(__file__).resolve().parent
LIMIT = 120 * float(os.environ.get("RIG_SLOW", 1))
NEVER_USED = "never used Braid"
# Open MPI 5's mpirun sometimes hangs if a rank on another host exits at once, with or without Braid.
PAUSE = f'{sys.executable} -S -c "import time; time.sleep(0.3)"'
# Open MPI's lists give a meaning to = and ;, Hydra's and Slurm's to commas, and a shell to the rest.
AWKWARD = {"BRAID_DEVICES": "shm,udp:wire0+mtu=1400", "BRAID_JOB_KEY": "a=b;c,d $(e) 'f\"", "BRAID_LOG": "info"}


class Job:
    """The subclass sets up its MPI, and gives the variables that place ranks on hosts."""

    conda = ()  # The environments that it needs. The first has its MPI.

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="braid-launch-")))
        cls.prefix = job.conda_prefix(cls.conda[0]) if cls.conda else None
        cls.set_up_mpi()
        cls.compile("checks.c", "program")

    @classmethod
    def set_up_mpi(cls):
        pass

    @classmethod
    def compile(cls, source, output):
        job.compile_program(str(HERE / source), cls.prefix, cls.folder / output)

    def shell(self, command, hosts=("host0", "host1"), **variables):
        path = [str(BUILD / "tools"), str(self.folder), *([f"{self.prefix}/bin"] if self.prefix else [])]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BRAID_")}
        environment = inherited | {"PATH": ":".join([*path, os.environ["PATH"]])} | self.settings(hosts) | variables
        finished = subprocess.run(["bash", "-c", command], cwd=self.folder, env=environment, text=True,
                                  stdin=subprocess.DEVNULL, capture_output=True, timeout=LIMIT, check=False)
        print(f"$ {command}\n{finished.stdout}{finished.stderr}status {finished.returncode}", flush=True)
        return finished

    def host_file(self, lines):
        path = self.folder / "hosts"
        path.write_text("".join(f"{line}\n" for line in lines))
        return str(path)

    def assert_on_braid(self, finished, ranks):
        self.assertEqual(finished.returncode, 0)
        self.assertEqual(finished.stdout.count("all-to-all passed"), ranks)
        on_wire = [link.carried for link in traffic.links_in(finished.stderr) if link.device.startswith("udp")]
        self.assertGreaterEqual(sum(on_wire), ranks * ranks // 2 * 80000)
        self.assertNotRegex(finished.stderr, f"{NEVER_USED}|cannot tell")

    def assert_forwards(self, options, expected, **variables):
        """To a rank on another host, which prints the variables."""
        finished = self.shell(f"braid run -- mpirun {options} -n 1 bash -c 'env; {PAUSE}'", ["host1"], **variables)
        self.assertEqual(finished.returncode, 0)
        self.assertRegex(finished.stdout, r"(?m)^LD_PRELOAD=.*libbraid-preload.so$")
        for name, value in expected.items():
            self.assertIn(f"\n{name}={value}\n", f"\n{finished.stdout}")


class Launcher(Job):
    """What must hold under any mpirun."""

    def test_the_readmes_command_runs_on_two_hosts(self):
        [command] = re.findall(r"(?m)^braid run .*", (HERE.parents[1] / "README.md").read_text())
        self.assert_on_braid(self.shell(f"{command} all-to-all", **AWKWARD), 4)

    def test_a_job_that_is_all_on_other_hosts_is_known_to_use_braid(self):
        command = "braid run --require-use --random-job-key -- mpirun -n 4 ./program all-to-all"
        self.assert_on_braid(self.shell(command, ["host1", "host2"], BRAID_LOG="info"), 4)

    def test_a_job_that_never_uses_braid_is_reported_once_wherever_it_runs(self):
        for hosts in (["host0", "host1"], ["host1", "host2"]):
            finished = self.shell(f"braid run --require-use -- mpirun -n 4 {PAUSE}", hosts)
            self.assertEqual((finished.returncode != 0, finished.stderr.count(NEVER_USED)), (True, 1))

    def test_a_scripts_other_steps_do_not_count(self):
        script = f"mpirun -n 1 {PAUSE} && mpirun -n 4 ./program all-to-all && mpirun -n 1 {PAUSE}"
        finished = self.shell(f"braid run --require-use -- bash -c '{script}'", ["host1", "host2"], BRAID_LOG="info")
        self.assert_on_braid(finished, 4)

    def test_the_children_of_a_remote_wrapper_are_not_judged(self):
        self.compile("helper.c", "helper")
        steps = "set -e; exec 3>&1 4>&1 5>&1; date; ./helper; ./program all-to-all; exec date"
        (self.folder / "steps").write_text(steps)
        finished = self.shell("braid run --require-use -- mpirun -n 4 bash steps", ["host1", "host2"], BRAID_LOG="info")
        self.assert_on_braid(finished, 4)

    def test_the_job_key_is_on_no_command_line(self):
        # The rank on host0 sees the processes of both hosts.
        (self.folder / "look").write_text("printenv BRAID_JOB_KEY; cat /proc/[0-9]*/cmdline | tr -c [:print:] ' '")
        finished = self.shell("braid run --random-job-key -- mpirun -n 1 bash look : -n 3 sleep 1")
        key, command_lines = finished.stdout.split("\n", 1)
        self.assertRegex(key, r"^[0-9a-f]{32}$")
        self.assertIn("bash look : -n 3", command_lines)
        self.assertNotIn(key, command_lines)


class OpenMpi(Launcher):
    def settings(self, hosts):
        path = self.host_file(f"{host} slots=2" for host in hosts)
        placement = {"OMPI_MCA_orte_default_hostfile": path, "PRTE_MCA_prte_default_hostfile": path}
        return (placement if hosts else {}) | {
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }

    def user_file(self, text):
        path = Path.home() / ".openmpi/mca-params.conf"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        self.addCleanup(path.unlink, missing_ok=True)

    def test_the_users_own_ways_of_forwarding_still_work(self):
        own = AWKWARD | {"MINE": "1"}
        self.assert_forwards("-x LD_PRELOAD -x MINE -x BRAID_LOG=debug", own | {"BRAID_LOG": "debug"}, **own)
        self.assert_forwards("--mca mca_base_env_list MINE", own, **own)
        self.assert_forwards("", own, OMPI_MCA_mca_base_env_list="MINE;BRAID_LOG", **own)
        (self.folder / "tuning").write_text("-x MINE\n")
        self.assert_forwards("--tune tuning", own, **own)

    def test_another_pml_gets_one_line_and_runs_without_braid(self):
        for options, variables in (("--mca pml ob1", {}), ("", {"OMPI_MCA_pml": "ob1"})):
            finished = self.shell(f"braid run -- mpirun {options} -n 4 ./program all-to-all", **variables)
            self.assertEqual((finished.returncode, finished.stdout.count("all-to-all passed")), (0, 4))
            self.assertEqual(finished.stderr.count("pml is set to 'ob1'"), 1)
            self.assertEqual(finished.stderr.count(NEVER_USED), 1)

    def test_a_step_on_another_pml_does_not_hide_one_on_braid(self):
        script = "mpirun --mca pml ob1 -n 2 ./program point-to-point && mpirun -n 4 ./program all-to-all"
        self.assert_on_braid(self.shell(f"braid run --require-use -- bash -c '{script}'", BRAID_LOG="info"), 4)

    def test_a_value_that_names_a_program_does_not_end_the_options(self):
        (self.folder / "node").symlink_to("/bin/true")
        own = AWKWARD | {"MINE": "1"}
        self.assert_forwards("--map-by node --mca mca_base_env_list MINE", own, **own)

    def test_a_threaded_program_that_mentions_dynamic_windows_keeps_its_others(self):
        source = self.folder / "mentions.c"
        source.write_text(f'#include "{HERE}/checks.c"\nvoid* mentioned = (void*)MPI_Win_create_dynamic;\n')
        self.compile(source, "mentions")
        command = "braid run -- mpirun -n 4 ./mentions all-to-all one-sided"
        self.assert_on_braid(self.shell(command, BRAID_LOG="info"), 4)

    def test_a_dynamic_window_reaches_another_host(self):
        self.compile("dynamic_window.c", "dynamic")
        finished = self.shell("braid run --require-use -- mpirun -n 4 ./dynamic")
        self.assertEqual((finished.returncode, finished.stdout.count("dynamic window passed")), (0, 4))

    def test_a_process_spawned_on_another_host_has_the_preload_and_the_key(self):
        self.compile("spawn.c", "spawn")
        finished = self.shell("braid run --require-use -- mpirun -H host0:1,host1:1 -n 1 ./spawn", [], **AWKWARD)
        self.assertEqual((finished.returncode, finished.stdout), (0, "the child got 7\n"))

    def test_windows_work_under_a_layered_name(self):
        command = "braid run -- mpirun -n 4 ./program all-to-all one-sided"
        self.assert_on_braid(self.shell(command, FI_PROVIDER="verbs;ofi_rxm", BRAID_LOG="info"), 4)

    def test_a_parameter_file_gives_way(self):
        self.user_file("pml = ob1\nbtl = self,tcp\n")
        self.assert_on_braid(self.shell("braid run -- mpirun -n 4 ./program all-to-all", BRAID_LOG="info"), 4)

    def test_ob1_runs_on_braid_if_it_has_no_other_way(self):
        command = "braid run -- mpirun --mca pml ob1 --mca btl self,ofi -n 4 ./program all-to-all"
        self.assert_on_braid(self.shell(command, BRAID_LOG="info"), 4)


class OpenMpi4(OpenMpi, unittest.TestCase):
    @classmethod
    def set_up_mpi(cls):
        (cls.folder / "mpirun").symlink_to(job.find("mpirun.openmpi"))

    def test_a_pml_that_the_site_enforces_runs_on_braid(self):
        (self.folder / "openmpi-mca-params-override.conf").write_text("pml = ob1\n")
        command = "braid run -- mpirun -x OPAL_SYSCONFDIR -n 4 ./program all-to-all"
        self.assert_on_braid(self.shell(command, OPAL_SYSCONFDIR=str(self.folder), BRAID_LOG="info"), 4)

    def test_a_program_like_those_of_opencoarrays_gets_dynamic_windows(self):
        marks = 'void* mentioned = (void*)MPI_Init_thread;\nconst char* text = "runtime error on image %d";\n'
        (self.folder / "coarrays.c").write_text(f'#include "{HERE}/dynamic_window.c"\n{marks}')
        self.compile(self.folder / "coarrays.c", "coarrays")
        self.assertEqual(self.shell("braid run -- mpirun -n 4 ./coarrays").stdout.count("dynamic window passed"), 4)

    def test_a_list_of_variables_in_a_parameter_file_still_works(self):
        self.user_file("# A comment\nmca_base_env_list_delimiter = +\nmca_base_env_list = A=1;2+B=3\n")
        self.assert_forwards("", AWKWARD | {"A": "1;2", "B": "3"}, **AWKWARD)


class OpenMpi5(OpenMpi, unittest.TestCase):
    conda = ("openmpi",)


class Mpich(Launcher, unittest.TestCase):
    conda = ("mpich",)

    def settings(self, hosts):
        path = self.host_file(f"{host}:2" for host in hosts)
        return {"HYDRA_HOST_FILE": path, "HYDRA_LAUNCHER_EXEC": shutil.which("ssh")}

    def test_variables_pass_where_hydra_is_told_to_pass_few(self):
        self.assert_forwards("-genvnone", AWKWARD, **AWKWARD)
        self.assert_forwards("-genv A 1 -genv B=2 -genvnone", AWKWARD, **AWKWARD)
        self.assert_forwards("-launcher ssh -envlist MINE", AWKWARD | {"MINE": "1"}, MINE="1", **AWKWARD)

    def test_the_programs_arguments_are_left_alone(self):
        self.assertEqual(self.shell("braid run -- mpirun -n 1 echo -genvnone").stdout, "-genvnone\n")
        (self.folder / "elsewhere").mkdir()
        (self.folder / "elsewhere/tool").symlink_to("/bin/echo")
        command = f"braid run -- mpirun -genv A=1 -wdir {self.folder}/elsewhere -n 1 ./tool -envlist x"
        self.assertEqual(self.shell(command).stdout, "-envlist x\n")

    def test_a_name_that_a_shell_would_expand_is_not_forwarded(self):
        finished = self.shell("env 'BRAID_$(x)=1' BRAID_Y=1 braid run -- mpirun -genvnone -n 1 env", ["host1"])
        self.assertIn("BRAID_Y=1", finished.stdout)
        self.assertNotIn("$(x)", finished.stdout)

    def test_ranks_of_one_host_share_a_window(self):
        finished = self.shell("braid run --require-use -- mpirun -n 4 ./program shared-window")
        self.assertEqual((finished.returncode, finished.stdout.count("2 ranks share this host")), (0, 4))


class MpichOnUcx(Job, unittest.TestCase):
    """Debian's, which never loads libfabric."""

    @classmethod
    def set_up_mpi(cls):
        (cls.folder / "mpirun").symlink_to(job.find("mpirun.mpich"))
        (cls.folder / "hydra_pmi_proxy").symlink_to(job.find("hydra_pmi_proxy"))

    @classmethod
    def compile(cls, source, output):
        subprocess.run([job.find("mpicc.mpich"), "-pthread", HERE / source, "-o", cls.folder / output], check=True)

    def settings(self, hosts):
        # Over UCX's tcp, one job in forty hangs after its work is done, with or without Braid.
        return Mpich.settings(self, hosts) | {"UCX_TLS": "sm,self"}

    def test_it_is_reported_once_wherever_it_runs(self):
        (self.folder / "wrapper").write_text('exec "$@"\n')
        for hosts, wrapper in ((["host0", "host1"], ""), (["host1"], ""), (["host1"], "sh wrapper")):
            for flag in ("", "--require-use"):
                script = f"mpirun -n 2 {wrapper} ./program all-to-all; exit $?"
                finished = self.shell(f"braid run {flag} -- sh -c '{script}'", hosts)
                self.assertIn("all-to-all passed", finished.stdout)
                self.assertEqual((finished.returncode != 0, finished.stderr.count(NEVER_USED)), (flag != "", 1))

    def test_a_remote_wrapper_that_cannot_report_is_mentioned(self):
        (self.folder / "wrapper").write_text('"$@"\nexit $?\n')
        finished = self.shell("braid run --require-use -- mpirun -n 2 dash wrapper ./program all-to-all", ["host1"])
        self.assertEqual((finished.returncode, finished.stderr.count("cannot tell")), (0, 1))


class IntelMpi(Launcher, unittest.TestCase):
    """conda-forge has only its runtime, which runs programs that were built for MPICH."""

    conda = ("intel-mpi", "mpich")

    @classmethod
    def compile(cls, source, output):
        options = [f"-I{job.conda_prefix('mpich')}/include", f"-L{cls.prefix}/lib", f"-Wl,-rpath,{cls.prefix}/lib"]
        subprocess.run(["cc", "-pthread", HERE / source, "-o", cls.folder / output, *options, "-lmpi"], check=True)

    def settings(self, hosts):
        path = self.host_file(hosts)
        return {"I_MPI_HYDRA_HOST_FILE": path, "I_MPI_PERHOST": "2", "I_MPI_PIN": "0"}

    def test_the_providers_that_it_names_are_braid(self):
        for name in ("tcp", "efa", ""):
            command = "braid run -- mpirun -n 4 ./program all-to-all"
            self.assert_on_braid(self.shell(command, I_MPI_OFI_PROVIDER=name, BRAID_LOG="info"), 4)

    def test_gets_end_although_replies_overtake_acks(self):
        """Each size takes a new window and some 200 gets. One lost get makes MPI_Win_free hang."""
        (self.folder / "sizes").write_text("32768\n" * 20)
        command = "braid run --require-use -- mpirun -ppn 1 -n 2 IMB-RMA Unidir_get -msglen sizes -iter 3"
        finished = self.shell(command, I_MPI_OFI_PROVIDER="tcp")
        self.assertEqual((finished.returncode, len(re.findall(r"(?m)^ +32768 ", finished.stdout))), (0, 40))

    def test_another_provider_gets_a_line_and_runs_without_braid(self):
        command = "braid run -- mpirun -n 4 ./program all-to-all"
        finished = self.shell(command, I_MPI_OFI_PROVIDER="tcp", BRAID_REPLACE="efa")
        self.assertEqual((finished.returncode, finished.stdout.count("all-to-all passed")), (0, 4))
        self.assertEqual(finished.stderr.count("I_MPI_OFI_PROVIDER is 'tcp'"), 1)

    def test_variables_pass_where_hydra_is_told_to_pass_few(self):
        self.assert_forwards("-genvnone", AWKWARD, **AWKWARD)
        self.assert_forwards("-genvlist MINE", AWKWARD | {"MINE": "1"}, MINE="1", **AWKWARD)


class Slurm(Job, unittest.TestCase):
    """host0 has the controller, and the other two run the tasks."""

    conda = ("mpich",)

    @classmethod
    def set_up_mpi(cls):
        shutil.copy(HERE / "slurm.conf", cls.folder)
        with open(cls.folder / "slurm.conf", "a") as file:
            file.write(f"AuthInfo=socket={cls.folder}/munge\nStateSaveLocation={cls.folder}\n")
            file.write(f"SlurmdSpoolDir={cls.folder}/%n\nSlurmdPidFile={cls.folder}/%n.pid\n")
            file.write(f"SlurmctldPidFile={cls.folder}/controller.pid\n")
        # No plugin uses control groups. Unless it is given a version, slurmd insists on finding them.
        (cls.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (cls.folder / "key").write_bytes(os.urandom(128))
        os.environ["SLURM_CONF"] = str(cls.folder / "slurm.conf")

        # The daemons end with the rig.
        files = [f"--{kind}-file={cls.folder}/{kind}" for kind in ("key", "log", "pid", "seed")]
        subprocess.run([job.find("munged"), "--force", f"--socket={cls.folder}/munge", *files], check=True)
        subprocess.run([job.find("slurmctld")], check=True)
        for host in ("host1", "host2"):
            subprocess.run(["ssh", host, job.find("slurmd"), "-f", os.environ["SLURM_CONF"]], check=True)

    def settings(self, hosts):
        return {}

    def test_a_job_runs_on_braid_whatever_srun_exports(self):
        for options, variables in (("", {}), ("--export=NONE", {}), ("", {"SLURM_EXPORT_ENV": "NONE"})):
            command = f"braid run --require-use -- srun {options} --mpi=pmi2 -N 2 -n 4 ./program all-to-all"
            self.assert_on_braid(self.shell(command, **AWKWARD, **variables), 4)

    def test_the_users_list_is_kept(self):
        finished = self.shell("braid run -- srun --export MINE /usr/bin/env", MINE="1", OTHER="2", **AWKWARD)
        self.assertLessEqual({"MINE=1", "BRAID_LOG=info"}, set(finished.stdout.splitlines()))
        self.assertNotIn("OTHER=2", finished.stdout)

    def test_the_programs_arguments_are_left_alone(self):
        finished = self.shell("braid run -- srun --chdir=/usr/bin ./echo --export out.csv")
        self.assertEqual(finished.stdout, "--export out.csv\n")

    def test_a_job_that_never_uses_braid_is_reported(self):
        finished = self.shell("braid run --require-use -- srun -N 2 true")
        self.assertEqual((finished.returncode, finished.stderr.count(NEVER_USED)), (1, 1))


def main():
    if "RIG_HOSTS" not in os.environ:
        # The rig has no route to the internet, so packages are fetched first.
        for name in sys.argv[2:]:
            for environment in globals()[name.partition(".")[0]].conda:
                job.conda_prefix(environment)
        rigs = HERE.parent / "rigs"
        os.execv(rigs / "netns", [rigs / "netns", "--hosts", "3", "--", rigs / "cluster", sys.executable, *sys.argv])
    job.require_cluster()
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]], verbosity=2, buffer=True)


if __name__ == "__main__":
    main()
