"""The audit trail. People write it, so one partition is enough, and its sort key is the time."""

from collections.abc import Iterator

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model import versions
from webhook_inbox.model.audit import PARTITION, AuditEntry
from webhook_inbox.model.item import random_id


def append(table: Table, entry: AuditEntry) -> None:
    sort_key = f"{_sortable(entry.at)}#{random_id()}"
    table.client.put_item(TableName=table.name, Item=attributes.encode(entry) | {"sk": {"S": sort_key}})


def between(table: Table, since: float, until: float) -> Iterator[AuditEntry]:
    """Latest first, with both times included. An entry of a later format is passed over."""
    if since > until:  # DynamoDB refuses such a range.
        return
    bounds = {":pk": PARTITION, ":since": _sortable(since), ":until": f"{_sortable(until)}~"}
    pages = table.client.get_paginator("query").paginate(
        TableName=table.name,
        KeyConditionExpression="pk = :pk AND sk BETWEEN :since AND :until",
        ExpressionAttributeValues={name: {"S": value} for name, value in bounds.items()},
        ScanIndexForward=False,
        ConsistentRead=True,
    )
    for item in (item for page in pages for item in page["Items"]):
        if attributes.version(item) <= versions.LATEST["item"]:
            yield attributes.decode(AuditEntry, item)


def _sortable(time: float) -> str:
    return f"{time:019.6f}"
