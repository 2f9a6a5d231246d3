"""The main job, through each gateway."""

import base64
import hashlib
import json
import random
import shutil
import sys
import time
from urllib.parse import urlsplit

import boto3
import pytest
import requests
from botocore.exceptions import ClientError

from webhook_inbox.model.tenants import SETTLED_AFTER
from webhook_inbox.tools.project import Project

from .conftest import SOURCES
from .processes import eventually
from .shop import ROOT, STRIPE_KEY, Environment, edit, event, new_project, run

pytestmark = pytest.mark.deploy

TENANT_SOURCES = """
[sources.stores]
sender = "stripe"
tenants = "own-keys"

[sources.platform]
sender = "stripe"
tenants = "shared-key"
"""
TENANT_HANDLERS = """
app.on("stores", "*")(report)
app.on("stores", "followed", name="follow-up", delay="1d")(report)
app.on("platform", "*")(report)


@app.on("platform", "redact", retry=Retry(attempts=1))
def erase_the_tenant(event: Event) -> None:
    from webhook_inbox.client import Client

    Client().tenants(event.source).erase(event.tenant)
    report(event)
"""
TENANT_KEY, NEXT_TENANT_KEY = ("whsec_" + letter * 32 for letter in "tu")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return new_project(tmp_path_factory.mktemp("projects") / "shop", SOURCES + TENANT_SOURCES, TENANT_HANDLERS)


@pytest.fixture(scope="module")
def stacks(account, project):
    stacks = {
        "rest": Environment(account, project, "staging", "HandlersMayEraseTenants=true"),
        "http": Environment(account, project, "default", "Gateway=http"),
    }
    for stack in stacks.values():
        assert stack.post(event("evt_early")) == 503
        stack.inbox("secret", "set", "payments", stdin=STRIPE_KEY + "\n")
        eventually(lambda stack=stack: stack.post(event("evt_early")) == 200)
        eventually(lambda stack=stack: "failed_tasks" in stack.watch())  # A client now sees the sources with tenants.
    return stacks


@pytest.fixture(params=["rest", "http"])
def stack(stacks, request):
    return stacks[request.param]


def test_an_event_runs_once_and_a_forgery_never(stack):
    assert stack.post(event("evt_forged"), key="whsec_other") == 401
    assert stack.post(event("evt_lost"), path="nowhere") == 404
    assert stack.post(event("evt_1")) == 200
    stack.wait_for("evt_1", "done")

    assert [stack.post(event("evt_1")), stack.post(event("evt_after"))] == [200, 200]
    stack.wait_for("evt_after", "done")
    assert stack.attempts("evt_1") == [1]
    assert not {"evt_forged", "evt_lost"} & stack.events().keys()


def test_a_megabyte_reaches_the_handler_and_its_linux_wheels(stack):
    body = event("evt_large", note=base64.b64encode(random.Random(1).randbytes(750_000)).decode())
    assert stack.post(body) == 200
    stack.wait_for("evt_large", "done")
    [handled] = [each for each in stack.runs.messages() if each["id"] == "evt_large"]
    assert handled["sha256"] == hashlib.sha256(body).hexdigest()
    assert handled["driver"] == "binary"


@pytest.mark.parametrize(
    ("gateway", "content_type"), [("rest", "application/json"), ("http", "application/octet-stream")]
)
def test_invalid_utf8_is_verified_and_stored_unchanged(stacks, gateway, content_type):
    """An HTTP API decodes JSON as text, so only another type can carry such bytes through it."""
    stack, body = stacks[gateway], b'{"id": "evt_latin", "name": "caf\xe9"}'
    assert stack.post(body, content_type=content_type) == 200
    event_id = hashlib.sha256(body).hexdigest()  # Its own id cannot be read.
    stack.wait_for(event_id, "done")
    assert stack.inbox("show", "payments", event_id, "--body").stdout == body


