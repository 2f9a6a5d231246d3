"""Makes many independent calls side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# With more threads than this, the time goes to botocore's own work and not to waiting.
THREADS = 16
# Each thread opens a connection of its own, and a TLS connection takes as long as several calls.
_QUICKER_IN_TURN = 6


def in_threads(call: Callable[[T], R], items: Iterable[T], threads: int = THREADS) -> Iterator[R]:
    """Yield the results in the order of the items. After an error, running calls end and no other starts."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(call, items)
    finally:
        pool.shutdown(cancel_futures=True)


def fan_out(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return all the results, using threads only if there are enough calls to repay them."""
    if len(items) <= _QUICKER_IN_TURN:
        return list(map(call, items))
    return list(in_threads(call, items))
