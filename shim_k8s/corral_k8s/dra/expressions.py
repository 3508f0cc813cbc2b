"""Whether a device meets a CEL selector."""

import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from corral_k8s.api.errors import one_line
from corral_k8s.dra.objects import Attribute
from corral_k8s.dra.pools import Device

_REMEMBERED = 1024
_MAX_ERROR_CHARS = 200
_OVER_BUDGET = "Iteration budget exceeded"

_TEXT = r'''(?:[rR](?:""".*?"""|\'\'\'.*?\'\'\'|"[^"]*"|'[^']*')
    |"""(?:\\.|.)*?"""|\'\'\'(?:\\.|.)*?\'\'\'|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*)'''
_LOOKUP = re.compile(
    _TEXT + r"|(?P<map>\bdevice\s*\.\s*(?:attributes|capacity))(?=\s*\[)", re.DOTALL | re.VERBOSE
)
_DOMAIN = re.compile(r"""(?=["']([\w.-]+)["'])""")
_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|(?:attributes|capacity)\[["']([\w.-]+)["']\]
        (?:\.\??(\w+)\b(?!\s*\()|\[["'](\w+)["']\]))""",
    re.VERBOSE,
)
_STATUS_CODE = re.compile(r"^[A-Z_]+: (?:ERROR: )?|\s*\[[A-Z_]+\]$")


class Expression:
    def __init__(self, text: str) -> None:
        from corral_k8s.dra import cel_library  # 40 MB that most clusters have no use for.

        self._library = cel_library
        self._domains = set(_DOMAIN.findall(text))
        self._answers: dict[Hashable, bool | str] = {}
        # Devices differ in their UUIDs, and seldom in what a selector reads. If it is plain what
        # that is, one answer serves all that agree in it.
        self._reads: list[str] | None = None
        if not re.search(r"\bdevice\b", _PLAIN_READ.sub("", text)):
            found = _PLAIN_READ.findall(text)
            self._reads = [f"{domain}/{name or key}" for domain, name, key in found if domain]
        self.error = ""
        self._test: Callable[[dict[str, Any]], bool]
        try:
            # In Kubernetes an unknown domain is an empty map, and yet is not `in` the domains.
            # The runtime has no such map, so look-ups go to a copy that has each domain named.
            self._test = cel_library.compile_test(
                _LOOKUP.sub(lambda found: found[0] + "OrEmpty" * bool(found["map"]), text)
            )
        except ValueError as error:
            self.error = _plain(error)

    def judge(self, device: Device) -> bool | str:
        """Whether it matches, or else the error."""
        if self._reads is None:
            return self._evaluate(device)
        values = [(device.attributes.get(name), device.capacity.get(name)) for name in self._reads]
        key = device.driver, *values
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            answer = self._answers[key] = self._evaluate(device)
        return answer

    def _evaluate(self, device: Device) -> bool | str:
        if self.error:
            return self.error
        try:
            return self._test(self._variable(device))
        except ValueError as error:
            if _OVER_BUDGET in str(error):  # Trying that on each device would hold everyone up.
                self.error = "it goes over the cost limit of 10,000 loop steps"
            return self.error or _plain(error)

    def _variable(self, device: Device) -> dict[str, Any]:
        variable: dict[str, Any] = {"driver": device.driver, "allowMultipleAllocations": False}
        empty: dict[str, Any] = {domain: {} for domain in (device.driver, *self._domains)}
        for part, values in (("attributes", device.attributes), ("capacity", device.capacity)):
            domains: dict[str, dict[str, Any]] = {}
            for name, value in values.items():
                if self._reads is None or name in self._reads:
                    domain, _, key = name.partition("/")
                    domains.setdefault(domain, {})[key] = _value(self._library, value)
            variable[part], variable[part + "OrEmpty"] = domains, empty | domains
        return variable


@lru_cache(maxsize=4096)
def _value(library: Any, value: Attribute | str) -> Any:
    if isinstance(value, str):
        return library.quantity(value)
    if value.version is not None:
        return library.semver(value.version)
    return next(each for each in (value.number, value.flag, value.string) if each is not None)


@lru_cache(maxsize=256)
def compiled(text: str) -> Expression:
    return Expression(text)


def _plain(error: ValueError) -> str:
    return one_line(_STATUS_CODE.sub("", str(error).partition("\n")[0]))[:_MAX_ERROR_CHARS]
