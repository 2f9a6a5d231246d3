"""What each release stored, as its own code wrote it. These files never change, and every release must open them."""

import base64
import json
from pathlib import Path

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import EntityLease, Lease, StepMark

_LEASES = {"object": EntityLease, "step": StepMark, "handler": Lease}


def load(version):
    return json.loads((Path(__file__).parent / f"format-{version}.json").read_text())


def stored_items(stored):
    for item in stored["items"]:
        body = {"body": {"B": base64.b64decode(item["body"]["B"])}} if "body" in item else {}
        yield item | body


def restore(inbox, stored):
    """Give the inbox the release's items, objects and secrets, and set its clock to when they were stored."""
    operator = inbox.engine.operator
    inbox.clock.offset += stored["now"] - inbox.clock()
    for item in stored_items(stored):
        operator.table.client.put_item(TableName=operator.table.name, Item=item)
    for key, data in stored["objects"].items():
        operator.store.bucket.put(key, base64.b64decode(data))
    for name, text in stored["secrets"].items():
        if secret := getattr(operator.stack, name):  # Local mode has no secret for the chat webhook.
            Secret(operator.clients, secret).change(lambda _, text=text: text)


def assert_read_whole(kinds, item):
    """Check that the item is written back unchanged. `kinds` has the classes of all but events, jobs and leases."""
    kind = attributes.kind_of(item)
    if kind == "lock":
        decoded = attributes.decode(_LEASES[item["pk"]["S"].split("#")[1]], item)
    elif attributes.holds_a_job(item):
        decoded = attributes.decode(Job, item)
    else:
        decoded = attributes.decode((kinds | {"event": EventRecord})[kind], item)
    if kind in ("lock", "job", "event"):
        assert not (getattr(decoded, "folded_into", None) or decoded).unknown
    expected = attributes.plain(item)
    if (
        kind == "lock" and expected.get("lease_until") == 0
    ):  # 0.2.0 wrote this for a free lease, and reads its absence the same way.
        del expected["lease_until"]
    if kind == "watch":  # Only 0.1.0 read these counts, which have had items of their own since.
        for source in expected["sources"].values():
            for name in ("refusals", "first_refused_at", "last_refused_at"):
                source.pop(name, None)
    # An audit entry's sort key is added as it is stored.
    assert attributes.plain(attributes.encode(decoded) | {"sk": item["sk"]}) == expected
