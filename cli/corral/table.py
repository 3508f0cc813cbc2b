"""Aligned text tables. rich's own take a minute over 50,000 rows, and cut what does not fit."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from corral.terminal import err, out
from corral.wording import some

GAP = "  "
# A longer cell pushes its own row out of line, so that one huge name doesn't pad every row.
MAX_PADDED_WIDTH = 72


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    cells: Sequence[str]  # Already escaped.
    right: bool = False
    optional: bool = False  # Left out of a terminal that is too narrow, the last one first.


def print_table(columns: Sequence[Column]) -> None:
    """No cell is ever cut short, and a pipe gets every column."""
    sized = [(column, _width(column)) for column in columns]
    hidden: list[str] = []
    if sys.stdout.isatty():
        for index in reversed(range(len(sized))):
            fits = sum(width + len(GAP) for _, width in sized) - len(GAP) <= out.width
            if not fits and sized[index][0].optional:
                hidden.insert(0, sized.pop(index)[0].title)
    rows = zip(*(_padded(column, width) for column, width in sized), strict=True)
    out.out(GAP.join(next(rows)).rstrip(), style="bold")
    sys.stdout.writelines(GAP.join(row).rstrip() + "\n" for row in rows)
    sys.stdout.flush()
    if hidden:
        err.print(f"No room for {some(hidden)}: widen the window or use --json.", style="dim")


def _cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _width(column: Column) -> int:
    widths = map(_cells, (column.title, *column.cells))
    return max((width for width in widths if width <= MAX_PADDED_WIDTH), default=0)


def _padded(column: Column, width: int) -> list[str]:
    texts = (column.title, *column.cells)
    if column.right:
        return [" " * (width - _cells(text)) + text for text in texts]
    return [text + " " * (width - _cells(text)) for text in texts]
