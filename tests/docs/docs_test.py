#!/usr/bin/python3
"""Checks README.md and docs/ against the product. Usage: docs_test.py BUILD_DIRECTORY CLASS...

Each fenced block names its kind:

    cpp          compiled as a function's body, beside the names in context.hpp; it may have #include lines
    cpp file, c  compiled at namespace scope, where the page's later blocks can use it
    sh run       run by bash -e, with loopback as the only network and the command `braid` on the path
    sh           not run; its syntax, and the commands, options, settings and paths that it names, are checked
    json, text   output
"""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from urllib.parse import unquote, urlsplit

SKIPPED = 77
if importlib.util.find_spec("markdown_it") is None:
    print("skipped: python3-markdown-it is not installed")
    sys.exit(SKIPPED)

sys.dont_write_bytecode = True
from manual import BLOCKS, LINKS, PAGES, ROOT, SPANS, blocks_of, commands  # noqa: E402

BUILD = Path(sys.argv.pop(1)).resolve()
BRAID = BUILD / "tools/braid"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("BRAID_")}


def run(*command, **options):
    options = {"env": ENVIRONMENT, "input": "", "timeout": 300} | options
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def introspect(topic):
    return json.loads((BUILD / f"meson-info/intro-{topic}.json").read_text())


class Case(unittest.TestCase):
    def expect_all(self, verdicts):
        """Each is a piece of the manual, what it says, and whether that holds."""
        verdicts = list(verdicts)
        self.assertTrue(verdicts, "nothing was found to check")
        if wrong := [f"{piece}: {claim}" for piece, claim, holds in verdicts if not holds]:
            self.fail("\n".join(["", *wrong]))


class Text(Case):
    def test_every_block_names_its_kind(self):
        kinds = ("cpp", "cpp file", "c", "sh", "sh run", "json", "text")
        self.expect_all((block, f"'{block.kind}' is not one of {kinds}", block.kind in kinds) for block in BLOCKS)

    def test_links_and_anchors_resolve(self):
        def resolves(link):
            url = urlsplit(link.text)
            target = (link.page.parent / unquote(url.path)).resolve() if url.path else link.page
            has_anchor = not url.fragment or target in PAGES and unquote(url.fragment) in PAGES[target].anchors
            return url.scheme or target.exists() and has_anchor

        self.expect_all((link, link.text, resolves(link)) for link in LINKS)

    def test_the_readme_leads_to_every_page(self):
        reached = [ROOT / "README.md"]
        for page in reached:
            targets = {(page.parent / urlsplit(link.text).path).resolve() for link in PAGES[page].links}
            reached += [target for target in targets if target in PAGES and target not in reached]
        self.expect_all((page.name, "no link leads here", page in reached) for page in PAGES)

    def test_paths_into_the_sources_exist(self):
        folders = [entry.name for entry in ROOT.iterdir() if (entry / "meson.build").exists()]
        path = re.compile(rf"({'|'.join([*folders, 'include', 'scripts', 'docs', '.ci'])})/[\w./*-]*")
        named = [(piece, word) for piece, words in commands() for word in words if path.fullmatch(word)]
        self.expect_all((piece, word, any(ROOT.glob(word))) for piece, word in named)

    def test_shell_blocks_parse(self):
        results = [(block, run("bash", "-n", input=block.text)) for block in blocks_of("sh", "sh run")]
        self.expect_all((block, result.stdout, result.returncode == 0) for block, result in results)


