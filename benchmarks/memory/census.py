"""Counts what the product holds, by the attribute that leads to it, so that a leak has a name."""

import gc
import sys
from collections import Counter, deque
from collections.abc import Iterable
from functools import cache
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np

_CONTAINERS = (list, tuple, set, frozenset, deque, WeakSet)
_CACHE = type(cache(int))
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def census() -> Counter[str]:
    """Live objects by class, and the entries below each attribute. `lru_cache`s are emptied first.

    It walks by itself, since the garbage collector is not shown asks or allocations.
    """
    ours = {
        f"{name}.{key}": value
        for name, module in list(sys.modules.items())
        if name.startswith("corral") and "_pb2" not in name
        for key, value in vars(module).items()
        if key[:2] != "__"
    }
    for value in ours.values():
        if isinstance(value, _CACHE) and value.cache_info().maxsize:
            value.cache_clear()
    gc.collect()
    counts, seen = Counter[str](), set[int]()
    todo = deque(("", each) for each in gc.get_objects() if _is_ours(type(each)))
    todo += ours.items()
    while todo:
        path, item = todo.popleft()
        if type(item) in _PLAIN or id(item) in seen:
            continue
        seen.add(id(item))
        if _is_ours(kind := type(item)):
            counts[kind.__name__] += 1
            names = (*_slots(kind), *getattr(item, "__dict__", ()))
            todo += ((f"{kind.__name__}.{name}", getattr(item, name, None)) for name in names)
        if isinstance(item, np.ndarray):
            counts[path] += item.size
        elif entries := list(_entries(item)):
            counts[path or kind.__name__] += len(item)
            todo += ((path, each) for each in entries)
    return counts


def growth(before: Counter[str], after: Counter[str], least: int) -> dict[str, int]:
    return {name: more for name, more in (after - before).most_common() if more >= least}


def _entries(item: Any) -> Iterable[Any]:
    if isinstance(item, dict):
        return *dict.keys(item), *dict.values(item)
    if isinstance(item, WeakValueDictionary):
        return item.values()
    return item if isinstance(item, _CONTAINERS) else ()


@cache
def _is_ours(kind: type) -> bool:
    module = str(getattr(kind, "__module__", ""))
    return module.startswith("corral") and "_pb2" not in module


@cache
def _slots(kind: type) -> list[str]:
    found = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    return [name for name in found if name[:2] != "__"]
