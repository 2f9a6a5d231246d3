"""Sifts many jobs by their status, without fetching their payloads."""

from collections.abc import Sequence
from functools import partial

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import LARGEST_BATCH, Table
from webhook_inbox.chunks import chunks
from webhook_inbox.model.statuses import Status
from webhook_inbox.runtime.parallel import fan_out


def may_have(table: Table, keys: Sequence[str], status: Status) -> list[str]:
    """The keys, less those of the jobs that were seen with another status."""
    batches = list(chunks(keys, LARGEST_BATCH))
    ruled_out = set[str]().union(*fan_out(partial(_of_another_status, table, status), batches))
    return [key for key in keys if key not in ruled_out]


def _of_another_status(table: Table, status: Status, keys: Sequence[str]) -> set[str]:
    """What a throttled table leaves unread is not asked for again, since it is merely not ruled out."""
    wanted = {
        "Keys": list(map(attributes.key_of_job, keys)),
        "ProjectionExpression": "pk, sk, #status",
        "ExpressionAttributeNames": {"#status": "status"},
        "ConsistentRead": True,
    }
    found = table.client.batch_get_item(RequestItems={table.name: wanted})["Responses"].get(table.name, ())
    jobs = map(attributes.plain, found)
    return {attributes.job_key(job["pk"], job["sk"]) for job in jobs if job.get("status") != status}
