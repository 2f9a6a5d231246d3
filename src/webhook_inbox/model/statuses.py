"""The statuses of a job, and the changes between them. `lifecycle` has the rules that make those changes."""

from typing import Literal, NamedTuple

# An event's status is the first of these that any of its jobs has.
Status = Literal[
    "failed", "retrying", "processing", "received", "waiting", "scheduled",
    "done", "discarded", "superseded", "cancelled", "unhandled", "erased",
]  # fmt: skip

# A job with one of these statuses starts at its `due_at`.
TIMED: tuple[Status, ...] = ("retrying", "scheduled")
STARTABLE: tuple[Status, ...] = ("received", *TIMED)
CANCELLABLE: tuple[Status, ...] = (*STARTABLE, "waiting")
UNFINISHED: tuple[Status, ...] = (*STARTABLE, "processing", "waiting")
# An event keeps its whole payload for as long as one of its jobs is open.
OPEN: tuple[Status, ...] = (*UNFINISHED, "failed")
CLOSED: tuple[Status, ...] = ("done", "discarded", "superseded", "cancelled", "unhandled")


class Transition(NamedTuple):
    before: tuple[Status, ...]
    after: Status
    cause: str
    by_operator: bool = False


# The manual shows this table, and the simulation checks every write against it.
TRANSITIONS = (
    Transition(STARTABLE, "processing", "A worker claims the job, which counts an attempt"),
    Transition(STARTABLE, "scheduled", "A delay, a debounce or a rate gives the job a later time"),
    Transition(STARTABLE, "waiting", "The job is paused, has lost its handler, or needs a lease or another event"),
    Transition(STARTABLE, "failed", "The event that the job waits for does not come in time, or is no longer kept"),
    Transition(CANCELLABLE, "cancelled", "An event comes that the handler's `cancel_on` matches"),
    Transition(("received",), "done", "No handler matches the event's type, but a `cancel_on` or a `wait_for` does"),
    Transition(("received",), "unhandled", "No handler matches the event's type"),
    Transition(("received", "scheduled", "waiting"), "superseded", "A later event of the same object replaces it"),
    Transition(("processing",), "done", "The handler returns"),
    Transition(("processing",), "retrying", "The attempt fails, or the handler raises `RetryLater`"),
    Transition(("processing",), "failed", "The last attempt fails, or no retry could help"),
    Transition(("processing",), "waiting", "A step key is busy or the handler cannot start, which uses no attempt"),
    Transition(UNFINISHED, "received", "The job's wait ends, its worker dies, or its message is lost"),
    Transition((*TIMED, "failed", *CLOSED), "received", "`inbox replay` or `inbox retime`", by_operator=True),
    Transition(OPEN, "discarded", "`inbox discard`, or its tenant's removal", by_operator=True),
    Transition((*OPEN, "unhandled"), "done", "`inbox import` of the event's id", by_operator=True),
    Transition((*OPEN, *CLOSED), "erased", "`inbox erase`, or its tenant's erasure", by_operator=True),
)
