"""CSV as people save it: any usual separator, and headers in any case."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic

from corral_mock.traces.model import BadRowError, Item
from corral_mock.traces.values import shown

SEPARATORS = ",;\t|"
MAX_COLUMNS = 256

_TOTALS = ("total", "totals", "grand total")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")

Row = Mapping[str, str]


@dataclass(frozen=True)
class Layout(Generic[Item]):
    """One kind of CSV. The first required column names the row."""

    title: str
    required: tuple[str, ...]
    read: Callable[[Row], Iterable[Item]]
    # The columns without which jobs cannot be replayed in time.
    times: tuple[str, ...] = ()


def split(line: str, separator: str) -> list[str]:
    """A row is one line, so that a stray quote spoils no other."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    if line.count('"') % 2:
        raise BadRowError("a quote is not closed on this line")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise BadRowError(str(error)) from None
    return [cell.strip() for cell in cells]


def check_width(cells: list[str], header: list[str]) -> None:
    """Either may end in empty cells that the other lacks."""
    if any(header[len(cells) :]) or any(cells[len(header) :]):
        width = max(index for index, column in enumerate(header, 1) if column)
        raise BadRowError(f"it has {len(cells)} cells, and the header has {width}")


def column_names(line: str, separator: str) -> list[str]:
    return [_column_name(cell) for cell in split(line, separator)]


def _column_name(cell: str) -> str:
    # What follows a domain has to match queues.yaml exactly, as in huawei.com/Ascend910.
    domain, slash, rest = cell.partition("/")
    return re.sub(r"\s+", "_", domain.lower()) + slash + (rest.lower() if cell.isupper() else rest)


class Table(Generic[Item]):
    """Reads the lines below a header."""

    def __init__(self, layout: Layout[Item], header: list[str], separator: str) -> None:
        if len(header) > MAX_COLUMNS:
            raise BadRowError(f"a header may have {MAX_COLUMNS} columns")
        for column in header:
            if column and header.count(column) > 1:
                raise BadRowError(f"the header has the column {shown(column)} twice")
        self._layout: Layout[Item] = layout
        self._header = header
        self._separator = separator
        self.timed = all(column in header for column in layout.times)

    def __call__(self, line: str) -> Iterable[Item]:
        if line.lstrip().startswith("#"):
            return ()
        cells = split(line, self._separator)
        if not any(cells):
            return ()
        check_width(cells, self._header)
        row = dict(zip(self._header, cells, strict=False))
        row.pop("", None)
        # Joined files repeat their header.
        if all(row[column].lower() == column for column in self._layout.required):
            return ()
        if row[self._layout.required[0]].lower().rstrip(":") in _TOTALS:
            raise BadRowError("it looks like a row of totals")
        # Semicolons come from places where a point may group thousands.
        if self._separator == ";" and (grouped := next(filter(_GROUPED.fullmatch, cells), None)):
            raise BadRowError(
                f"{shown(grouped)} is ambiguous; drop the point, or add a fourth decimal"
            )
        return self._layout.read(row)
