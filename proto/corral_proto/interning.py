"""One copy of each string that many objects hold."""

import sys
from collections.abc import Callable
from functools import lru_cache

# Python 3.12 alone never frees what sys.intern is given, so there each job would leave its names.
intern: Callable[[str], str] = (
    lru_cache(maxsize=2**14)(str) if sys.version_info[:2] == (3, 12) else sys.intern
)