def test_each_format_reaches_the_handler_and_is_erased(stack):
    person = "reader@example.com"
    prepared = requests.Request("POST", "http://127.0.0.1", data={"to": person}, files={"scan": b"\xff\x00"}).prepare()
    formats = [
        (prepared.body, prepared.headers["Content-Type"], {"to": person}),
        (b"cc=reader%40example.com", "application/x-www-form-urlencoded", {"cc": person}),
        (b"<a><to>reader@example.com</to></a>", "application/xml", {"a": {"to": person}}),
        (b'{"to": "reader@example.com"}\n{}\n', "application/x-ndjson", [{"to": person}, {}]),
    ]
    assert [stack.post(body, content_type=content_type) for body, content_type, _ in formats] == [200] * 4
    eventually(lambda: all(data in [each["data"] for each in stack.runs.messages()] for _, _, data in formats))
    eventually(lambda: len(stack.events("--matching", person, "--status", "done")) == 4)
    assert json.loads(stack.inbox("erase", "--matching", person, "--yes", "--json").stdout)["erased"] == 4


def test_a_failed_attempt_is_retried(stacks):
    for stack in stacks.values():
        assert stack.post(event("evt_flaky", "flaky")) == 200
    for stack in stacks.values():
        stack.wait_for("evt_flaky", "done")
        assert stack.attempts("evt_flaky") == [1, 2]


def runs_of(stack, event_id, handler=None):
    runs = (each for each in stack.runs.messages() if (each["id"], each.get("handler")) == (event_id, handler))
    return sorted(runs, key=lambda each: each["attempt"])


def test_one_of_three_handlers_fails_and_is_retried_alone_without_the_watchdog(stacks):
    stack = stacks["rest"]
    assert stack.post(event("evt_shared", "shared")) == 200
    stack.wait_for("evt_shared", "done")
    assert len(runs_of(stack, "evt_shared")) == len(runs_of(stack, "evt_shared", "crm")) == 1
    first, second = runs_of(stack, "evt_shared", "mail")
    print(f"The retry came after {second['at'] - first['at']:.1f} s")
    assert second["at"] - first["at"] < 10


def test_one_event_cancels_a_job_and_another_is_awaited_without_the_watchdog(stacks):
    stack = stacks["rest"]
    sent = [
        event("evt_forgiven", "overdue", invoice=1),
        event("evt_overdue", "overdue", invoice=2),
        event("evt_ordered", "ordered", order=7),
        event("evt_settled", "settled", invoice=1),
    ]
    assert [stack.post(body) for body in sent] == [200] * len(sent)
    stack.wait_for("evt_ordered", "waiting")
    assert stack.post(event("evt_stocked", "stocked", order="7", shelf="A4")) == 200
    stack.wait_for("evt_ordered", "done")
    stack.wait_for("evt_overdue", "done")
    assert stack.events()["evt_forgiven"]["jobs"]["remind"]["status"] == "cancelled"
    assert [len(runs_of(stack, event_id, "remind")) for event_id in ("evt_forgiven", "evt_overdue")] == [0, 1]
    assert [run["awaited"] for run in runs_of(stack, "evt_ordered")] == ["A4"]


def test_five_slow_events_run_side_by_side(stacks):
    """On MiniStack the template gives two workers whatever QueueConcurrency says, so this sets the mapping itself."""
    stack, ids = stacks["rest"], [f"evt_slow_{number}" for number in range(5)]
    scaling = {"UUID": stack.outputs["QueueMapping"], "ScalingConfig": {"MaximumConcurrency": 5}}
    stack.account("lambda").update_event_source_mapping(**scaling)
    assert [stack.post(event(event_id, "slow")) for event_id in ids] == [200] * 5
    for event_id in ids:
        stack.wait_for(event_id, "done")
    runs = [each for event_id in ids for each in runs_of(stack, event_id)]
    assert len(runs) == 5
    assert max(each["started_at"] for each in runs) < min(each["at"] for each in runs)


def test_the_watchdogs_role_allows_every_task(stack):
    assert eventually(lambda: "failed_tasks" in (result := stack.watch()) and result)["failed_tasks"] == []


