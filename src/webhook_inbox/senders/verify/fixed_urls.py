"""Whether a URL that a request names is at a place that the declaration fixes."""

import re
from collections.abc import Iterable

# A looser pattern would take in an S3 bucket, whose host can be sns.s3-us-west-2.amazonaws.com.
_WILDCARDS = {r"\{region\}": r"[a-z]{2}(-gov)?-[a-z]+-[0-9]{1,2}", r"\*": r"[a-z0-9-]+"}
# Nothing here can lead elsewhere: no escape, and no dot but that of a file's ending.
_PATH = r"([\w/-]{1,200}(\.[a-z]{3})?)?"
_QUERY = r"(\?[\w=&:%.-]{1,2000})?"

# The start of a URL, as a declaration writes it. The host's last two labels have no wildcard.
START = re.compile(r"https?://((\*|\{region\}|[a-z0-9-]+)\.)*[a-z0-9-]+\.[a-z]+/([\w-]+/)*", re.ASCII)


def is_under(url: str, starts: Iterable[str], *, query: bool = False) -> bool:
    return any(re.fullmatch(_pattern(start) + _PATH + _QUERY * query, url, re.ASCII) for start in starts)


def example(start: str) -> str:
    return start.replace("{region}", "us-east-1").replace("*", "local")


def _pattern(start: str) -> str:
    pattern = re.escape(start)
    for wildcard, meaning in _WILDCARDS.items():
        pattern = pattern.replace(wildcard, meaning)
    return pattern
