"""Declares the values that the page sends with its calls, and the reports that it polls for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.statuses import Status
from webhook_inbox.model.tenants import checked_name
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin.aws_errors import explain
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.units import seconds

Query = dict[str, Any]
Span = Literal["1h", "24h", "7d"]
Moment = Annotated[datetime, Meta(tz=True)]
T = TypeVar("T")

# The page lists at most this many events, because it reads them all again at every poll.
LONGEST_LIST = 500


class OfTenant(Struct, kw_only=True):
    tenant: str | None = None

    def __post_init__(self) -> None:
        if self.tenant is not None:
            checked_name(self.tenant)


class Filters(OfTenant, kw_only=True):
    source: str | None = None
    status: Status | None = None
    handler: str | None = None
    type: str | None = None
    text: str | None = None
    within: Span | None = None
    since: Moment | None = None
    until: Moment | None = None

    def selection(self, services: Services) -> Selection:
        since, until = _unix_time(self.since), _unix_time(self.until)
        if self.within:
            since = services.clock() - seconds(self.within)
        if since and until and since > until:
            raise ConfigError("The range of dates ends before it starts. Swap the two.")
        return Selection(
            source=self.source,
            tenant=self.tenant,
            status=self.status,
            handler=self.handler,
            type=self.type,
            text=self.text,
            since=since,
            until=until,
        )


def _unix_time(moment: datetime | None) -> float | None:
    if moment is None:
        return None
    return max(1.0, moment.timestamp())  # A time of 0 would be read as no limit.


class Page(Struct):
    limit: Annotated[int, Meta(ge=1, le=LONGEST_LIST)] = 50


class OfSource(OfTenant):
    source: str


class Named(OfSource):
    id: str


def read(query: Query, shape: type[T]) -> T:
    """Convert the page's values into `shape`, treating an empty field of a form as absent."""
    return msgspec.convert({name: value for name, value in query.items() if value != ""}, shape, strict=False)


class Report(Struct, kw_only=True):
    """The state of work that runs in a thread, which the page polls until `is_over` is true."""

    error: str | None = None
    is_over: bool = False


@contextmanager
def noting_errors(report: Report) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        report.error = explain(error)
    except Exception as error:  # The thread has no caller to raise to, so every error goes in the report.
        report.error = str(error) or repr(error)
