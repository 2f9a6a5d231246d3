"""The template's versions, and its properties that guard against a leak or a loss and that no emulator can show.

The emulators enforce no IAM, replace no resource and send no alarm. `sam validate --lint` checks the template's form,
tests/deploy runs it, tests/policy evaluates its policies, and test_alarms.py evaluates its alarms.
"""

import json
import re
from graphlib import TopologicalSorter
from importlib import metadata
from pathlib import Path

import pytest

from webhook_inbox.runtime.stack import tenant_table_of
from webhook_inbox.tools.project import Project

TEMPLATE = Project(Path(__file__).parents[1]).template()
RESOURCES = TEMPLATE["Resources"]


def of_type(kind):
    return {name: resource["Properties"] for name, resource in RESOURCES.items() if resource["Type"] == kind}


def statements(name, effect="Allow"):
    properties = RESOURCES[name]["Properties"]
    [policy] = properties.get("Policies", [properties])
    written = policy["PolicyDocument"]["Statement"]
    branches = (branch for statement in written for branch in statement.get("Fn::If", ["", statement])[1:])
    return [branch for branch in branches if branch.get("Effect") == effect]


def listed(value):
    return value if isinstance(value, list) else [value]


def actions(name):
    return {action for statement in statements(name) for action in listed(statement["Action"])}


def allowing(name, action):
    [statement] = [each for each in statements(name) if action in listed(each["Action"])]
    return statement


def test_both_of_its_versions_are_the_librarys():
    assert TEMPLATE["Metadata"]["WebhookInbox"]["Version"] == metadata.version("webhook-inbox")
    assert TEMPLATE["Outputs"]["LibraryVersion"]["Value"] == metadata.version("webhook-inbox")


@pytest.mark.parametrize("name", ["Table", "TenantTable", "Bucket", "KeysSecret", "HandlerSecrets"])
def test_the_data_outlives_the_stack(name):
    assert RESOURCES[name]["DeletionPolicy"] == "RetainExceptOnCreate"
    assert RESOURCES[name]["UpdateReplacePolicy"] == "Retain"


def test_no_stack_is_created_without_being_told_its_environment():
    """`sam deploy --parameter-overrides` drops samconfig.toml's, and a default would stand in for them unseen."""
    assert "Default" not in TEMPLATE["Parameters"]["Environment"]


def test_cloudformation_cannot_replace_the_table():
    assert RESOURCES["Table"]["Properties"]["TableName"] == {"Fn::Sub": "${AWS::StackName}.events"}


def test_tenants_keys_are_backed_up_and_on_no_stream():
    table = RESOURCES["TenantTable"]["Properties"]
    assert table["TableName"] == {"Fn::Sub": tenant_table_of("${AWS::StackName}")}
    assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}
    assert "StreamSpecification" not in table


def test_the_bucket_neither_expires_bodies_nor_keeps_erased_ones():
    bucket = RESOURCES["Bucket"]["Properties"]
    assert "VersioningConfiguration" not in bucket
    days = {rule["Prefix"]: rule["ExpirationInDays"] for rule in bucket["LifecycleConfiguration"]["Rules"]}
    assert days.keys() == {"quarantine/", "erasures/"}
    assert days["erasures/"] > 35  # The table's backups


@pytest.mark.parametrize("name", ["ProcessorRole", "ReaderPolicy"])
def test_handlers_and_readers_cannot_read_the_quarantine(name):
    written = [each.get("Fn::Sub", "") for each in listed(allowing(name, "s3:GetObject")["Resource"])]
    objects = {each.removeprefix("${Bucket.Arn}/") for each in written if each.startswith("${Bucket.Arn}/")}
    assert {"bodies/*"} <= objects <= {"bodies/*", "spool/*"}


def test_a_queued_job_is_not_handed_out_again_while_it_may_still_run():
    assert RESOURCES["RunQueue"]["Properties"]["VisibilityTimeout"] > RESOURCES["Processor"]["Properties"]["Timeout"]


@pytest.mark.parametrize("name", ["KeysSecret", "HandlerSecrets", "AlertsSecret"])
def test_no_deploy_writes_over_an_operators_secret(name):
    assert not {"SecretString", "GenerateSecretString"} & RESOURCES[name]["Properties"].keys()


def test_the_processor_is_updated_before_the_receiver():
    assert RESOURCES["Receiver"]["DependsOn"] == "Processor"


def needed_by(resource):
    named = re.findall(r'(?:"Ref": "|"Fn::GetAtt": "|\$\{)(\w+)', json.dumps(resource))
    return RESOURCES.keys() & {*named, *listed(resource.get("DependsOn", []))}