def test_an_operator_can_run_doctor_and_both_canaries_get_through(stack):
    def checked(env):
        stack.watch()
        lines = stack.inbox("doctor", "--json", env=env, status=None).stdout.splitlines()
        # MiniStack takes GetEventSourceMapping for ListEventSourceMappings, which the policies do not need.
        return {each["detail"]: each["verdict"] for each in map(json.loads, lines) if "mapping" not in each["check"]}

    findings = eventually(lambda: "could not check" not in (found := checked(stack.operator)).values() and found)
    assert findings["A signed request went through the public URL, and was processed."] == "ok"
    eventually(lambda: any("The watchdog's last one was processed" in detail for detail in checked(stack.reader)))


def test_a_handler_is_denied_the_signing_keys(stacks):
    stack = stacks["rest"]
    assert stack.post(event("evt_own", "read", secret=stack.outputs["HandlerSecrets"])) == 200
    assert stack.post(event("evt_keys", "read", secret=stack.outputs["KeysSecret"])) == 200
    stack.wait_for("evt_own", "done")
    stack.wait_for("evt_keys", "failed")
    assert "AccessDenied" in stack.inbox("show", "payments", "evt_keys").output
    stack.inbox("discard", "payments", "evt_keys")


def test_a_reader_can_look_and_nothing_more(stacks):
    stack = stacks["rest"]
    stack.wait_for("evt_early", "done")
    assert b"evt_early" in stack.inbox("show", "payments", "evt_early", "--body", env=stack.reader).stdout
    stack.inbox("replay", "payments", "evt_early", env=stack.reader, status=1)
    stack.inbox("secret", "set", "payments", stdin=STRIPE_KEY + "x", env=stack.reader, status=1)
    assert stack.attempts("evt_early") == [1]


def tenants_of(stack, event_id):
    """Return the tenant that the handler saw in each run."""
    return sorted(each["tenant"] for each in runs_of(stack, event_id))


def watch_until(stack, status, *event_ids):
    def reached():
        assert stack.watch().get("failed_tasks", []) == []
        return stack.events("--status", status).keys() >= set(event_ids)

    eventually(reached)


def stored_items(stack):
    pages = stack.account("dynamodb").get_paginator("scan").paginate(TableName=stack.outputs["TableName"])
    return [item for page in pages for item in page["Items"]]


def test_an_application_adds_tenants_without_a_deploy_and_the_handler_tells_them_apart(stack):
    body = event("evt_of_both")
    assert stack.post(body, "stores/acme", TENANT_KEY) == 404
    with stack.tenants("stores") as tenants:
        tenants.add_key("acme", TENANT_KEY)
        tenants.add_key("globex", STRIPE_KEY)
        assert {"acme", "globex"} <= set(tenants.names())
        assert urlsplit(tenants.url("acme")).path == urlsplit(stack.url("stores/acme")).path

    assert stack.post(body, "stores/acme", TENANT_KEY) == stack.post(body, "stores/globex", STRIPE_KEY) == 200
    assert stack.post(event("evt_posing"), "stores/globex", TENANT_KEY) == 401
    eventually(lambda: tenants_of(stack, "evt_of_both") == ["acme", "globex"])
    listed = stack.inbox("list", "--tenant", "acme", "--json", env=stack.reader).stdout.splitlines()
    assert [(each["tenant"], each["id"]) for each in map(json.loads, listed)] == [("acme", "evt_of_both")]


def test_a_tenants_refused_delivery_is_recovered_once_the_application_adds_its_key(stacks):
    stack = stacks["rest"]
    with stack.tenants("stores") as tenants:
        tenants.add_key("rekeyed", TENANT_KEY)
    assert stack.post(event("evt_too_soon"), "stores/rekeyed", NEXT_TENANT_KEY) == 401
    assert stack.watch().get("failed_tasks", []) == []
    assert stack.events("--tenant", "rekeyed") == {}

    with stack.tenants("stores") as tenants:
        tenants.add_key("rekeyed", NEXT_TENANT_KEY)
    watch_until(stack, "done", "evt_too_soon")
    assert tenants_of(stack, "evt_too_soon") == ["rekeyed"]


