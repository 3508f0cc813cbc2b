"""What `why` prints."""

import sys
import time
from collections.abc import Iterator, Sequence

from rich.padding import Padding

from corral.terminal import out, plain
from corral.wording import amounts, count, some, span, until
from corral_proto import query

Line = tuple[int, str, str]  # Indent, text, style.


def print_explanations(
    explanations: Sequence[query.Explanation], now_ns: int = 0, pod: str = ""
) -> None:
    """With `pod`, they are about that alone, and say little of its application."""
    now_ns = now_ns or time.time_ns()
    for index, explanation in enumerate(explanations):
        if index:
            out.line()
        for indent, text, style in _lines(explanation, now_ns, pod):
            if text and sys.stdout.isatty():
                line = out.render_str(text, style=style, overflow="fold")
                out.print(Padding.indent(line, indent))
            else:
                out.out((" " * indent + text).rstrip())


def _lines(explanation: query.Explanation, now_ns: int, pod: str) -> Iterator[Line]:
    app = explanation.application
    if not app.application_id:
        for asks in explanation.waiting:
            yield 0, f"{plain(asks.reason.subject)} is held back by {plain(app.rm_id)}", "bold"
            yield 2, plain(asks.reason.message), "yellow"
        return
    if pod:
        yield 0, f"{pod} belongs to application {plain(app.application_id)}", "bold"
    else:
        yield 0, f"{plain(app.application_id)} is {plain(app.state)}: {_standing(app)}", "bold"
    facts = {
        "queue": plain(app.queue),
        "partition": f"{plain(app.partition)} of {plain(app.rm_id)}",
        "user": plain(app.user),
        "submitted": "" if pod else f"{span((now_ns - app.submitted_ns) / 1e9)} ago",
        "gang": app.min_members and f"at least {count(app.min_members, 'member')} start together",
        "holds": amounts(app.allocated) if app.allocations else "",
        "starts": _estimate(app.estimated_start_ns, now_ns) if app.estimated_start_ns else "",
        "short": "" if app.waiting else plain(app.reason.message),
        "rejected": plain(app.rejection),
    }
    for name, fact in facts.items():
        if fact:
            yield 2, f"{name:<10} {fact}", ""
    if explanation.node_id:
        yield 0, "", ""
        yield 0, f"That allocation is on node {plain(explanation.node_id)}.", "bold"
    for asks in explanation.waiting:
        yield 0, "", ""
        yield from _waiting_lines(asks, now_ns)
    if explanation.omitted:
        yield 0, "", ""
        yield 0, f"{explanation.omitted:,} more wait. Give an ask's key to see its reason.", ""
    if explanation.remedies or explanation.remedies_note:
        yield 0, "", ""
        yield 0, "Remedies, each tried on a copy of the cluster:", "bold"
        for remedy in explanation.remedies:
            yield 2, plain(remedy.message), "green"
        if explanation.remedies_note:
            yield 2, plain(explanation.remedies_note), ""


def _estimate(start_ns: int, now_ns: int) -> str:
    return f"{until(start_ns, now_ns)}, going by run-time limits"


def _standing(app: query.ApplicationInfo) -> str:
    if app.waiting:
        return f"{app.allocations:,} placed, {app.waiting:,} waiting"
    return f"{app.allocations:,} placed, nothing waiting" if app.allocations else "nothing waiting"


def _waiting_lines(asks: query.WaitingAsks, now_ns: int) -> Iterator[Line]:
    priority = f", priority {asks.priority}" if asks.priority else ""
    wanted = f"{asks.count:,} x ({amounts(asks.resources)})"
    yield 0, f"Waiting for {wanted}{priority}: {some(asks.ask_names or asks.ask_keys)}", "bold"
    yield 2, plain(asks.reason.message), "yellow"
    if asks.reason.kind == asks.reason.VICTIMS_LEAVING and asks.reason.until_ns:
        yield 2, f"If they stay, it plans again {until(asks.reason.until_ns, now_ns)}", ""
    if asks.reserved_nodes:
        yield 2, f"Reserved for it: {some(asks.reserved_nodes)}", ""
