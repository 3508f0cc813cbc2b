"""How Slurm's sacct lays out rows: with a separator, or in columns of fixed width."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from corral_mock.traces.model import BadRowError
from corral_mock.traces.table import MAX_COLUMNS, SEPARATORS, check_width, split

_RULE = re.compile(r"\s*-{2,}(?:\s+-+)+\s*")
_IDS = {"jobid", "jobidraw"}
_FREE_TEXT = ("jobname", "comment", "submitline", "workdir", "constraints")


@dataclass(frozen=True)
class Header:
    index: int  # Of its line.
    columns: list[str]  # In lower case, without spaces.
    cells: Callable[[str], list[str]]


def find_header(lines: Sequence[str]) -> Header | None:
    for index, line in enumerate(lines):
        if "job" not in line.lower():
            continue
        if index + 1 < len(lines) and _RULE.fullmatch(lines[index + 1]):
            read = partial(_fixed, [found.span() for found in re.finditer("-+", lines[index + 1])])
            if columns := _columns(read, line):
                return Header(index, columns, read)
        for separator in SEPARATORS:
            if columns := _columns(partial(split, separator=separator), line.removeprefix("#")):
                resaved = separator != "|" or '"' in line
                return Header(index, columns, partial(_separated, columns, separator, resaved))
    return None


def _columns(read: Callable[[str], list[str]], line: str) -> list[str]:
    """Empty unless this makes a header of the line."""
    try:
        columns = [column_name(cell) for cell in read(line)]
    except BadRowError:
        return []
    return columns if _IDS.intersection(columns) and 1 < len(columns) <= MAX_COLUMNS else []


def column_name(cell: str) -> str:
    return re.sub(r"[\s_]", "", cell.lower())


def _fixed(spans: Sequence[tuple[int, int]], line: str) -> list[str]:
    if _RULE.fullmatch(line):
        return []
    raw = line.replace("\xa0", " ").encode()  # sacct pads by bytes, and mail changes its spaces.
    if any(raw[end : end + 1].strip() for _, end in spans):
        raise BadRowError("it does not line up with the header; sacct -P avoids that")
    return [raw[start:end].decode(errors="replace").strip() for start, end in spans]


def _separated(columns: list[str], separator: str, quoted: bool, line: str) -> list[str]:
    """sacct quotes nothing, so a job's name may hold a quote or the separator."""
    cells = split(line, separator) if quoted else line.split(separator)
    free = next((columns.index(name) for name in _FREE_TEXT if name in columns), None)
    if free is not None and not quoted and (extra := len(cells) - len(columns)) > 0:
        del cells[free + 1 : free + 1 + extra]
    if any(map(str.strip, cells)):
        check_width(cells, columns)
    return [cell.strip() for cell in cells]
