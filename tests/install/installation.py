"""What must hold for any installation of Braid, wherever it came from."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SKIPPED = 77

# All that the libraries without a header may export.
ENTRY_POINTS = {
    "libbraid-fi.so": r"fi_prov_ini",
    "libbraid-dpdk.so": r"braid_dpdk_module",
    "libbraid-preload.so": r"",
    "libbraid-efa-model.so": r"efa_model_\w+|access|close|getenv|ioctl|socket|(mmap|f?open|stat|__xstat)(64)?|mmap@.*",
    "libcuda.so.1": r"cu[A-Z]\w+|gpu_model_\w+",
    "libcudart.so.13": r"cuda[A-Z]\w+@@libcudart\.so\.13",
}


def environment(**variables):
    """Without the inherited variables that could select another copy of Braid."""
    leads = ("BRAID_", "LD_", "FI_", "PKG_CONFIG_", "DESTDIR")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(leads)}
    return inherited | {"BRAID_DEVICES": "udp:lo"} | {name: str(value) for name, value in variables.items()}


def run(*command, cwd="/", **variables):
    finished = subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True)
    if finished.returncode == SKIPPED:
        raise unittest.SkipTest(finished.stdout + finished.stderr)
    if finished.returncode != 0:
        raise AssertionError(f"{command} exited with {finished.returncode}:\n{finished.stdout}{finished.stderr}")
    return finished.stdout


def play_ping_pong(program, **variables):
    """Runs both sides of examples/ping_pong.cpp, and returns what the client printed."""
    with subprocess.Popen([program], env=environment(**variables), stdout=subprocess.PIPE, text=True) as server:
        try:
            return run(program, server.stdout.readline().strip(), **variables)
        finally:
            server.kill()


def dynamic_entries(file, tag):
    return re.findall(rf"^\s+{tag}\s+(\S+)", run("objdump", "--private-headers", file), re.MULTILINE)


def exports(library):
    """Demangled, and with their versions. The versions' own absolute symbols are left out."""
    lines = run("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
    return [name for _, kind, name in (line.split(maxsplit=2) for line in lines) if kind != "A"]


class Installation:
    """For a TestCase. Its install(destination) installs Braid with that DESTDIR, and returns the build's options."""

    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="braid-install-")))
        options = cls.install(cls.scratch / "staged")
        # It was configured for one place and is used in another, so nothing may depend on a compiled-in path.
        cls.prefix = (cls.scratch / "staged" / options["prefix"].lstrip("/")).rename(cls.scratch / "prefix")
        cls.lib = cls.prefix / options["libdir"]
        cls.libraries = [file for file in cls.lib.rglob("*.so*") if not file.is_symlink()]

    @staticmethod
    def options_of(build):
        options = json.loads((build / "meson-info/intro-buildoptions.json").read_text())
        return {option["name"]: option["value"] for option in options}

    def require(self, file):
        if not file.exists():
            self.skipTest(f"Braid was built without {file.name}")
        return file

    def pkg_config(self, *arguments):
        relocation = f"--define-variable=prefix={self.prefix}"
        return run("pkg-config", relocation, *arguments, PKG_CONFIG_PATH=self.lib / "pkgconfig").split()

    def build_example(self, name, package):
        program = self.scratch / name
        flags = self.pkg_config("--cflags", "--libs", package)
        run("c++", "-std=c++20", ROOT / f"examples/{name}.cpp", "-o", program, *flags, f"-Wl,-rpath,{self.lib}")
        self.assertIn(f"{self.lib}/libbraid.so.", run("ldd", program))
        return program

    def test_the_example_builds_by_pkg_config_and_runs(self):
        program = self.build_example("ping_pong", "braid")
        for devices in ("udp:lo", "shm"):
            self.assertEqual(play_ping_pong(program, BRAID_DEVICES=devices), "1000 round trips\n")

    def build_with_cmake(self, source, *definitions):
        """Builds a CMake project against the installation, and returns the folder that holds its programs."""
        build = Path(tempfile.mkdtemp(dir=self.scratch))
        run("cmake", "-G", "Ninja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}", *definitions)
        run("cmake", "--build", build)
        return build

    def build_consumer(self, *definitions):
        return self.build_with_cmake(ROOT / "tests/install/cmake-consumer", f"-DEXAMPLES={ROOT}/examples", *definitions)

    def test_the_examples_build_by_cmake_and_run(self):
        build = self.build_consumer("-DVERSION=0.1")
        self.assertIn(f"{self.lib}/libbraid.so.", run("ldd", build / "ping_pong"))
        self.assertEqual(play_ping_pong(build / "ping_pong"), "1000 round trips\n")
        self.assertEqual((build / "ring").exists(), (self.lib / "libbraid-group.so").exists())

    def test_cmake_refuses_a_later_version_and_an_unknown_component(self):
        with self.assertRaisesRegex(AssertionError, r'requested\s+version\s+"99"'):
            self.build_consumer("-DVERSION=99")
        with self.assertRaisesRegex(AssertionError, "no component 'pigeon'"):
            self.build_consumer("-DCOMPONENTS=pigeon")

    def test_the_headers_need_only_the_standard_library(self):
        headers = list(self.prefix.glob("include/braid/*"))
        self.assertIn("braid.hpp", [header.name for header in headers])
        for header in headers:
            for included in re.findall(r'#include [<"](.*)[>"]', header.read_text()):
                is_standard = re.fullmatch(r"[a-z_]+", included)
                self.assertTrue(is_standard or (self.prefix / "include" / included).exists(), (header, included))

    def test_each_library_that_programs_link_has_a_versioned_soname(self):
        packages = [file.stem for file in self.lib.glob("pkgconfig/*.pc")]
        self.assertIn("braid", packages)
        for package in packages:
            [soname] = dynamic_entries(self.lib / f"lib{package}.so", "SONAME")
            self.assertRegex(soname, rf"^lib{package}\.so\.\d+$")
            self.assertEqual((self.lib / f"lib{package}.so").resolve().name, soname)

    def test_each_library_exports_only_its_api(self):
        headers = "".join(header.read_text() for header in self.prefix.glob("include/braid/*"))
        classes = re.findall(r"(?:class|struct) BRAID_API (\w+)", headers)
        functions = re.findall(r"(?<!class )(?<!struct )BRAID_API [^;({\n]*?(\w+)\(", headers)
        members = rf"({'|'.join(classes)})(::(~?\w+|operator\S+?)(\[abi:\w+\])?(\(.*)?)?"
        free = rf"([A-Z]\w+::)*({'|'.join(functions)})(\[abi:\w+\])?\(.*"
        api = rf"((typeinfo|typeinfo name|vtable) for )?braid::(group::|printing::|rpc::)?({members}|{free})@@BRAID_\d+"

        self.assertTrue(any(name.startswith("braid::Endpoint::send(") for name in exports(self.lib / "libbraid.so")))
        for library in self.libraries:
            allowed = re.compile(ENTRY_POINTS.get(library.name, api))
            with self.subTest(library.name):
                self.assertEqual([name for name in exports(library) if not allowed.fullmatch(name)], [])

    def test_nothing_points_back_at_the_build(self):
        for file in [*self.libraries, *self.prefix.glob("bin/*")]:
            for entry in dynamic_entries(file, "R(?:UN)?PATH"):
                for folder in entry.split(":"):
                    if any(Path(folder).glob("libpmix.so*")):  # Its pkg-config file asks for that.
                        continue
                    self.assertTrue(folder.startswith("$ORIGIN"), (file, folder))
                    place = Path(folder.replace("$ORIGIN", str(file.parent))).resolve()
                    self.assertEqual(place, self.lib.resolve(), file)


