"""The denials that SECURITY.md promises, and checks that the evaluator is told enough to find one."""

import copy
from functools import partial
from typing import get_args

import pytest

from tests.policy.deployment import ALERTS_SECRET, DEPLOYMENT, FOR_PEOPLE, KMS_KEY, Deployment, arn
from tests.policy.permissions import CONDITION_KEYS, Call, Permission, permissions_for
from tests.policy.test_sweep_flows import denials, record
from tests.proof.world import STACK, TEMPLATE
from webhook_inbox.alerts.chat import ChatState
from webhook_inbox.model.control import Pauses, SourcePolicies, WatchdogState
from webhook_inbox.model.erasures import ErasureProgress
from webhook_inbox.model.tenants import Action, TenantPause, TenantRequest
from webhook_inbox.quarantine.counters import Refusals
from webhook_inbox.quarantine.store import Recheck
from webhook_inbox.tenants.keys import TenantKeys
from webhook_inbox.tenants.registry import SETTINGS
from webhook_inbox.tools.admin.audit import PARTITION
from webhook_inbox.watchdog.oversized import OversizedSearch

pytestmark = pytest.mark.policy

EVERYONE = {*DEPLOYMENT.functions, *DEPLOYMENT.offered}
EVENT = "event#shop#1"
WATCHDOGS_STATE = [
    kind().pk for kind in (ChatState, OversizedSearch, SourcePolicies, Pauses, ErasureProgress, Refusals, WatchdogState)
]
WATCHDOGS_STATE += [Recheck.of("shop").pk, "control#paths#shop", TenantPause.of("shop", "acme").pk]
KEYS = TenantKeys.of("shop", "acme").pk
ERASURE, REMOVAL, RECHECK = (TenantRequest.of(action, "shop", "acme").pk for action in get_args(Action))


def on_table(operation, pk=None, **parameters):
    key = {"Key": {"pk": {"S": pk}}} if pk else {}
    return Call("dynamodb", operation, {"TableName": STACK.table} | key | parameters)


def in_transaction(verb, pk):
    parts = [{verb: on_table(verb, each).parameters} for each in (EVENT, pk)]
    return Call("dynamodb", "TransactWriteItems", {"TransactItems": parts})


