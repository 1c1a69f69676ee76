"""The manual as data: each page's fenced blocks, code spans, links and anchors."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
ASSIGNMENT = re.compile(r"\w+=")


@dataclass(frozen=True)
class Piece:
    page: Path
    line: int
    text: str
    kind: str = ""  # Of a fenced block: what follows the backticks.

    def __str__(self) -> str:
        return f"{self.page.relative_to(ROOT)}:{self.line}"


class Page:
    def __init__(self, path: Path) -> None:
        self.blocks: list[Piece] = []
        self.spans: list[Piece] = []
        self.links: list[Piece] = []
        self.anchors: set[str] = set()

        line, previous = 1, ""
        for token in MarkdownIt("commonmark").enable("table").parse(path.read_text()):
            line = token.map[0] + 1 if token.map else line
            children = token.children or []
            if token.type in ("fence", "code_block"):
                self.blocks.append(Piece(path, line, token.content, token.info.strip()))
            if previous == "heading_open":
                self.add_anchor("".join(child.content for child in children))
            for child in children:
                if child.type == "code_inline":
                    self.spans.append(Piece(path, line, child.content))
                if target := child.attrGet("href") or child.attrGet("src"):
                    self.links.append(Piece(path, line, str(target)))
            previous = token.type

    def add_anchor(self, heading: str) -> None:
        """As GitHub names them."""
        anchor = stem = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in self.anchors:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        self.anchors.add(anchor)


PAGES = {path: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
SPANS = [span for page in PAGES.values() for span in page.spans]
LINKS = [link for page in PAGES.values() for link in page.links]


def blocks_of(*kinds: str) -> list[Piece]:
    return [block for block in BLOCKS if block.kind in kinds]


def simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command, less the assignments in front. A line that shlex cannot split is skipped."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        try:
            words = [*lexer, ";"]
        except ValueError:
            continue
        command: list[str] = []
        for word in words:
            if word and not word.strip(";&|()"):
                if command:
                    yield command
                command = []
            elif command or not (ASSIGNMENT.match(word) or word in ("sudo", "env", "exec", "time", "do")):
                command.append(word)


def commands() -> Iterator[tuple[Piece, list[str]]]:
    """Every command of the manual. The words after a `--` are yielded as a separate command."""
    for piece in blocks_of("sh", "sh run") + SPANS:
        for words in simple_commands(piece.text):
            while "--" in words:
                split = words.index("--")
                yield piece, words[:split]
                words = words[split + 1 :]
            yield piece, words
