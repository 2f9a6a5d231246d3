"""A table and a run queue for one invocation of the processor under `sam local invoke`.

They hold only the invocation's own event. So its handlers run every time, steps and all, and the processor of
`inbox dev` never takes the job first.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import lifecycle
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.local import resources
from webhook_inbox.tools.local.engine import Engine, StreamEvent

# A job that has reserved a start under its handler's rate may be this far from it.
_SOON = 1


def scratch_stack(stack: Stack, container: str) -> Stack:
    return replace(stack, table=f"{stack.table}.{container}", queue=f"{stack.queue}-{container}")


class Scratch:
    def __init__(self, engine: Engine, template: dict[str, Any], container: str, stream_event: Any) -> None:
        jobs = _new_jobs(stream_event)
        self._keys = list(dict.fromkeys(job.pk for job in jobs))
        self._stack, self._clients = scratch_stack(engine.stack, container), engine.clients["operator"]
        self._table, self._clock = Services(engine.config, self._stack, self._clients).table, engine.clock
        self._offered: set[tuple[str, str]] = set()
        dynamodb = self._clients("dynamodb")
        dynamodb.create_table(TableName=self._stack.table, **resources.shape(resources.properties(template, "Table")))
        self._clients("sqs").create_queue(QueueName=self._stack.queue.rpartition("/")[2])
        for job in jobs:
            dynamodb.put_item(TableName=self._stack.table, Item=attributes.encode(job))

    def next_batch(self) -> StreamEvent | None:
        """Return the jobs that the processor has left to the run queue, and that are ready for their first attempt."""
        for job in (job for event in self._events() for job in event.jobs.values()):
            if job.debounce == "joined":  # No later event can come to this table, so the debounce need not wait.
                self._table.change(job, lambda each: lifecycle.retime(replace(each, debounce="won"), self._clock()))
        ready = [
            (job.key, job.rev)
            for event in self._events()
            for job in event.jobs.values()
            if not job.attempts and lifecycle.is_startable(job, self._clock() + _SOON)
        ]
        messages = [{"eventSource": "aws:sqs", "body": key} for key, rev in ready if (key, rev) not in self._offered]
        self._offered.update(ready)
        return {"Records": messages} if messages else None

    def report(self) -> list[dict[str, str]]:
        """Say how each job ended. The log leaves out an exception's message, and no command can see this table."""
        rows = []
        for event in self._events():
            for handler, job in event.jobs.items():
                row = {"source": job.source, "id": event.record.id, "handler": handler, "status": job.status}
                details = {"reason": job.reason, "error": job.history[-1].error if job.history else ""}
                rows.append(row | {name: text for name, text in details.items() if text})
        return rows

    def delete(self) -> None:
        self._clients("dynamodb").delete_table(TableName=self._stack.table)
        self._clients("sqs").delete_queue(QueueUrl=self._stack.queue)

    def _events(self) -> list[EventJobs]:
        return [event for key in self._keys if (event := self._table.event(key))]


def _new_jobs(stream_event: Any) -> list[Job]:
    try:
        return [attributes.decode(Job, each["dynamodb"]["NewImage"]) for each in stream_event["Records"]]
    except (LookupError, TypeError, ValueError, AttributeError, msgspec.ValidationError, LaterVersion):
        raise ConfigError(
            "The processor takes the stream's record of a new event. Invoke it with -e events/processor.json."
        ) from None
