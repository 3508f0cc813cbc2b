"""The README and the pages of docs/, as blocks, commands, links and headings."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import typer
from markdown_it import MarkdownIt

from corral.commands import app

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
PACKAGES = ("cli", "core", "proto", "shim_k8s", "shim_mock")
SHELLS = ("sh", "console")
_CORRAL = ("corral", "scripts/corral")


@dataclass
class Command:
    text: str  # As it is typed, with its comment.
    where: str
    shown: str = ""

    @property
    def stages(self):
        """The words of each program in the line, without redirections."""
        lexer = shlex.shlex(self.text, posix=True, punctuation_chars="|&;<>")
        lexer.whitespace_split = True
        stages, words = [[]], iter(lexer)
        for word in words:
            if word in ("<", ">", ">>"):
                next(words)
            elif word in ("|", "||", "&", "&&", ";"):
                stages.append([])
            else:
                stages[-1].append("corral" if word in _CORRAL and not stages[-1] else word)
        return stages

    @property
    def verb(self):
        """The subcommand, if the line starts with `corral`."""
        words = self.stages[0]
        return words[1] if words[0] == "corral" else ""

    @property
    def code(self):
        return int("exits with 1" in self.text.partition(" #")[2])


@dataclass
class Block:
    language: str
    kind: str  # The second word after the fence.
    text: str
    where: str

    @property
    def commands(self):
        if self.language not in SHELLS:
            return []
        found = []
        for line in re.sub(r"\\\n\s*", "", self.text).splitlines():
            if self.language == "console" and not line.startswith("$ "):
                found[-1].shown += f"{line}\n"
            elif line.strip() and not line.startswith("#"):
                found.append(Command(line.removeprefix("$ "), self.where))
        return found


class Page:
    def __init__(self, name, text):
        self.name, self.text, self.path = name, text, ROOT / name
        self.blocks, self.links, self.spans, self.anchors = [], [], [], set()
        tokens = MarkdownIt().enable("table").parse(text)
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.type in ("fence", "code_block"):
                language, _, kind = token.info.partition(" ")
                where = f"{name}:{token.map[0] + 1}"
                self.blocks.append(Block(language, kind, token.content, where))
            elif token.type == "inline":
                parts = token.children
                self.spans += [each.content for each in parts if each.type == "code_inline"]
                self.links += filter(None, (p.attrGet("href") or p.attrGet("src") for p in parts))
                if before.type == "heading_open":
                    self._add_anchor("".join(each.content for each in parts))
        self.commands = [command for block in self.blocks for command in block.commands]

    def _add_anchor(self, title):
        """As GitHub names them."""
        first = anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        repeats = 0
        while anchor in self.anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        self.anchors.add(anchor)


def faults(find):
    return [f"{name}: {each}" for name, page in PAGES.items() for each in find(page)]


def source(*directories):
    files = [
        f for each in directories for f in (ROOT / each).rglob("*") if "__" not in f.parent.name
    ]
    kinds = (".py", ".proto", ".yaml", ".txt", ".conf")
    return "\n".join(file.read_text("utf-8") for file in files if file.suffix in kinds)


def flags(verb):
    return {"--help", "-h"} | {flag for each in COMMANDS[verb].params for flag in each.opts}


def matches(shown, output):
    """`...` stands for anything, and any run of spaces for any other."""

    def squeezed(text):
        return re.sub(r" *\n\s*", "\n", re.sub(r" +", " ", text.strip()))

    # A line of its own may also stand for no line.
    pieces = re.split(r"\n\.\.\.$|^\.\.\.\n|(?<=\n)\.\.\.\n| ?\.\.\. ?", squeezed(shown))
    return bool(re.fullmatch(".*".join(map(re.escape, pieces)), squeezed(output), re.DOTALL))


PAGES = {
    name: Page(name, (ROOT / name).read_text("utf-8"))
    for name in ["README.md", *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md"))]
}
