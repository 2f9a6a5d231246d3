"""Notes an offered key with an update in place, because the receiver has no permission to read the table."""

from botocore.exceptions import ClientError

from webhook_inbox.aws.clients import error_code
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model.candidates import MOST_CANDIDATES, candidates_key
from webhook_inbox.model.item import random_id


def offer(table: Table, source: str, secret: str, now: float) -> None:
    """Add a key to the source's candidates, but only while `inbox connect` is waiting and does not have it yet."""
    is_wanted = "attribute_not_exists(offered) OR (size(offered) < :most AND NOT contains(offered, :secret))"
    try:
        table.client.update_item(
            TableName=table.name,
            Key=attributes.key(candidates_key(source)),
            UpdateExpression="SET rev = :rev, offered = list_append(if_not_exists(offered, :none), :new)",
            ConditionExpression=f"v = :v AND waits_until > :now AND ({is_wanted})",
            ExpressionAttributeValues={
                ":v": {"N": "2"},
                ":rev": {"S": random_id()},
                ":now": {"N": repr(now)},
                ":most": {"N": str(MOST_CANDIDATES)},
                ":secret": {"S": secret},
                ":none": {"L": []},
                ":new": {"L": [{"S": secret}]},
            },
        )
    except ClientError as error:
        if error_code(error) != "ConditionalCheckFailedException":
            raise
