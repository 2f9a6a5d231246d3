"""Makes many independent calls at once, such as those for each of many sources."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each thread opens a connection of its own, and a TLS connection takes as long as several calls.
_QUICKER_IN_TURN = 6
# With more threads than this, the time goes to botocore's own work and not to waiting.
_THREADS = 16


def fan_out(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The results, in the order of the items. After an error, no further call is started."""
    if len(items) <= _QUICKER_IN_TURN:
        return list(map(call, items))
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(call, items))