class Commands(Case):
    @staticmethod
    @functools.cache
    def help_of(*subcommand):
        """Without its examples, which could be just as wrong as the manual."""
        return run(BRAID, *subcommand, "--help").stdout.split("Example")[0]

    def braid_lines(self):
        subcommands = re.findall(r"^  ([a-z][\w-]*) ", self.help_of(), re.MULTILINE)
        for piece, words in commands():
            for index, word in enumerate(words[:-1]):
                if word.split("/")[-1] == "braid" and (index == 0 or words[index + 1] in subcommands):
                    yield piece, words[index + 1 :], subcommands

    def test_braid_has_each_subcommand_and_option(self):
        verdicts = []
        for piece, words, subcommands in self.braid_lines():
            subcommand = words[:1] if re.match("[a-z]", words[0]) else []
            verdicts += [(piece, f"braid {name}", name in subcommands) for name in subcommand]
            options = re.findall(r"(?<![\w-])--?[a-z][\w-]*", self.help_of(*subcommand))
            used = [word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)]
            verdicts += [(piece, f"braid {words[0]} {option}", option in options) for option in used]
        self.expect_all(verdicts)

    def test_braid_knows_each_setting(self):
        named = [(piece, name) for piece in blocks_of("sh", "sh run") + SPANS
                 for name in re.findall(r"\bBRAID_(?!API\b)[A-Z_]*[A-Z]\b", piece.text)]
        settings = {name: "" for _, name in named} | {"BRAID_DEVICES": "shm", "BRAID_NONSENSE": ""}
        warnings = run(BRAID, "perf", "--tests", "latency", "--sizes", "8", "--iterations", "1",
                       env=ENVIRONMENT | settings).stdout
        unknown = re.findall(r"(\w+) is not a setting", warnings)
        self.assertIn("BRAID_NONSENSE", unknown)
        self.expect_all((piece, name, name not in unknown) for piece, name in named)

    def test_the_build_has_each_program(self):
        made = {Path(file) for target in introspect("targets") for file in target["filename"]}
        programs = [(piece, words[0]) for piece, words in commands() if len(words) > 1 and words[0][:6] == "build/"]
        self.expect_all((piece, path, BUILD / path.removeprefix("build/") in made) for piece, path in programs)

    def test_meson_has_each_option_suite_and_test(self):
        known = {f"-D{option['name']}" for option in introspect("buildoptions")}
        for test in introspect("tests"):
            known |= {test["name"], *(suite.removeprefix("braid:") for suite in test["suite"])}
        verdicts = []
        for piece, words in commands():
            if words[:1] in (["meson"], ["scripts/configure"]):
                options = [word.split("=")[0] for word in words if word.startswith("-D")]
                verdicts += [(piece, option, option in known) for option in options]
            if words[:4] == ["meson", "test", "-C", "build"] or words[:1] == ["scripts/test"]:
                names = [word for word in words[4 if words[0] == "meson" else 1 :] if re.fullmatch(r"[a-z][\w-]*", word)]
                verdicts += [(piece, name, name in known) for name in names]
        self.expect_all(verdicts)


class Examples(Case):
    def test_cpp_blocks_compile(self):
        include = re.compile(r"^#include.*", re.MULTILINE)
        blocks = blocks_of("cpp", "cpp file", "c")
        self.assertTrue(blocks)
        unit = ['#include "tests/docs/context.hpp"', *(line for block in blocks for line in include.findall(block.text))]
        for block in blocks:
            code = f'#line {block.line + 1} "{block.page}"\n{include.sub("", block.text)}'
            if block.kind == "cpp":
                code = f"void example_at_line_{block.line}() {{\n{code}}}"
            unit.append(f"namespace page::{block.page.stem.replace('-', '_')} {{\n{code}}}")

        flags = ["-std=c++20", "-fsyntax-only", "-Werror=unused-result", f"-I{ROOT}", f"-I{ROOT}/include"]
        compiled = run("c++", *flags, "-x", "c++", "-", input="\n".join(unit))
        self.assertEqual(compiled.returncode, 0, compiled.stdout)

    def test_marked_shell_blocks_run(self):
        # Not left to Braid's choice, because a namespace does not hide an RDMA device.
        variables = ENVIRONMENT | {"PATH": f"{BRAID.parent}:{os.environ['PATH']}", "BRAID_DEVICES": "shm,udp:lo"}
        verdicts = []
        for block in blocks_of("sh run"):
            with tempfile.TemporaryDirectory(prefix="braid-docs-") as folder:
                for name, target in {"build": BUILD, "examples": ROOT / "examples", "tests": ROOT / "tests"}.items():
                    Path(folder, name).symlink_to(target)
                shell = [ROOT / "tests/docs/isolated", "bash", "-e", "-o", "pipefail", "-c", block.text]
                finished = run(*shell, cwd=folder, env=variables)
            if finished.returncode == SKIPPED:
                self.skipTest(finished.stdout)
            verdicts.append((block, f"exit status {finished.returncode}\n{finished.stdout}", finished.returncode == 0))
        self.expect_all(verdicts)


result = unittest.main(exit=False, verbosity=2).result
sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
