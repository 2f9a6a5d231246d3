"""Cuts a sequence into the pieces that one call to AWS can take."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` items, and then the rest. Python 3.11 has no `itertools.batched`."""
    left = iter(items)
    while chunk := list(islice(left, size)):
        yield chunk
