"""What a dry run has found."""

from dataclasses import dataclass, field
from typing import Any

VERSION = 1
MAX_ROWS = 10_000  # Of each section. The totals go on counting.

Row = dict[str, str | int]


@dataclass(slots=True)
class Section:
    total: int = 0
    rows: list[Row] = field(default_factory=list)

    def add(self, **row: str | int) -> Row:
        """The row may still be changed."""
        self.total += 1
        if len(self.rows) < MAX_ROWS:
            self.rows.append(row)
        return row


@dataclass(slots=True)
class Report:
    began: bool = False  # The core has been told of the whole cluster.
    nodes: int = 0
    pods: int = 0  # Under its scheduler names.
    # Of the pods that the other scheduler bound meanwhile.
    same_node: int = 0
    other_node: int = 0
    would_wait: int = 0
    undecided: int = 0
    binds: Section = field(default_factory=Section)
    creations: Section = field(default_factory=Section)
    evictions: Section = field(default_factory=Section)
    deletions: Section = field(default_factory=Section)
    rejections: Section = field(default_factory=Section)
    waiting: Section = field(default_factory=Section)
    unsupported: Section = field(default_factory=Section)

    def as_json(self) -> dict[str, Any]:
        names = "binds creations evictions deletions rejections waiting unsupported"
        sections: dict[str, Section] = {name: getattr(self, name) for name in names.split()}
        outcomes = "same_node", "other_node", "would_wait", "undecided"
        return {
            "version": VERSION,
            "nodes": self.nodes,
            "pods": self.pods,
            "bound_by_others": {name: getattr(self, name) for name in outcomes},
            "totals": {name: section.total for name, section in sections.items()},
            **{name: section.rows for name, section in sections.items()},
        }
