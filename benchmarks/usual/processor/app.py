"""The processor that Powertools' documentation leads to. It spares itself a write of the event's status."""

import json
import os
import time

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.idempotency import DynamoDBPersistenceLayer, IdempotencyConfig, idempotent_function

logger = Logger(service="processor")
processor = BatchProcessor(event_type=EventType.DynamoDBStreams)
store = DynamoDBPersistenceLayer(table_name=os.environ["IDEMPOTENCY_TABLE"], key_attr="pk")
config = IdempotencyConfig(event_key_jmespath="id", expires_after_seconds=30 * 24 * 3600)


@idempotent_function(data_keyword_argument="event", persistence_store=store, config=config)
def handle(event):
    """The user's work."""
    if event["type"] == "takes.a.second":
        time.sleep(1)


@idempotent_function(data_keyword_argument="event", persistence_store=store, config=config)
def handle_too(event):
    """A second piece of work, which succeeds or fails by itself."""


def process(record):
    event = json.loads(record.dynamodb.new_image["payload"])
    handle(event=event)
    logger.info("done", extra={"id": event["id"]})
    if event["type"] == "with.two.names":
        handle_too(event=event)
        logger.info("done", extra={"id": event["id"]})


@logger.inject_lambda_context
def handler(event, context):
    config.register_lambda_context(context)
    return process_partial_response(event=event, record_handler=process, processor=processor, context=context)
