"""What is wrong with a config, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

MAX_PROBLEMS = 50
MAX_WARNINGS = 100
_MAX_QUOTED_CHARS = 100


@dataclass(frozen=True, slots=True)
class Problem:
    source: str
    line: int  # From 1; 0 if it concerns the whole file.
    cause: str

    def __str__(self) -> str:
        where = f"{self.source}:{self.line}" if self.line else self.source
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in f"{where}: {self.cause}")


class ConfigError(Exception):
    """The config is refused. Its text has one "source:line: cause" line per problem."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Report:
    """Gathers the findings about one text. Lines are given from 1, as counted in that text."""

    def __init__(self, source: str, first_line: int = 1) -> None:
        self._source = source
        self._offset = first_line - 1
        # Dicts as ordered sets: an alias would otherwise repeat its anchor's findings.
        self._errors: dict[Problem, None] = {}
        self._warnings: dict[Problem, None] = {}
        self._error_count = 0

    def error(self, line: int, cause: str) -> None:
        """Note a problem. Reading goes on, so that one run shows several."""
        self._error_count += 1
        if self._error_count > MAX_PROBLEMS:
            raise self.fatal(line, f"stopped here, after {MAX_PROBLEMS} problems")
        self._errors[self._at(line, cause)] = None

    def fatal(self, line: int, cause: str) -> ConfigError:
        """The error to raise when reading cannot go on."""
        return ConfigError([*_by_line(self._errors), self._at(line, cause)])

    def warn(self, line: int, cause: str) -> None:
        if len(self._warnings) < MAX_WARNINGS:
            self._warnings[self._at(line, cause)] = None
        elif len(self._warnings) == MAX_WARNINGS:
            self._warnings[self._at(line, "further warnings are not shown")] = None

    def finish(self) -> tuple[str, ...]:
        """Raise if there was a problem; else return the warnings."""
        if self._errors:
            raise ConfigError(_by_line(self._errors))
        return tuple(map(str, _by_line(self._warnings)))

    def own_line(self, problem: Problem) -> int:
        """A problem's line, as counted in the text."""
        return problem.line - self._offset

    def _at(self, line: int, cause: str) -> Problem:
        return Problem(self._source, line + self._offset, cause)


def _by_line(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: problem.line)


def quote(text: str) -> str:
    """A user's text, short and with control characters escaped, for use in a message."""
    return repr(text[:_MAX_QUOTED_CHARS]) + ("..." if len(text) > _MAX_QUOTED_CHARS else "")


def damage(error: Exception) -> str:
    """Why stored data could not be read. The error may quote any amount of it."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text = f"it refers to {error}" if isinstance(error, KeyError) else str(error)
    return text[: 3 * _MAX_QUOTED_CHARS] or type(error).__name__


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word."""
    choices = list(known)
    nearest = get_close_matches(word[:_MAX_QUOTED_CHARS].lower(), choices, n=1, cutoff=0.7)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(choices)}"
