"""What release 0.2.0 can make of an item, which it meets during a deploy and after a rollback.

It keeps an item's unknown attributes. It drops the unknown fields of a value inside one, and raises an error on a word
that it does not know. Its own classes gave the `shapes` in format-2.json, which list those fields and words.
"""

from tests.model import formats
from webhook_inbox.aws.dynamodb import attributes

_SHAPES = formats.load(2)["shapes"]
_LANES = {"ready", "retry", "scheduled", "limited", "held", "failed", "cleanup"}
# Many jobs share each of these items, so a later version of one would stop them all.
_SHARED = ("pauses", "watch", "notes", "unhandled", "losses", "rate", "refusals", "occupancy")
# 0.2.0 drops these fields of an attempt when it rewrites the job. They only inform people and decide nothing, so that
# loss is better than a later version, which would stop 0.2.0 from running the job at all.
_MAY_BE_DROPPED = {"history": {"note", "wait"}}


def faults_in(item):
    """What in this item 0.2.0 would erase or stumble over."""
    kind = attributes.kind_of(item)
    is_in_its_index = "due_sk" in item and item["due_sk"]["S"] <= "~"
    if attributes.version(item) > 2:
        is_shared = kind in _SHARED or item["pk"]["S"].startswith("lock#handler#")
        # A first claim keeps the entry of the event's arrival. 0.2.0 passes over a few such entries.
        is_first_claim = item.get("status") == {"S": "processing"} and "woken_at" not in item
        return ["a later version"] if is_shared or (is_in_its_index and not is_first_claim) else []
    shapes = _SHAPES.get(kind, {})
    values = attributes.plain({name: item[name] for name in shapes if name in item})
    faults = [
        fault
        for name, value in values.items()
        for fault in _misfits(shapes[name], value, _MAY_BE_DROPPED.get(name, set()))
    ]
    if is_in_its_index:
        lane, *rest = item["due_sk"]["S"].split("#")
        if lane.removeprefix("job-") not in _LANES or len(rest) != 2:
            faults.append(item["due_sk"]["S"])
    return faults


def _misfits(shape, value, may_be_dropped=frozenset()):
    match shape:
        case {"one_of": words} if value not in words:
            yield value
        case {"length": length}:
            yield from value[length:]
        case {"each": inner}:
            for each in value.values() if isinstance(value, dict) else value:
                yield from _misfits(inner, each, may_be_dropped)
        case {"fields": fields}:
            yield from value.keys() - fields.keys() - may_be_dropped
            for name in value.keys() & fields.keys():
                yield from _misfits(fields[name], value[name])