class WithEveryFeature(Installation):
    def braid(self, *arguments):
        return run(self.require(self.prefix / "bin/braid"), *arguments)

    def test_the_dissector_is_installed(self):
        self.require(self.prefix / "bin/braid")
        self.assertIn("Proto", (self.prefix / "share/braid/braid.lua").read_text())

    def test_only_the_group_library_needs_pmix(self):
        group = self.require(self.lib / "libbraid-group.so").resolve()
        needs = {library.resolve(): " ".join(dynamic_entries(library, "NEEDED")) for library in self.libraries}
        self.assertEqual([library for library in needs if "libpmix" in needs[library]], [group])

    def test_the_ring_builds_by_pkg_config_and_runs_under_a_launcher(self):
        self.require(self.lib / "libbraid-group.so")
        job = ["--provider", self.lib / "libfabric", "--ranks", "3", "--expect", "10 laps of 3 ranks, whose sum is 3"]
        run(ROOT / "tests/mpi/job.py", *job, "--", self.build_example("ring", "braid-group"))

    def check_mpi_job(self, *steering):
        job = ["--carried", "udp=160000", "--expect", "all-to-all passed"]
        run(ROOT / "tests/mpi/job.py", *steering, *job, "--", ROOT / "tests/mpi/checks.c", "all-to-all")

    def test_the_command_finds_the_preload(self):
        preload = self.require(self.lib / "libbraid-preload.so")
        self.assertEqual(self.braid("run", "--", "printenv", "LD_PRELOAD"), f"{preload.resolve()}\n")

    def test_the_command_finds_the_efa_model(self):
        self.require(self.lib / "libbraid-efa-model.so")
        perf = [self.prefix / "bin/braid", "perf", "--devices", "efa:efa_0", "--tests", "latency", "--sizes", "8"]
        fabric = f"install-{os.getpid()}"
        self.braid("efa-model", "--fabric", fabric, "--require", "srd_sends", "--", *perf, "--iterations", "10")

    def test_the_command_finds_the_gpu_model_and_nothing_else_does(self):
        self.require(self.lib / "libbraid-efa-model.so")
        self.assertEqual(list(self.lib.glob("libcuda*")), [])
        program = "import ctypes; print(ctypes.CDLL('libcudart.so.13').cudaSetDevice(1))"
        model = ["efa-model", "--fabric", f"install-{os.getpid()}", "--gpus", "2", "--require", "gpu_calls"]
        self.assertEqual(self.braid(*model, "--", sys.executable, "-c", program), "0\n")

    def test_the_preload_runs_an_mpi_job(self):
        self.check_mpi_job("--preload", self.require(self.lib / "libbraid-preload.so"))

    def test_the_provider_runs_an_mpi_job(self):
        self.check_mpi_job("--provider", self.require(self.lib / "libfabric/libbraid-fi.so").parent)

    def test_the_modulefile_loads_and_unloads(self):
        preload = self.require(self.lib / "libbraid-preload.so")
        modules = Path("/usr/share/modules/init/bash")
        if not modules.exists():
            self.skipTest("environment-modules is not installed")
        site = self.scratch / "site-modules"
        site.mkdir()
        (site / "braid").symlink_to(self.prefix / "share/modulefiles/braid")

        def after(script, folder):
            return run("bash", "-ec", f". {modules}; module use {folder}; {script}").splitlines()

        for folder in (self.prefix / "share/modulefiles", site):
            self.assertEqual(after("module load braid; printenv LD_PRELOAD OMPI_MCA_pml", folder), [str(preload), "cm"])
            self.assertEqual(after('module load braid; echo "${PATH%%:*}"', folder), [f"{self.prefix}/bin"])
        # As in a batch script, whose shell starts with the preload.
        left = after("module load braid; bash -ec 'module unload braid; env'", site)
        self.assertEqual([line for line in left if re.match("BRAID(?!_DEVICES)|FI_|OMPI_|MPIR_|LD_", line)], [])
