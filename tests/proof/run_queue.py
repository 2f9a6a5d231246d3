"""The run queue and Lambda's mapping, as template.yaml sets them."""

from collections import Counter, deque
from functools import partial

from webhook_inbox.tools.local.emulator import check_messages

# A visible message is assumed to take this many seconds to reach a free worker.
RECEIVING = 0.02


class Queue:
    def __init__(self, scheduler, declaration, concurrency, invoke):
        """`invoke(worker, event)` says whether the invocation succeeded."""
        self._scheduler, self._invoke = scheduler, invoke
        self._visibility = declaration["VisibilityTimeout"]
        self._free = list(range(concurrency))
        self._visible, self._running, self._enabled = {}, Counter(), True
        self.delays = lambda: (0,)
        """This returns an extra delay for each copy of a new message. No copies means that the message is lost."""

    @property
    def idle(self):
        return not self._visible and not self._running.total()

    def enable(self, enabled):
        self._enabled = enabled
        self._dispatch()

    def send_message_batch(self, QueueUrl, Entries):
        check_messages(Entries)
        for entry in Entries:
            for late in self.delays():
                self._show(entry["MessageGroupId"], entry["MessageBody"], entry["DelaySeconds"] + late)
        return {"Successful": [{"Id": entry["Id"]} for entry in Entries]}

    def get_queue_attributes(self, QueueUrl, AttributeNames):
        return {"Attributes": {"ApproximateNumberOfMessages": str(sum(map(len, self._visible.values())))}}

    def _show(self, group, body, after):
        def show():
            self._visible.setdefault(group, deque()).append(body)
            self._dispatch()

        self._scheduler.spawn(show, after=after)

    def _dispatch(self):
        """Give each free worker to the group that has the fewest jobs running, as a fair queue does."""
        while self._enabled and self._free and self._visible:
            group = min(self._visible, key=self._running.__getitem__)
            bodies = self._visible.pop(group)
            self._running[group] += 1
            self._scheduler.spawn(partial(self._work, self._free.pop(), group, bodies.popleft()), after=RECEIVING)
            if bodies:
                self._visible[group] = bodies

    def _work(self, worker, group, body):
        hidden_until = self._scheduler.now + self._visibility
        if not self._invoke(f"worker {worker}", {"Records": [{"eventSource": "aws:sqs", "body": body}]}):
            self._show(group, body, max(0, hidden_until - self._scheduler.now))
        self._running[group] -= 1
        self._free.append(worker)
        self._dispatch()
