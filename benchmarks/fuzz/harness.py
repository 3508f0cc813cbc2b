"""A finding is anything but an answer, or the parser's own clear error, in good time."""

import logging
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from benchmarks.fuzz import mutation

HANG_S = 2.0  # Of CPU time, so that a busy machine makes no finding.
_MAX_MESSAGE_CHARS = 20_000
# Python's own words, which say nothing to whoever wrote the input.
_UNCLEAR = re.compile(
    "invalid literal for|could not convert string|Exceeds the limit \\(|values to unpack"
    "|cannot convert float|maximum recursion|Value out of range|Invalid isoformat|MemoryError"
)


class Target(NamedTuple):
    seeds: Callable[[], Sequence[bytes]]  # Each is valid.
    mutators: Sequence[mutation.Mutator]
    parse: Callable[[bytes], Sequence[str] | None]  # Gives its warnings.
    errors: tuple[type[Exception], ...] = ()


class Hang(BaseException):
    """No `except Exception` may swallow it."""


class _Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append(record)


@contextmanager
def _watched() -> Iterator[list[logging.LogRecord]]:
    def ring(*_: object) -> None:
        raise Hang(f"it took over {HANG_S} s")

    logging.root.addHandler(log := _Log())
    signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, HANG_S)
    try:
        yield log.records
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        logging.root.removeHandler(log)


def attempt(target: Target, data: bytes) -> list[str]:
    """Gives what the parser objects to. Whatever this raises is a finding."""
    with _watched() as records:
        try:
            said = list(target.parse(data) or ())
        except target.errors as error:
            said = [str(error)]
    for record in records:
        if record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]
        said.append(record.getMessage())
    check(said)
    return said


def check(messages: Sequence[str]) -> None:
    for message in messages:
        assert message, "an error says nothing"
        assert len(message) <= _MAX_MESSAGE_CHARS, f"a message is too long: {message[:60]!r}"
        assert not (found := _UNCLEAR.search(message)), f"unclear: {found[0]} in {message[:200]!r}"


def mutate(target: Target, pick: Random, data: bytes) -> bytes:
    for _ in range(pick.choice((1, 1, 2, 3))):
        if len(changed := pick.choice(target.mutators)(pick, data)) <= mutation.MAX_BYTES:
            data = changed
    return data


def inputs(target: Target, seed: int) -> Iterator[bytes]:
    """Without end, and the same for the same seed."""
    pick, seeds = Random(seed), target.seeds()
    while True:
        yield mutate(target, pick, pick.choice(seeds))