def test_a_removed_tenant_loses_its_jobs_and_its_url_and_an_erased_one_its_payloads(stacks):
    stack, note = stacks["rest"], random.Random(2).randbytes(50_000).hex()
    with stack.tenants("stores") as tenants:
        for name in ("leaver", "stayer"):
            tenants.add_key(name, TENANT_KEY)
    bodies = {name: event(f"evt_{name}", "followed", note=note) for name in ("leaver", "stayer")}
    for name, body in bodies.items():
        assert stack.post(body, f"stores/{name}", TENANT_KEY) == 200
        stack.wait_for(f"evt_{name}", "scheduled")
    [in_bucket] = [item["s3_key"]["S"] for item in stored_items(stack) if item.get("id") == {"S": "evt_leaver"}]

    with stack.tenants("stores") as tenants:
        tenants.remove("leaver")
        assert "leaver" not in tenants.names()
    watch_until(stack, "discarded", "evt_leaver")
    eventually(lambda: stack.post(bodies["leaver"], "stores/leaver", TENANT_KEY) == 410)

    with stack.tenants("stores") as tenants:
        tenants.erase("leaver")
    watch_until(stack, "erased", "evt_leaver")
    with pytest.raises(ClientError, match="NoSuchKey"):
        stack.account("s3").get_object(Bucket=stack.outputs["BucketName"], Key=in_bucket)
    assert stack.events("--tenant", "leaver") == {}
    assert stack.events("--tenant", "stayer")["evt_stayer"]["status"] == "scheduled"
    assert stack.inbox("show", "stores", "evt_stayer", "--tenant", "stayer", "--body").stdout == bodies["stayer"]


def test_an_erasure_counts_as_finished_only_after_a_pass_five_minutes_later(stacks, monkeypatch):
    """One request is dated five minutes back. Its tenant has no events, since that date would spare them."""
    stack = stacks["rest"]
    with stack.tenants("stores") as tenants:
        tenants.erase("asked-now")
        monkeypatch.setattr("webhook_inbox.client.clock", lambda: time.time() - SETTLED_AFTER)
        tenants.erase("asked-earlier")

    def finished():
        stack.watch()
        with stack.tenants("stores") as tenants:
            return [name for name in ("asked-now", "asked-earlier") if tenants.is_erased(name)]

    assert eventually(finished) == ["asked-earlier"]


def ask_for_an_erasure(stack):
    """Deliver an event for each of two tenants that share a key, and then one whose handler erases the first."""
    stack.inbox("secret", "set", "platform", stdin=STRIPE_KEY)
    for name in ("acct_1", "acct_2"):
        eventually(lambda name=name: stack.post(event(f"evt_{name}", account=name), "platform") == 200)
        stack.wait_for(f"evt_{name}", "done")
    assert stack.post(event("evt_redact", "redact", account="acct_1"), "platform") == 200


def test_a_handler_erases_its_tenant_from_the_built_bundle(stacks):
    stack = stacks["rest"]
    ask_for_an_erasure(stack)
    watch_until(stack, "erased", "evt_acct_1", "evt_redact")
    assert tenants_of(stack, "evt_redact") == ["acct_1"]
    [tombstone] = [item for item in stored_items(stack) if item.get("id") == {"S": "evt_acct_1"}]
    [spared] = [item for item in stored_items(stack) if item.get("id") == {"S": "evt_acct_2"}]
    assert ("body" in tombstone, "body" in spared) == (False, True)


def test_a_handler_that_may_not_erase_is_told_which_parameter_to_set(stacks):
    stack = stacks["http"]
    ask_for_an_erasure(stack)
    stack.wait_for("evt_redact", "failed")
    assert "HandlersMayEraseTenants" in stack.inbox("show", "platform", "evt_redact", "--json").output
    stack.inbox("discard", "platform", "evt_redact")
    stack.watch()
    assert stack.events("--tenant", "acct_1")["evt_acct_1"]["status"] == "done"


