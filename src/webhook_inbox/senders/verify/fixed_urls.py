"""Checks that a URL from a request starts with a prefix that the sender's declaration allows."""

import re
from collections.abc import Iterable

# {region} is matched strictly, since anyone could own an S3 bucket whose host is sns.s3-us-west-2.amazonaws.com.
_WILDCARDS = {r"\{region\}": r"[a-z]{2}(-gov)?-[a-z]+-[0-9]{1,2}", r"\*": r"[a-z0-9-]+"}
# A path may hold no percent escape, and no dot but that of a file extension, so it cannot leave the prefix by "..".
_PATH = r"([\w/-]{1,200}(\.[a-z]{3})?)?"
_QUERY = r"(\?[\w=&:%.-]{1,2000})?"

# A declared prefix must match this pattern, which allows no wildcard in the last two labels of the host.
START = r"(?a)https?://((\*|\{region\}|[a-z0-9-]+)\.)*[a-z0-9-]+\.[a-z]+/([\w-]+/)*"


def is_under(url: str, starts: Iterable[str], *, query: bool = False) -> bool:
    """Whether the URL is one of the prefixes followed by a plain path, and by a query only if `query` is set."""
    rest = _PATH + _QUERY if query else _PATH
    return any(re.fullmatch(_pattern(start) + rest, url, re.ASCII) for start in starts)


def example(start: str) -> str:
    """Fill in the wildcards of a prefix, for the URLs that local mode makes up."""
    return start.replace("{region}", "us-east-1").replace("*", "local")


def _pattern(start: str) -> str:
    pattern = re.escape(start)
    for wildcard, meaning in _WILDCARDS.items():
        pattern = pattern.replace(wildcard, meaning)
    return pattern