def test_no_resource_waits_for_itself():
    """The linter misses a circle through DependsOn, as when the processor is told the gateway's id."""
    graph = {name: needed_by(resource) for name, resource in RESOURCES.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("Processor") < order.index("Receiver") < order.index("RestApi") < order.index("Watchdog")


def test_the_stream_is_not_read_before_the_processor_may_decrypt_it():
    assert RESOURCES["ProcessorMapping"]["DependsOn"] == "KeyPolicy"


def test_no_rule_reads_a_list():
    """Every deploy evaluates the rules, no emulator does, and AWS's guide has no example with a list parameter."""
    lists = [name for name, parameter in TEMPLATE["Parameters"].items() if "List" in parameter["Type"]]
    assert [name for name in lists if str({"Ref": name}) in str(TEMPLATE["Rules"])] == []


def test_the_stream_misses_no_event_and_no_record_blocks_it():
    mapping = RESOURCES["ProcessorMapping"]["Properties"]
    assert mapping["StartingPosition"] == "TRIM_HORIZON"
    assert 0 <= mapping["MaximumRetryAttempts"] <= 3


def test_the_receiver_has_no_action_that_lists_or_searches_events():
    data = {action for action in actions("ReceiverRole") if action.startswith(("dynamodb", "s3"))}
    assert data == {"dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:UpdateItem", "s3:PutObject"}
    assert allowing("ReceiverRole", "dynamodb:GetItem")["Resource"]["Fn::Sub"].endswith(".tenants")
    put, update = (allowing("ReceiverRole", f"dynamodb:{verb}Item")["Condition"] for verb in ("Put", "Update"))
    assert put == {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["event#*"]}}
    assert update["ForAllValues:StringLike"] == {"dynamodb:LeadingKeys": ["marker#*", "refusals#*", "candidate#*"]}


def test_handlers_cannot_read_signing_keys():
    assert allowing("ProcessorRole", "secretsmanager:GetSecretValue")["Resource"] == {"Fn::GetAtt": "HandlerSecrets.Id"}


def test_a_reader_gets_no_secret_and_changes_nothing():
    reading = re.compile(r"(?!secretsmanager)\w+:(BatchGet|Decrypt|Describe|Filter|Get|List|Query|Scan)")
    assert all(map(reading.match, actions("ReaderPolicy")))
    assert actions("ReaderPolicy") < actions("OperatorPolicy")


@pytest.mark.parametrize("name", [*of_type("AWS::IAM::Role"), *of_type("AWS::IAM::ManagedPolicy")])
def test_no_policy_reaches_another_stacks_data(name):
    assert not any("*" in action for action in actions(name) - {"sqs:SendMessage*"})
    anywhere = {action for each in statements(name) if each["Resource"] == "*" for action in listed(each["Action"])}
    assert all(action.startswith(("cloudwatch:", "dynamodb:ListTables", "ec2:", "lambda:Get")) for action in anywhere)


def test_no_alarm_goes_unheard():
    assert all(alarm["AlarmActions"] == [{"Ref": "AlarmTopic"}] for alarm in of_type("AWS::CloudWatch::Alarm").values())
    assert all(alarm["OKActions"] == [{"Ref": "ClearingTopic"}] for alarm in of_type("AWS::CloudWatch::Alarm").values())


def test_only_the_notifier_reads_the_chat_webhook():
    readers = [
        name
        for name in (*of_type("AWS::IAM::Role"), *of_type("AWS::IAM::ManagedPolicy"))
        for each in statements(name)
        if "secretsmanager:GetSecretValue" in listed(each["Action"])
        and {"Fn::GetAtt": "AlertsSecret.Id"} in listed(each["Resource"])
    ]
    assert readers == ["NotifierRole"]


def test_every_write_that_handlers_have_is_under_the_denial():
    [denial] = statements("ProcessorRole", "Deny")
    writes = {action for action in actions("ProcessorRole") if re.match("dynamodb:.*(Put|Update|Delete|Write)", action)}
    assert set(denial["Action"]) == writes


@pytest.mark.parametrize("name", ["KeyPolicy", "ReaderPolicy", "OperatorPolicy"])
def test_bodies_stay_readable_whatever_the_key_is_now_and_no_other_data_becomes_so(name):
    always = [each for each in RESOURCES[name]["Properties"]["PolicyDocument"]["Statement"] if "Fn::If" not in each]
    conditions = [each["Condition"]["StringLike"] for each in always if "kms:Decrypt" in listed(each["Action"])]
    assert "Condition" not in RESOURCES[name]
    assert {"Fn::GetAtt": "Bucket.Arn"} in conditions[0]["kms:EncryptionContext:aws:s3:arn"]
    assert all(any(key.startswith("kms:EncryptionContext:") for key in each) for each in conditions)


def test_no_managed_policy_is_reworded():
    """That would replace it, and a policy that is attached to someone cannot be deleted."""
    assert {name: policy["Description"] for name, policy in of_type("AWS::IAM::ManagedPolicy").items()} == {
        "KeyPolicy": "Use the inbox's KMS key, through the services that hold its data.",
        "ReaderPolicy": "Read the inbox's events and health. No keys, and no changes.",
        "OperatorPolicy": "Run every `inbox` command.",
        "TenantPolicy": "Add, remove and erase tenants. It can read their keys, and no event.",
        "ErasurePolicy": "Have a tenant erased. No keys, and no events.",
    }