def test_an_application_is_denied_the_events_and_a_reader_the_tenants_keys(stacks):
    stack = stacks["rest"]
    with stack.tenants("stores"):
        dynamodb = boto3.Session().client("dynamodb")
    with pytest.raises(ClientError, match="AccessDenied"):
        dynamodb.get_item(TableName=stack.outputs["TableName"], Key={"pk": {"S": "any"}, "sk": {"S": "any"}})
    assert "OperatorPolicy" in stack.inbox("tenants", "list", "stores", env=stack.reader, status=1).output


def put_logged_metrics(stack, metric):
    """What CloudWatch does with embedded-format lines, and MiniStack does not."""
    found = stack.account("logs").filter_log_events(logGroupName=stack.physical_id("WatchdogLog"))
    texts = [text for entry in found["events"] for text in entry["message"].splitlines() if f'"{metric}"' in text]
    for line in map(json.loads, texts):
        [directive] = [each for each in line["_aws"]["CloudWatchMetrics"] if {"Name": metric} in each["Metrics"]]
        dimensions = [{"Name": name, "Value": line[name]} for name in directive["Dimensions"][0]]
        datum = {"MetricName": metric, "Dimensions": dimensions, "Value": line[metric]}
        stack.account("cloudwatch").put_metric_data(Namespace=directive["Namespace"], MetricData=[datum])


def test_silence_reaches_the_topic_as_an_alarm_and_by_name(stacks):
    stack = stacks["rest"]

    def told():
        stack.watch()
        put_logged_metrics(stack, "SilentSources")
        said = json.dumps(stack.alarms.messages())
        return "projects went quiet" in said and f"{stack.stack}.silent-source" in said

    stack.inbox("secret", "set", "projects", stdin="k" * 32)
    assert eventually(told)


def test_the_smoke_check_passes(stack):
    command = ("-m", "tests.deploy.smoke", "--project", stack.project, "--config-env", stack.name, "--yes")
    report = run(sys.executable, *command, "--delay=6", "--delay=15", cwd=ROOT, env=stack.account.env).output
    assert "ok    The run queue holds a retry of 6 s" in report
    assert "ok    The run queue holds a retry of 15 s" in report
    assert "ok    20 retries in a row are run" in report
    assert "ok    A forced alarm reaches a subscriber" in report
    assert ("note  A body with invalid UTF-8 gets 401" in report) == (stack.name == "default")


def test_a_deploy_that_would_replace_the_table_fails(stacks, tmp_path):
    stack = stacks["http"]
    changed = shutil.copytree(stack.project / ".aws-sam/build", tmp_path / "build") / "template.yaml"
    edit(changed, "AttributeName: sk\n", "AttributeName: other\n")
    refusal = stack.sam("deploy", "--template", changed, "--config-file", stack.project / "samconfig.toml", status=1)
    assert "custom-named" in refusal.output
    assert "evt_early" in stack.events()


def test_another_table_can_take_the_place_of_the_stacks_own(stacks):
    """Steps 2 and 3 of "Restore the table" in docs/deploying.md, with a copy made by hand."""
    stack, dynamodb = stacks["rest"], stacks["rest"].account("dynamodb")
    stack.wait_for("evt_early", "done")
    old, restored = stack.outputs["TableName"], f"{stack.stack}.events-2"
    shape = Project(ROOT).template()["Resources"]["Table"]["Properties"]
    kept = ("AttributeDefinitions", "BillingMode", "GlobalSecondaryIndexes", "KeySchema")
    dynamodb.create_table(TableName=restored, **{name: shape[name] for name in kept})
    for item in dynamodb.scan(TableName=old)["Items"]:
        dynamodb.put_item(TableName=restored, Item=item)
    stream = {"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"}
    updated = dynamodb.update_table(TableName=restored, StreamSpecification=stream)["TableDescription"]

    stack.set_parameters(f"RestoredStreamArn={updated['LatestStreamArn']}")
    stack.deploy()
    assert stack.outputs["TableName"] == restored
    dynamodb.delete_table(TableName=old)

    assert [stack.post(event("evt_early")), stack.post(event("evt_restored"))] == [200, 200]
    stack.wait_for("evt_restored", "done")
    assert stack.attempts("evt_early") == [1]
