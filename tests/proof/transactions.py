"""DynamoDB refuses any write to an item while a transaction holds it. Neither moto nor MiniStack ever does."""

from webhook_inbox.aws.dynamodb.attributes import job_key
from webhook_inbox.tools.local.expressions import refusal

# A transaction is assumed to hold each item whose condition is met for this many seconds, even if it is cancelled.
USUAL_HOLD = 0.01
# Under each fault, other transactions hold a write's items for this many seconds. A blockade outlasts our retries.
HOLDS = {"conflict": 0.03, "blockade": 20}
WRITES = ("put_item", "update_item", "transact_write_items")


def _key(item):
    return job_key(item["pk"]["S"], item["sk"]["S"])


def keys_written(call):
    if call.operation not in WRITES:
        return []
    if call.operation == "transact_write_items":
        return [_key(each["Put"]["Item"]) for each in call.parameters["TransactItems"]]
    return [_key(call.parameters.get("Item") or call.parameters["Key"])]


def can_conflict(call):
    """Return whether the call could meet a transaction. No transaction ever includes the counters of refusals."""
    return any(not key.startswith("refusals#") for key in keys_written(call))


def _conflict(call, are_held):
    if call.operation != "transact_write_items":
        return refusal("TransactionConflictException")
    error = refusal("TransactionCanceledException")
    error.response["CancellationReasons"] = [{"Code": "TransactionConflict" if held else "None"} for held in are_held]
    return error


class Transactions:
    def __init__(self, clock, table):
        self._clock, self._table = clock, table
        self._held_until, self._blockaded_until = {}, {}
        self.hold, self.conflicts = USUAL_HOLD, 0

    def strike(self, call, fault):
        held_until = self._blockaded_until if fault == "blockade" else self._held_until
        held_until.update(dict.fromkeys(keys_written(call), self._clock.now + HOLDS[fault]))

    def admit(self, call):
        """Raise what DynamoDB would if a transaction holds an item that the call writes."""
        now, keys = self._clock.now, keys_written(call)
        blockaded = {key for key in keys if self._blockaded_until.get(key, 0) > now}
        held = blockaded | {key for key in keys if self._held_until.get(key, 0) > now}
        if blockaded:  # Only a blockade may make a job run twice. A brief conflict must not.
            call.process.harmed = True
        for put in (each["Put"] for each in call.parameters.get("TransactItems", ())):
            key = _key(put["Item"])
            if key not in held and self._table.allows(**put):
                self._held_until[key] = now + self.hold
        if held:
            self.conflicts += 1
            raise _conflict(call, [key in held for key in keys])

    def reply_waits(self, call):
        """Return how long the reply is held up. A transaction is answered only when it has released its items."""
        return self.hold if call.operation == "transact_write_items" else 0
