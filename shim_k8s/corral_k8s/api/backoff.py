"""How long to wait before trying again."""

import random

FIRST_S = 0.1
LONGEST_S = 5.0
LONGEST_RETRY_AFTER_S = 60.0


def delay_s(failures: int, error: Exception | None = None) -> float:
    """Doubles with each failure, is never less than the server asked for, and is spread out."""
    ours = min(FIRST_S * 2.0 ** min(failures - 1, 16), LONGEST_S)
    theirs: float = min(getattr(error, "retry_after_s", 0), LONGEST_RETRY_AFTER_S)
    return max(ours, theirs) * random.uniform(1, 1.25)
