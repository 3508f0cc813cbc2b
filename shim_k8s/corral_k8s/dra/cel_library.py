"""CEL as Kubernetes has it: Google's runtime, with quantities, versions and a few more functions.

This is imported only once a selector has to be evaluated.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

import re2
from cel_expr_python import cel
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from semver import Version

from corral_k8s.quantities import MAX_AMOUNT, parse_quantity

_PACKAGE = "corral.cel"
_EXTENSIONS = ("bindings", "optional", "strings", "sets", "lists", "two-var-comprehensions")
_NANO = 10**9

_Function = tuple[str, bool, list[cel.Type], cel.Type, Callable[..., Any]]


def _define_types(*names: str) -> list[Any]:
    """The runtime's only custom values are messages. Each holds a text, equal if the value is."""
    file = descriptor_pb2.FileDescriptorProto(name="corral/cel.proto", package=_PACKAGE)
    field = descriptor_pb2.FieldDescriptorProto
    for name in names:
        file.message_type.add(name=name).field.add(
            name="text", number=1, type=field.TYPE_STRING, label=field.LABEL_OPTIONAL
        )
    found = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return [message_factory.GetMessageClass(found.message_types_by_name[name]) for name in names]


_Quantity, _Semver = _define_types("Quantity", "Semver")


def quantity(text: str) -> Any:
    return _from_amount(parse_quantity(text))


def semver(text: str, normalize: bool = False) -> Any:
    if normalize:
        parts = text.removeprefix("v").split(".", 2)
        parts = [part.lstrip("0") for part in parts + ["0"] * (3 - len(parts))]
        text = ".".join(part if part[:1].isdigit() else "0" + part for part in parts)
    return _Semver(text=str(Version.parse(text).replace(build=None)))


def _from_amount(amount: Fraction) -> Any:
    nanos = -(-abs(amount) * _NANO // 1)  # Kubernetes keeps no less, and rounds away from 0.
    return _Quantity(text=str(Fraction(nanos if amount > 0 else -nanos, _NANO)))


def _amount(value: Any) -> Fraction:
    if isinstance(value, _Semver):
        raise ValueError("a version is not a quantity")
    return Fraction(value if isinstance(value, int) else value.text)


def _version(value: Any) -> Version:
    if not isinstance(value, _Semver):
        raise ValueError("a quantity is not a version")
    return Version.parse(value.text)


def _is_integer(value: Any) -> bool:
    return _amount(value).denominator == 1 and abs(_amount(value)) <= MAX_AMOUNT


def _as_integer(value: Any) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not a whole number")
    return int(_amount(value))


def _accepts(read: Callable[..., Any]) -> Callable[..., bool]:
    def accepts(*arguments: Any) -> bool:
        try:
            read(*arguments)
        except ValueError:
            return False
        return True

    return accepts


def _compare(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    options = re2.Options()
    options.log_errors = False
    found = re2.finditer(pattern, text, options)
    return [each[0] for each in islice(found, most if most >= 0 else None)]


def _order(left: Any, right: Any) -> int:
    read = _version if isinstance(left, _Semver) else _amount
    return _compare(read(left), read(right))


def _functions() -> Iterator[_Function]:
    """A name, whether it is a method, the parameters, the result and the code."""
    t = cel.Type
    q, v = t(f"{_PACKAGE}.Quantity"), t(f"{_PACKAGE}.Semver")
    # The runtime does not tell messages apart, so these three serve versions too.
    yield "compareTo", True, [q, q], t.INT, _order
    yield "isGreaterThan", True, [q, q], t.BOOL, lambda a, b: _order(a, b) > 0
    yield "isLessThan", True, [q, q], t.BOOL, lambda a, b: _order(a, b) < 0

    yield "quantity", False, [t.STRING], q, quantity
    yield "isQuantity", False, [t.STRING], t.BOOL, _accepts(quantity)
    for is_method in (False, True):
        yield "sign", is_method, [q], t.INT, lambda a: _compare(_amount(a), 0)
    yield "isInteger", True, [q], t.BOOL, _is_integer
    yield "asInteger", True, [q], t.INT, _as_integer
    yield "asApproximateFloat", True, [q], t.DOUBLE, lambda a: float(_amount(a))
    for other in (q, t.INT):
        yield "add", True, [q, other], q, lambda a, b: _from_amount(_amount(a) + _amount(b))
        yield "sub", True, [q, other], q, lambda a, b: _from_amount(_amount(a) - _amount(b))

    for parameters in ([t.STRING], [t.STRING, t.BOOL]):
        yield "semver", False, parameters, v, semver
        yield "isSemver", False, parameters, t.BOOL, _accepts(semver)
    yield "major", True, [v], t.INT, lambda a: _version(a).major
    yield "minor", True, [v], t.INT, lambda a: _version(a).minor
    yield "patch", True, [v], t.INT, lambda a: _version(a).patch

    yield "find", True, [t.STRING] * 2, t.STRING, lambda a, b: "".join(_find_all(a, b, 1))
    yield "findAll", True, [t.STRING] * 2, t.LIST, _find_all
    yield "findAll", True, [t.STRING, t.STRING, t.INT], t.LIST, _find_all
    yield "isSorted", True, [t.LIST], t.BOOL, lambda a: all(x <= y for x, y in pairwise(a))
    for fold in (sum, min, max):
        yield fold.__name__, True, [t.LIST], t.DYN, fold


@lru_cache(maxsize=1)
def _environment() -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    for number, (name, is_method, parameters, result, code) in enumerate(_functions()):
        overload = cel.Overload(f"{name}_{number}", result, parameters, is_method, code)
        overloads.setdefault(name, []).append(overload)
    config = "extensions:\n" + "".join(f"- name: {name}\n" for name in _EXTENSIONS)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def compile_test(text: str) -> Callable[[dict[str, Any]], bool]:
    """A test of `device`. Both this and the test raise ValueError."""
    try:
        # The API server has checked the types, by rules that allow more, such as 1 < 2.5.
        program = _environment().compile(text, disable_check=True)
    except RuntimeError as error:
        raise ValueError(str(error)) from None

    def test(device: dict[str, Any]) -> bool:
        try:
            result = program.eval(data={"device": device})
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        if result.type() == cel.Type.ERROR:
            raise ValueError(result.value())
        if result.type() != cel.Type.BOOL:
            raise ValueError(f"its result is {result.type().name().lower()}, not bool")
        return bool(result.value())

    return test