def query(pk):
    return {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": pk}}}


def on_tenants(operation, pk=None, **parameters):
    return on_table(operation, pk, TableName=STACK.tenant_table, **parameters)


def reads_of_keys():
    """Name each way to read a tenant's keys. A batch and a transaction also name an item that is no secret."""
    both = [on_tenants("GetItem", pk).parameters for pk in (ERASURE, KEYS)]
    batch = {STACK.tenant_table: {"Keys": [each["Key"] for each in both]}}
    return {
        "GetItem": on_tenants("GetItem", KEYS),
        "TransactGetItems": Call("dynamodb", "TransactGetItems", {"TransactItems": [{"Get": each} for each in both]}),
        "BatchGetItem": Call("dynamodb", "BatchGetItem", {"RequestItems": batch}),
        "Query": on_tenants("Query", **query(KEYS)),
        "Query of the index": on_tenants("Query", **query("0"), IndexName="due"),
        "Scan": on_tenants("Scan"),
        "Scan of the index": on_tenants("Scan", IndexName="due"),
        "PartiQLSelect": on_tenants("PartiQLSelect"),
        "ExportTableToPointInTime": on_tenants("ExportTableToPointInTime"),
        "RestoreTableToPointInTime": on_tenants("RestoreTableToPointInTime"),
    }


def writes_of(pk):
    writes = [on_tenants(f"{verb}Item", pk) for verb in ("Put", "Update", "Delete", "ConditionCheck", "BatchWrite")]
    writes += [on_tenants(f"PartiQL{verb}", pk) for verb in ("Insert", "Update", "Delete")]
    parts = [{"Put": on_tenants("PutItem", each).parameters} for each in (ERASURE, pk)]
    return [*writes, Call("dynamodb", "TransactWriteItems", {"TransactItems": parts})]


def allowed(evaluator, deployment, call):
    return {who for who in EVERYONE if not evaluator.denials(deployment, who, call)}


def on_object(operation, key):
    return Call("s3", operation, {"Bucket": STACK.bucket, "Key": key})


def on_secret(operation, name, **parameters):
    return Call("secretsmanager", operation, {"SecretId": name} | parameters)


@pytest.fixture
def who_may(evaluator):
    return partial(allowed, evaluator, DEPLOYMENT)


@pytest.mark.parametrize("stage", ["AWSCURRENT", "AWSPREVIOUS"])
@pytest.mark.parametrize(
    ("name", "readers"),
    [
        (STACK.keys, {"Receiver", "Watchdog", "OperatorPolicy"}),
        (STACK.canary_key, {"Receiver", "Watchdog", "OperatorPolicy"}),
        (STACK.handler_secrets, {"Processor", "OperatorPolicy"}),
        (ALERTS_SECRET, {"Notifier"}),
    ],
)
def test_a_secret_is_read_only_by_those_who_need_it_and_changed_only_by_operators(who_may, name, readers, stage):
    assert who_may(on_secret("GetSecretValue", name, VersionStage=stage)) == readers
    assert who_may(on_secret("PutSecretValue", name)) <= {"OperatorPolicy"}
    assert who_may(on_secret("UpdateSecretVersionStage", name, VersionStage=stage)) <= {"OperatorPolicy"}


def test_neither_handlers_nor_readers_can_read_the_quarantine(who_may):
    assert who_may(on_object("GetObject", "quarantine/shop/1")) == {"Watchdog", "OperatorPolicy"}


@pytest.mark.parametrize("pk", [PARTITION, *WATCHDOGS_STATE])
def test_neither_handlers_nor_the_receiver_can_write_the_watchdogs_state_or_the_audit_trail(who_may, pk):
    writes = [on_table(f"{verb}Item", pk) for verb in ("Put", "Update", "Delete")]
    writes += [in_transaction(verb, pk) for verb in ("Put", "Update", "Delete")]
    writes += [on_table(operation) for operation in ("BatchWriteItem", "PartiQLInsert", "PartiQLUpdate")]
    assert not {"Processor", "Receiver", "ReaderPolicy"} & set().union(*map(who_may, writes))


def test_the_receiver_can_neither_list_nor_search_events_nor_read_the_bucket(evaluator):
    reads = [
        on_table("Scan"),
        on_table("Query", **query(EVENT)),
        on_table("Query", **query(EVENT), IndexName="timeline"),
        on_table("Query", **query(EVENT), IndexName="tenant"),
        on_table("GetItem", EVENT),
        on_table("BatchGetItem", EVENT),
        on_table("UpdateItem", EVENT, ReturnValues="ALL_OLD"),
        Call("s3", "ListObjectsV2", {"Bucket": STACK.bucket, "Prefix": "bodies/"}),
        *(on_object("GetObject", f"{folder}/1") for folder in ("bodies", "spool", "quarantine", "erasures")),
    ]
    needed = [permission for call in reads for permission in permissions_for(call)]
    assert [each for each in needed if evaluator.allows(DEPLOYMENT, "Receiver", each)] == []
    assert all(evaluator.allows(DEPLOYMENT, "OperatorPolicy", each) for each in needed)


def test_a_reader_can_change_nothing(who_may):
    changes = [
        on_table("PutItem", EVENT),
        on_table("UpdateItem", EVENT),
        on_object("PutObject", "bodies/1"),
        on_object("DeleteObject", "bodies/1"),
        Call("sns", "Publish", {"TopicArn": STACK.topic}),
    ]
    assert [who_may(call) & set(FOR_PEOPLE) for call in changes] == [{"OperatorPolicy"}] * len(changes)


# These stacks have no KMS key, so that only the table's own permissions can cause a denial.
@pytest.fixture(scope="module", params=["false", "true"], ids="HandlersMayEraseTenants={}".format)
def keyless(request):
    return Deployment(HandlersMayEraseTenants=request.param)


def test_neither_handlers_nor_readers_nor_erasers_can_read_a_tenants_keys(evaluator, keyless):
    trusted = {"Watchdog", "OperatorPolicy", "TenantPolicy"}
    readers = {way: who for way, call in reads_of_keys().items() if (who := allowed(evaluator, keyless, call))}
    assert readers == {
        "GetItem": trusted | {"Receiver"},
        "TransactGetItems": trusted | {"Receiver"},
        "BatchGetItem": {"Watchdog", "OperatorPolicy"},
        "Query": trusted,
        "Query of the index": {"Watchdog"},
    }


@pytest.mark.parametrize(
    ("pk", "others"), [(KEYS, set()), (SETTINGS, {"Watchdog"}), (REMOVAL, {"Watchdog"}), (RECHECK, {"Watchdog"})]
)
def test_only_operators_and_the_application_can_write_keys_and_an_eraser_nothing_but_erasures(
    evaluator, keyless, pk, others
):
    writers = set().union(*(allowed(evaluator, keyless, call) for call in writes_of(pk)))
    assert writers == {"OperatorPolicy", "TenantPolicy"} | others


@pytest.mark.parametrize(("parameter", "handlers"), [("false", set()), ("true", {"Processor"})])
def test_handlers_can_request_an_erasure_only_if_the_parameter_says_so(evaluator, parameter, handlers):
    deployment = Deployment(HandlersMayEraseTenants=parameter)
    writers = set().union(*(allowed(evaluator, deployment, call) for call in writes_of(ERASURE)))
    assert writers == {"Watchdog", "OperatorPolicy", "TenantPolicy", "ErasurePolicy"} | handlers


@pytest.mark.parametrize("policy", ["TenantPolicy", "ErasurePolicy"])
def test_an_applications_policy_reaches_nothing_but_the_tenant_table(evaluator, policy):
    calls = [
        *(on_table(f"{verb}Item", pk) for verb in ("Get", "BatchGet", "Put", "Update") for pk in (EVENT, ERASURE)),
        *(on_table("Query", **query(SETTINGS), **index) for index in ({}, {"IndexName": "tenant"})),
        on_table("Scan"),
        *(on_object(f"{verb}Object", "bodies/1") for verb in ("Get", "Put", "Delete")),
        *(on_secret(f"{verb}SecretValue", STACK.keys) for verb in ("Get", "Put")),
        Call("sqs", "GetQueueAttributes", {"QueueUrl": STACK.queue}),
        Call("sns", "Publish", {"TopicArn": STACK.topic}),
        Call("cloudformation", "DescribeStacks", {"StackName": STACK.name}),
    ]
    needed = [permission for call in calls for permission in permissions_for(call, has_key=True)]
    assert [each for each in needed if evaluator.allows(DEPLOYMENT, policy, each)] == []
    assert all(evaluator.allows(DEPLOYMENT, "OperatorPolicy", each) for each in needed)


def test_nobody_can_read_the_data_of_a_stack_with_a_similar_name(who_may):
    assert who_may(on_table("GetItem", EVENT, TableName="local-2.events")) == set()
    assert who_may(on_table("GetItem", ERASURE, TableName="local-2.tenants")) == set()
    assert who_may(Call("s3", "GetObject", {"Bucket": f"{STACK.bucket}-2", "Key": "bodies/1"})) == set()
    assert who_may(on_secret("GetSecretValue", f"{STACK.keys}-2")) == set()


def test_the_bucket_refuses_plain_http(evaluator):
    read, _ = permissions_for(on_object("GetObject", "bodies/1"))
    assert evaluator.allows(DEPLOYMENT, "OperatorPolicy", read)
    assert not evaluator.allows(DEPLOYMENT, "OperatorPolicy", read._replace(context={"aws:SecureTransport": "false"}))


@pytest.mark.parametrize(("gateway", "api"), [("rest", "RestApi"), ("http", "HttpApi")])
def test_only_the_stacks_own_gateway_may_invoke_a_function_and_only_the_receiver(evaluator, gateway, api):
    deployment = Deployment(Gateway=gateway)

    def may_invoke(api, function):
        source = {"aws:SourceArn": arn("execute-api", f"{api}/hooks/POST/shop")}
        permission = Permission("lambda:InvokeFunction", arn("lambda", f"function:{function}"), source)
        return evaluator.allows(deployment, "apigateway.amazonaws.com", permission)

    assert [function for function in deployment.functions if may_invoke(api, function)] == ["Receiver"]
    assert not may_invoke("AnotherApi", "Receiver")


# The tests below check that the evaluator is told enough to find a denial.


@pytest.mark.parametrize(
    ("flow", "condition", "action"),
    [
        ("receive", {"ForAnyValue:StringLike": {"dynamodb:LeadingKeys": "event#*"}}, "dynamodb:PutItem"),
        ("receive_forgery", {"ForAnyValue:StringLike": {"dynamodb:Attributes": "refused:*"}}, "dynamodb:UpdateItem"),
        ("receive_unsigned_id", {"StringEquals": {"dynamodb:ReturnValues": "ALL_NEW"}}, "dynamodb:UpdateItem"),
        ("replay_a_failed_job", {"StringLike": {"dynamodb:EnclosingOperation": "Transact*"}}, "dynamodb:PutItem"),
        ("watch", {"StringEquals": {"dynamodb:Select": "ALL_PROJECTED_ATTRIBUTES"}}, "dynamodb:Query"),
        ("watch", {"StringEquals": {"s3:prefix": "spool/"}}, "s3:ListBucket"),
        ("receive", {"StringEquals": {"secretsmanager:VersionStage": "AWSCURRENT"}}, "secretsmanager:GetSecretValue"),
        ("receive", {"StringLike": {"kms:ViaService": "dynamodb.*"}}, "kms:Decrypt"),
    ],
)
def test_a_denial_that_is_planted_on_a_condition_key_is_found(evaluator, flow, condition, action):
    template = copy.deepcopy(TEMPLATE)
    for policy in ("KeyPolicy", "OperatorPolicy"):  # Every function's role has KeyPolicy.
        statements = template["Resources"][policy]["Properties"]["PolicyDocument"]["Statement"]
        statements.append({"Effect": "Deny", "Action": action, "Resource": "*", "Condition": condition})
    denied = denials(evaluator, Deployment(template, KmsKeyArn=KMS_KEY), record(flow)[0])
    assert {permission.action for _, permission in denied} == {action}


def test_an_erasure_policy_without_its_conditions_is_found_to_give_handlers_the_keys(evaluator):
    template = copy.deepcopy(TEMPLATE)
    for statement in template["Resources"]["ErasurePolicy"]["Properties"]["PolicyDocument"]["Statement"]:
        del statement["Condition"]
    loosened = Deployment(template, HandlersMayEraseTenants="true")
    ways = [way for way, call in reads_of_keys().items() if "Processor" in allowed(evaluator, loosened, call)]
    assert ways == ["GetItem", "TransactGetItems", "Query"]
    assert "Processor" in allowed(evaluator, loosened, on_tenants("PutItem", KEYS))


def test_a_misspelt_condition_key_is_an_error(evaluator):
    [put] = permissions_for(on_table("PutItem", PARTITION))
    with pytest.raises(AssertionError, match="ignoredContextKeys"):
        evaluator.allows(DEPLOYMENT, "Receiver", put._replace(context={"dynamodb:LeadingKey": [PARTITION]}))


def test_the_template_tests_no_condition_key_that_the_evaluator_is_not_given():
    """Only a table's encryption context is given. The others only let an earlier KMS key be used.

    tests/test_template.py checks that.
    """
    policies = [each["policy"] for policies in DEPLOYMENT.identity_policies.values() for each in policies]
    policies.append(DEPLOYMENT.resource_policy(f"arn:aws:s3:::{STACK.bucket}"))
    conditions = [statement.get("Condition", {}) for policy in policies for statement in policy["Statement"]]
    tested = {key for condition in conditions for values in condition.values() for key in values}
    assert {key for key in tested if not key.startswith("kms:EncryptionContext:")} <= CONDITION_KEYS


def test_the_template_has_no_resource_policy_that_the_evaluator_is_not_given():
    resources = TEMPLATE["Resources"].values()
    kinds = {each["Type"] for each in resources if each["Type"].endswith(("Policy", "Permission"))}
    assert kinds == {"AWS::IAM::ManagedPolicy", "AWS::S3::BucketPolicy", "AWS::Lambda::Permission"}
    assert not any("ResourcePolicy" in each.get("Properties", {}) for each in resources)
