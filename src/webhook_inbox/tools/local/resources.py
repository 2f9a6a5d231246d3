"""Creates in the emulator what `sam deploy` would create in AWS, with the tables as template.yaml has them."""

import secrets
from collections.abc import Iterable
from typing import Any

from webhook_inbox.aws.clients import Clients
from webhook_inbox.errors import ConfigError
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.isolation import REGION

ACCOUNT = "123456789012"  # moto's
# The names of all the inbox's own tables start with this, as they start with STACK.events in AWS.
TABLE = "local.events"
# A secret that only local mode has. It says what each key and handler secret was made from.
ORIGINS = "local-origins"
# So is this. It has the keys of the receiver under `sam local invoke`.
CONTAINER_KEYS = "local-container-keys"
_TABLE_SHAPE = ("AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes", "LocalSecondaryIndexes")
_INDEX_SHAPE = ("IndexName", "KeySchema", "Projection")
_SIMPLE_KEY = {"Name": "id", "Type": "String"}


def local_stack(environment: str, base_url: str) -> Stack:
    return Stack(
        name="local",
        environment=environment,
        table=TABLE,
        bucket="local-bodies",
        keys="local-keys",
        canary_key="local-canary",
        handler_secrets="local-handler-secrets",
        topic=f"arn:aws:sns:{REGION}:{ACCOUNT}:local-alarms",
        base_url=base_url,
        queue=f"http://127.0.0.1/{ACCOUNT}/local-run-queue",
    )


def properties(template: dict[str, Any], logical_id: str) -> dict[str, Any]:
    try:
        return dict(template["Resources"][logical_id]["Properties"])
    except KeyError:
        raise ConfigError(f"template.yaml has no resource {logical_id}, which the inbox needs. Put it back.") from None


def provision(clients: Clients, template: dict[str, Any], environment: str, base_url: str) -> Stack:
    stack, table = local_stack(environment, base_url), properties(template, "Table")
    clients("dynamodb").create_table(TableName=stack.table, **shape(table))
    clients("sns").create_topic(Name=stack.topic.rpartition(":")[2])
    clients("s3").create_bucket(Bucket=stack.bucket)
    for name in (stack.keys, stack.handler_secrets, ORIGINS, CONTAINER_KEYS):
        clients("secretsmanager").create_secret(Name=name)
    clients("secretsmanager").create_secret(Name=stack.canary_key, SecretString=secrets.token_hex())
    return stack


def stand_in_name(logical_id: str, resource: dict[str, Any]) -> str:
    """Never the deployed name, so that nothing local can be taken for the real thing."""
    declared = resource.get("Properties", {})
    is_fifo = str(declared.get("FifoQueue", declared.get("FifoTopic"))).lower() == "true"
    return f"local-own-{logical_id.lower()}{'.fifo' * is_fifo}"


def create_stand_ins(clients: Clients, template: dict[str, Any], logical_ids: Iterable[str]) -> None:
    """An empty table, bucket, queue or topic for each of the user's own that does not have one yet."""
    for logical_id in logical_ids:
        resource = template["Resources"][logical_id]
        name, declared = stand_in_name(logical_id, resource), resource.get("Properties", {})
        fifo = name.endswith(".fifo")
        match resource["Type"]:
            case "AWS::S3::Bucket":
                clients("s3").create_bucket(Bucket=name)
            case "AWS::SQS::Queue":
                clients("sqs").create_queue(QueueName=name, Attributes={"FifoQueue": "true"} if fifo else {})
            case "AWS::SNS::Topic":
                clients("sns").create_topic(Name=name, Attributes={"FifoTopic": "true"} if fifo else {})
            case _ if name not in clients("dynamodb").list_tables()["TableNames"]:
                clients("dynamodb").create_table(TableName=name, **shape(declared))


def shape(table: dict[str, Any]) -> dict[str, Any]:
    """Keys and indexes, without capacity or encryption."""
    if "KeySchema" not in table:  # SAM's SimpleTable
        key = table.get("PrimaryKey", _SIMPLE_KEY)
        table = {
            "KeySchema": [{"AttributeName": key["Name"], "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": key["Name"], "AttributeType": key["Type"][0]}],
        }
    kept = {name: table[name] for name in _TABLE_SHAPE if name in table}
    if indexes := kept.get("GlobalSecondaryIndexes"):
        kept["GlobalSecondaryIndexes"] = [{name: index[name] for name in _INDEX_SHAPE} for index in indexes]
    return kept | {"BillingMode": "PAY_PER_REQUEST"}
