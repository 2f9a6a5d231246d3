"""A shop's first months: from an old endpoint to two environments, a redeploy under traffic, and the end."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from .processes import PATIENCE, eventually
from .shop import INBOX, SAM, STRIPE_KEY, Environment, edit, event, run, traffic

pytestmark = pytest.mark.deploy

STAGING_KEY = "whsec_" + "s" * 32
RESOURCES = ("BaseUrl", "TableName", "BucketName", "RunQueue", "KeysSecret", "HandlerSecrets", "AlarmTopic")


def test_the_shops_story(account, project):
    staging = Environment(account, project, "staging")
    production = Environment(account, project, "production")
    assert not any(staging.outputs[name] == production.outputs[name] for name in RESOURCES)

    move_from_the_old_endpoint(production)
    connect_the_other_senders(production)
    try_staging(staging, production)
    change_a_path_under_traffic(production)
    tear_down(staging)
    assert production.post(event("evt_last")) == 200
    production.wait_for("evt_last", "done")
    tear_down(production)


def move_from_the_old_endpoint(production):
    assert production.stack in production.inbox("pause", "payments").output
    (production.project / "handled.csv").write_bytes(b"\xef\xbb\xbfid\r\nevt_old\r\n\r\n")
    production.inbox("import", "payments", "handled.csv", "--yes")
    connect(production, "payments", STRIPE_KEY, lambda: production.post(event("evt_new")))
    assert production.post(event("evt_old")) == 200
    production.wait_for("evt_new", "waiting")
    assert production.runs.messages() == []

    production.inbox("resume", "payments")
    production.wait_for("evt_new", "done")
    assert [each["id"] for each in production.runs.messages()] == ["evt_new"]


def connect(environment, source, key, deliver):
    """`inbox connect` takes the key, then waits for the sender's first delivery."""
    command = [INBOX, "connect", source, "--config-env", environment.name]
    options = {"cwd": environment.project, "env": os.environ | environment.operator, "text": True}
    with ThreadPoolExecutor() as background:
        connecting = background.submit(subprocess.check_output, command, input=key, timeout=PATIENCE, **options)
        eventually(lambda: deliver() == 200 or connecting.done())
        assert f"{environment.outputs['BaseUrl']}/{source}" in connecting.result()


def connect_the_other_senders(production):
    keys = {"orders": "o" * 32, "projects": "p" * 32, "cards": "c" * 16 + "\nsalt=" + "s" * 16}
    for source, key in keys.items():
        production.inbox("secret", "set", source, stdin=key + "\n")
    for source in keys:
        eventually(lambda source=source: production.inbox("send", source, status=None).returncode == 0)
    eventually(lambda: {each["source"] for each in production.runs.messages()} == {"payments", *keys})


def try_staging(staging, production):
    assert staging.post(event("evt_new")) == 503
    staging.inbox("secret", "set", "payments", stdin=STAGING_KEY)
    eventually(lambda: staging.post(event("evt_new"), key=STAGING_KEY) == 200)
    assert production.post(event("evt_trial"), key=STAGING_KEY) == 401
    staging.wait_for("evt_new", "done")
    assert list(staging.events()) == ["evt_new"]
    assert staging.attempts("evt_new") == production.attempts("evt_new") == [1]
    production.inbox("list", env=staging.operator, status=1)
    told = staging.alarms.messages() + production.alarms.messages()
    assert [each for each in told if "recovered from quarantine" not in each["Message"]] == []  # Sent before the key


def change_a_path_under_traffic(production):
    moved = 'sender = "stripe"\npath = "stripe"\naliases = ["payments"]'
    edit(production.project / "inbox.toml", 'sender = "stripe"', moved)
    run(SAM, "build", cwd=production.project)
    assert production.post(event("evt_new"), path="stripe") == 404
    before = production.outputs
    with traffic(production) as replies:
        production.deploy()
    acknowledged = {event_id for event_id, status in replies.items() if status == 200}

    assert production.outputs == before
    assert production.post(event("evt_new"), path="stripe") == 200
    eventually(lambda: acknowledged <= production.events("--status", "done").keys(), 2 * PATIENCE)
    assert production.attempts("evt_new") == [1]
    assert all(production.attempts(event_id) for event_id in acknowledged)


def tear_down(environment):
    """The steps of "Delete everything" in docs/deploying.md."""
    dynamodb, s3 = environment.account("dynamodb"), environment.account("s3")
    table, bucket = environment.outputs["TableName"], environment.outputs["BucketName"]
    environment.account("iam").detach_user_policy(
        UserName=f"{environment.stack}-operator", PolicyArn=environment.outputs["OperatorPolicy"]
    )
    environment.sam("delete", "--no-prompts", "--region", os.environ["AWS_REGION"])
    assert environment.post(event("evt_late")) != 200
    assert dynamodb.scan(TableName=table)["Count"] > 0

    dynamodb.delete_table(TableName=table)
    for each in s3.list_objects_v2(Bucket=bucket).get("Contents", ()):
        s3.delete_object(Bucket=bucket, Key=each["Key"])
    s3.delete_bucket(Bucket=bucket)
    assert table not in dynamodb.list_tables()["TableNames"]
