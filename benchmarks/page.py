"""Reads the tables of docs/benchmarks.md, the one place where measured figures are written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
_NUMBER = re.compile(r"\d[\d,]*(\.\d+)?")

Row = dict[str, str]


class PageError(Exception):
    """The page lacks a figure that a plot or the README shows."""


class Page:
    def __init__(self, text: str) -> None:
        sections = (part.partition("\n") for part in re.split(r"(?m)^## ", text)[1:])
        self._rows = {_plain(title): _rows(body) for title, _, body in sections}

    def rows(self, section: str, column: str) -> list[Row]:
        """Those of the section that have a number in that column."""
        rows = [row for row in self._rows.get(section, ()) if _NUMBER.match(row.get(column, ""))]
        if not rows:
            raise PageError(f"{PAGE.name} has no figures for '{column}' under '{section}'")
        return rows

    def cell(self, section: str, column: str, *names: str) -> str:
        """From the first row whose leading cells have these names."""
        for row in self.rows(section, column):
            if tuple(map(name, row.values()))[: len(names)] == names:
                return row[column]
        raise PageError(f"{PAGE.name} has no '{column}' for {names} under '{section}'")


def figure(cell: str) -> str:
    """The number that the cell starts with, as it is written."""
    return _NUMBER.match(cell)[0].rstrip(",")


def value(cell: str) -> float:
    return float(figure(cell).replace(",", ""))


def name(cell: str) -> str:
    """Without the description that follows a colon."""
    return cell.partition(":")[0]


def _rows(text: str) -> list[Row]:
    rows = []
    for table in re.findall(r"(?m)(?:^\|.*\n?)+", text):
        header, _, *body = (
            [_plain(cell) for cell in line.strip()[1:-1].split("|")] for line in table.splitlines()
        )
        first = ""
        for cells in body:
            if len(cells) != len(header):
                raise PageError(f"{PAGE.name} has a row of the wrong length: {cells}")
            first = cells[0] or first  # An empty first cell repeats the one above.
            rows.append(dict(zip(header, [first, *cells[1:]], strict=True)))
    return rows


def _plain(markdown: str) -> str:
    return re.sub(r"[`*†]", "", re.sub(r"\[(.*?)\]\(.*?\)", r"\1", markdown)).strip()
