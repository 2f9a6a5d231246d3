"""Sends each call of a flow to the simulation's services and to moto. Their answers must agree."""

import io
from contextlib import nullcontext

import pytest
from botocore.exceptions import ClientError

from tests.proof.flows import FLOWS
from tests.proof.shop import CONFIG, Shop
from tests.proof.world import STACK, TEMPLATE, World
from webhook_inbox.aws.clients import error_code
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.tools.local import emulator
from webhook_inbox.tools.local.resources import provision

# These flows together make every kind of call.
QUICK = (
    "erase",
    "replay_in_bulk",
    "replay_with_an_added_handler",
    "process_delay",
    "receive_forgery",
    "set_and_retire_keys",
)


def gist(reply):
    """Return the parts of a reply that the product reads."""
    found = [item for items in reply.get("Responses", {}).values() for item in items]
    items = [reply[name] for name in ("Item", "Attributes") if "pk" in reply.get(name, ())] + reply.get("Items", [])
    return {
        "items": list(map(attributes.plain, items + sorted(found, key=lambda item: item["pk"]["S"]))),
        "keys": [(entry["Key"], entry["Size"]) for entry in reply.get("Contents", ())],
        "body": reply["Body"].read() if "Body" in reply else None,
        "secret": (reply["SecretString"], reply["VersionId"]) if "SecretString" in reply else None,
        "sent": [entry["Id"] for entry in reply.get("Successful", ())],
        "truncated": reply.get("IsTruncated", False),
    }


def answer(call, ask):
    try:
        reply = ask()
    except ClientError as error:
        return error, (error_code(error), [each["Code"] for each in error.response.get("CancellationReasons", ())])
    said = gist(reply)
    if call.operation == "scan":
        said["items"].sort(key=lambda item: (item["pk"], item["sk"]))
    return reply | ({"Body": io.BytesIO(said["body"])} if "Body" in reply else {}), said


@pytest.fixture
def moto():
    emulator.shared().reset()
    clients = emulator.EmulatorClients(emulator.shared())
    provision(clients, TEMPLATE, STACK.environment, STACK.base_url)
    emulator.shared().tables.clear()  # Calls to the inbox's table now reach its twin in moto.
    clients("sqs").create_queue(QueueName=STACK.queue.rpartition("/")[2])
    clients("secretsmanager").delete_secret(SecretId=STACK.canary_key, ForceDeleteWithoutRecovery=True)
    clients("secretsmanager").create_secret(Name=STACK.canary_key)
    return clients


@pytest.mark.parametrize(
    "flow",
    [
        *QUICK,
        *(
            pytest.param(name, marks=pytest.mark.soak)
            for name in ("watch", "process_steps", "process_debounce", "discard")
        ),
    ],
)
def test_the_model_answers_as_moto_does(moto, flow):
    answers = []
    with World(CONFIG) as world:
        apply = world.network.apply

        def ask_both(call):
            reply, ours = answer(call, lambda: apply(call))
            if isinstance(reply, ClientError) and "TransactionConflict" in str(ours):  # moto has no conflicts.
                raise reply
            _, theirs = answer(call, lambda: getattr(moto(call.service), call.operation)(**call.parameters))
            answers.append((call.operation, ours, theirs))
            if isinstance(reply, ClientError):
                raise reply
            return reply

        world.network.apply = ask_both
        FLOWS[flow](Shop(world), lambda role: nullcontext())
    assert answers
    for operation, ours, theirs in answers:
        assert ours == theirs, operation
