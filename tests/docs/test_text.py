"""What the manual links to and names is there."""

import json
import re
from urllib.parse import unquote, urlsplit

import pytest
import yaml

from tests.docs import unrun
from tests.docs.pages import (
    COMMANDS,
    PACKAGES,
    PAGES,
    ROOT,
    SHELLS,
    Command,
    faults,
    flags,
    matches,
    source,
)
from tests.docs.reader import PROGRAMS

_YAML = ("config", "queue", "properties", "values", "pod", "prometheus")
_UNCHECKED = ("text", "nginx", "properties")


def test_links_and_anchors():
    def broken(page):
        for link in page.links:
            url = urlsplit(link)
            if not url.scheme:
                path = (page.path.parent / url.path).resolve() if url.path else page.path.resolve()
                target = PAGES.get(path.relative_to(ROOT.resolve()).as_posix())
                anchors = {"", *(target.anchors if target else ())}
                if not path.exists() or unquote(url.fragment) not in anchors:
                    yield link

    assert not faults(broken)


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {link.partition("#")[0] for link in PAGES["README.md"].links} == {
        "README.md"
    }


def test_the_pages_that_the_code_names_exist():
    named = re.findall(r"\bdocs/[\w-]+\.md", source(*PACKAGES, "benchmarks", "examples"))
    assert set(named) <= set(PAGES)


def test_every_block_says_what_it_is():
    def unknown(page):
        for block in page.blocks:
            if "." in block.kind:
                known = any(block.kind in command.text for command in page.commands)
            elif block.language == "yaml":
                known = block.kind in _YAML and yaml.safe_load(block.text)
            elif block.language == "json":
                known = json.loads(block.text)
            elif block.language in _UNCHECKED:
                starts = {line.split()[0] for line in block.text.splitlines() if line.strip()}
                known = not starts & {"$", "scripts/corral", *PROGRAMS}
            else:
                known = block.language in (*SHELLS, "python")
            if not known:
                yield block.where

    assert not faults(unknown), "docs/developing.md lists the kinds of block"


def test_commands_in_the_text_have_real_flags():
    def wrong(page):
        for span in page.spans:
            if re.match(r"corral [a-z]", span):
                _, verb, *words = Command(span, page.name).stages[0]
                if verb not in COMMANDS or {w for w in words if w.startswith("-")} - flags(verb):
                    yield span

    assert not faults(wrong)


def test_the_examples_in_the_help_can_be_parsed():
    for command in COMMANDS.values():
        for line in command.epilog.partition("Examples:\n")[2].splitlines():
            unrun.check(Command(line, "--help").stages[0])


@pytest.mark.slow
def test_scripts_in_the_text_have_real_arguments():
    for page in PAGES.values():
        for span in page.spans:
            if re.match(r"scripts/(bench|bench-k8s|test) ", span):
                unrun.check(Command(span, page.name).stages[0])


def test_paths_in_the_text_exist():
    """A Python file may be named by the end of its path."""
    files = [f.as_posix() for each in (*PACKAGES, "tests") for f in (ROOT / each).rglob("*.py")]

    def missing(page):
        yield from unrun.missing_paths(page.spans)
        for span in page.spans:
            if re.fullmatch(r"[\w/]+\.py", span) and not unrun.missing_paths([span]):
                known = (ROOT / span).exists() or any(f.endswith(f"/{span}") for f in files)
                yield from [] if known else [span]

    assert not faults(missing)


def test_the_names_in_the_architecture_are_in_the_code():
    """One that is followed by a file in brackets is defined there."""
    page = PAGES["docs/architecture.md"]
    words = set(re.findall(r"\w+", source(*PACKAGES)))
    names = [span for span in page.spans if re.fullmatch(r"(\w+\.)?[A-Z]\w+|[A-Z]\w+\.\w+", span)]
    assert {part for name in names for part in name.split(".")} - words == {"PYTHONHASHSEED"}
    for name, path in re.findall(r"`(\w+)` \(`([\w/]+\.py)`\)", page.path.read_text("utf-8")):
        files = [file for each in PACKAGES for file in (ROOT / each).rglob(path)]
        assert any(f"class {name}" in file.read_text("utf-8") for file in files), (name, path)


@pytest.mark.parametrize(
    "package",
    [*(f"core/corral_core/{n}" for n in ("objects", "planner", "server")), "shim_k8s/corral_k8s"],
)
def test_a_large_package_lists_each_of_its_parts_once(package):
    folder = ROOT / package
    _, *rows = (folder / "__init__.py").read_text("utf-8").split('"""')[1].split("\n")
    listed = [name for row in rows for name in re.findall(r"\w+", row.rpartition("  ")[2])]
    modules = [file.stem for file in folder.glob("[a-z]*.py")]
    packages = [file.parent.name for file in folder.glob("*/__init__.py")]
    assert sorted(listed) == sorted(modules + packages)


SHOWN = {
    "the same": ("a\nb\n", "a\nb\n", True),
    "other spacing": ("a  b\n", "a     b\n", True),
    "a gap in a line": ("needs ... free\n", "needs 8 of 9 free\n", True),
    "lines left out": ("a\n...\nd\n", "a\nb\nc\nd\n", True),
    "none left out": ("...\na\n...\nb\n...\n", "a\nb\n", True),
    "a line more": ("a\n", "a\nb\n", False),
    "another order": ("b\n...\na\n", "a\nb\n", False),
    "another number": ("8 jobs\n...\n", "18 jobs\n", False),
}


@pytest.mark.parametrize(("shown", "output", "want"), SHOWN.values(), ids=list(SHOWN))
def test_comparing_output(shown, output, want):
    assert matches(shown, output) == want
