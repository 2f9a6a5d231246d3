"""The functions, the commands and the client have the rights that tenants need, and on the tenant table no others."""

import copy
import json

import pytest
from msgspec.structs import replace

from tests.policy.deployment import DEPLOYMENT, FOR_PEOPLE, KMS_KEY, Deployment
from tests.policy.permissions import permissions_for
from tests.policy.test_denials import ERASURE, allowed, on_tenants, query, writes_of
from tests.policy.test_sweep_flows import denials
from tests.proof.world import STACK, TEMPLATE
from tests.support import everything_stored, failing, minutes, noise, objects, signed, subjects
from webhook_inbox import PermanentError, Retry
from webhook_inbox.client import Client
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.tenants.registry import SETTINGS
from webhook_inbox.tools.admin import target, tenants
from webhook_inbox.tools.console.api import Api
from webhook_inbox.tools.project import inspection

pytestmark = pytest.mark.policy

TOML = """
[sources.stores]
sender = "timestamped"
tenants = "own-keys"

[sources.platform]
sender = "stripe"
tenants = "shared-key"
"""
SOURCES = ("stores", "platform")
ADA = "ada@example.com"
FOR_APPLICATIONS = ["TenantPolicy", "ErasurePolicy"]


def for_both(*lines):
    return [f"{line.format(source)} --tenant acme" for line in lines for source in SOURCES]


FOR_READERS = [
    "list --tenant acme",
    f"list --tenant acme --status failed --matching {ADA}",
    "tail --tenant acme",
    "stats --tenant acme",
    "stats --tenant acme --by handler",
    "replay --status failed --tenant acme --dry-run",
    *for_both("show {} failed", "show {} failed --body", "pull {} failed"),
]
FOR_OPERATORS = [
    "tenants list stores",
    "tenants remove stores acme --yes",
    "secret set stores --tenant acme",
    "secret set stores --tenant newcomer",
    "secret list stores --tenant acme",
    "secret retire stores --tenant acme --yes --force",
    "import stores ids.txt --tenant acme --yes",
    "replay --status failed --tenant acme --yes",
    "discard --status failed --tenant acme --yes",
    "quarantine list",
    "export --tenant acme",
    f"export --tenant acme --matching {ADA}",
    "erase --tenant acme --yes",
    f"erase --tenant acme --matching {ADA} --yes",
    *for_both(
        "send {} --yes",
        "replay {} failed --fresh --yes",
        "pause {}",
        "quarantine list {}",
        "quarantine retry {}",
        "quarantine clear {} --yes",
        "ingest {} events.jsonl --include-old --yes",
    ),
    *(f"resume {source} --tenant paused" for source in SOURCES),
]


def sign(inbox, source, event_id, type="order.paid", tenant="acme", spoil=None, **fields):
    body = {"id": event_id, "type": type, "account": tenant, "customer": ADA, **fields}
    return inbox.sign(source, body=body, tenant=tenant, spoil=spoil)


def deliver(inbox, *arguments, **fields):
    assert inbox.post(sign(inbox, *arguments, **fields)).status == 200


def post(inbox, tenant, event_id, secret):
    """Post to the URL of a tenant of "stores" with this key, and return the reply's status."""
    delivery = signed(inbox, {"id": event_id, "customer": ADA}, f"stores/{tenant}", secret=secret)
    return inbox.post(replace(delivery, tenant=tenant)).status


def settle(inbox):
    """Run the watchdog, and then every job that has to wait for a rate."""
    minutes(inbox, 1)
    inbox.advance("10s")


@pytest.fixture
def connect(aws, monkeypatch):
    """Give a function that returns a real client, which has only the rights of a policy or a function."""

    def connect(who):
        monkeypatch.setattr("webhook_inbox.client.Clients", lambda session: aws.clients(who))
        return Client(STACK.name)

    return connect


@pytest.fixture
def scene(inbox, aws, app, inbox_project, monkeypatch):
    """Tenant "acme" of each source has something in each place where the inbox keeps data."""
    operator = inbox.engine.operator

    def handle(event):
        event.once("greet", lambda: ADA, key=ADA)
        if event.id == "failed" and event.attempt == 1:
            raise PermanentError

    def follow_up(event):
        pass

    for source in SOURCES:
        app.on(source, rate="50/s", tenant_rate="10/s")(handle)
        app.on(source, "order.due", name="remind", entity="customer", delay="1d", cancel_on="order.paid")(follow_up)
    for source in SOURCES:
        deliver(inbox, source, "failed", note=noise(50_000))
        deliver(inbox, source, "scheduled", "order.due")
        held = sign(inbox, source, "held", tenant="paused")
        tenants.pause(operator, source, "paused")
        assert inbox.post(held).status == 200
    settle(inbox)
    with failing(inbox, "receiver", "dynamodb", "PutItem"):
        for source in SOURCES:
            deliver(inbox, source, "spooled")
    assert post(inbox, "acme", "early", "a new key") == 401
    assert post(inbox, "acme", "forged", "a guess") == 401
    assert inbox.post(sign(inbox, "platform", "forged", spoil="signature")).status == 401
    inbox.client.tenants("stores").add_key("acme", "a new key")
    inbox.clock.offset += 30

    (inbox_project.root / "ids.txt").write_text("failed\nhandled-elsewhere\n")
    exported = {"id": "evt_exported", "type": "order.paid", "note": noise(50_000)}
    (inbox_project.root / "events.jsonl").write_text(json.dumps(exported))
    monkeypatch.chdir(inbox_project.root)
    routes = [inspection._described(route, app.limits_of(route)) for route in app.routes]
    monkeypatch.setattr(inspection, "routes", lambda *_: routes)


def status(inbox, source, event_id, tenant="acme"):
    return inbox.event(source, event_id, tenant=tenant).status


def serve_tenants(inbox, client):
    """Take tenants from their first key to their erasure, and check that each step has its effect."""
    operator, stores = inbox.engine.operator, client.tenants("stores")
    settle(inbox)
    assert [status(inbox, source, "spooled") for source in SOURCES] == ["done", "done"]
    assert status(inbox, "stores", "early") == "done"

    stores.add_key("globex", "the first key")
    stores.add_key("globex", "the second key")
    stores.retire_old_keys("globex")
    assert stores.names() == ["acme", "globex", "paused"]
    assert stores.url("globex").endswith("/stores/globex")
    assert post(inbox, "globex", "e1", "the second key") == 200
    assert post(inbox, "unknown", "e1", "the second key") == 404

    for number in range(10):
        assert post(inbox, "acme", f"refused-{number}", "a guess") == 401
        inbox.clock.offset += 10
    for source in SOURCES:
        deliver(inbox, source, "overdue", "order.due")
        tenants.resume(operator, source, "paused")
    settle(inbox)
    assert any("refused" in subject and "tenant" in subject for subject in subjects(inbox)), subjects(inbox)
    assert [status(inbox, source, "held", "paused") for source in SOURCES] == ["done", "done"]

    stores.remove("acme")
    minutes(inbox, 1)
    assert inbox.event("stores", "overdue", tenant="acme").jobs["remind"].status == "discarded"
    assert post(inbox, "acme", "late", "a new key") == 410

    erasures = [(client.tenants(source), tenant) for source in SOURCES for tenant in ("acme", "paused", "globex")]
    for of_source, tenant in erasures:
        of_source.erase(tenant)
    minutes(inbox, 7)
    assert all(of_source.is_erased(tenant) for of_source, tenant in erasures)
    assert ADA not in everything_stored(inbox)
    assert objects(inbox, "quarantine") == []


def on_the_tenant_table(calls):
    """Return who made which kind of request of the tenant table or of its index."""
    needed = ((who, permission) for who, call in calls for permission in permissions_for(call))
    return {(who, each.action, each.resource) for who, each in needed if STACK.tenant_table in each.resource}


def test_every_call_for_tenants_is_allowed_and_no_right_to_their_table_is_unused(
    inbox, aws, evaluator, connect, sign_in, run
):
    sign_in("OperatorPolicy")
    assert post(inbox, "acme", "retried", "the operator's key") == 401
    inbox.client.tenants("stores").add_key("acme", "the operator's key")
    for line in ("quarantine retry stores --tenant acme", "tenants list stores", "erase --tenant nobody --yes"):
        run(line)
    connect("ErasurePolicy").tenants("platform").erase("nobody")
    try:
        serve_tenants(inbox, connect("TenantPolicy"))
    finally:
        assert aws.denials == []

    requests = [on_tenants(operation, ERASURE) for operation in ("GetItem", "BatchGetItem")] + writes_of(ERASURE)
    for index in ({}, {"IndexName": "due"}):
        requests += [on_tenants("Query", **query(SETTINGS), **index), on_tenants("Scan", **index)]
    granted = [(who, call) for call in requests for who in allowed(evaluator, DEPLOYMENT, call)]
    assert on_the_tenant_table(granted) == on_the_tenant_table(aws.calls)


def test_a_denial_that_is_planted_on_the_tenant_table_is_found(inbox, aws, evaluator, scene, connect):
    template = copy.deepcopy(TEMPLATE)
    condition = {"ForAnyValue:StringLike": {"dynamodb:LeadingKeys": "keys#*"}}
    for policy in ("KeyPolicy", "TenantPolicy"):  # Every function's role has KeyPolicy.
        statements = template["Resources"][policy]["Properties"]["PolicyDocument"]["Statement"]
        statements.append({"Effect": "Deny", "Action": "dynamodb:*", "Resource": "*", "Condition": condition})
    serve_tenants(inbox, connect("TenantPolicy"))
    denied = denials(evaluator, Deployment(template, KmsKeyArn=KMS_KEY), aws.calls)
    assert dict(denied).keys() == {"Receiver", "Watchdog", "TenantPolicy"}


def test_the_watchdog_publishes_a_source_for_clients(inbox, aws, app, connect):
    table = inbox.engine.operator.tenant_table
    table.client.delete_item(TableName=table.name, Key={"pk": {"S": SETTINGS}, "sk": {"S": "stores"}})
    with pytest.raises(ConfigError, match='no source "stores"'):
        connect("TenantPolicy").tenants("stores").names()
    minutes(inbox, 1)
    assert connect("TenantPolicy").tenants("stores").names() == []
    assert aws.denials == []


@pytest.mark.parametrize("source", SOURCES)
def test_erasure_policy_is_enough_to_erase_and_to_ask_whether_that_has_finished(inbox, aws, scene, connect, source):
    of_source = connect("ErasurePolicy").tenants(source)
    of_source.erase("acme")
    assert not of_source.is_erased("acme")
    minutes(inbox, 7)
    assert of_source.is_erased("acme")
    assert status(inbox, source, "failed") == "erased"
    assert aws.denials == []


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("names", []), ("add_key", ["acme", "a key"]), ("retire_old_keys", ["acme"]), ("remove", ["acme"])],
)
def test_a_client_with_erasure_policy_cannot_use_keys(inbox, aws, connect, method, arguments):
    inbox.client.tenants("stores").add_key("acme", "the first key")
    with pytest.raises(InboxError, match="output TenantPolicy"):
        getattr(connect("ErasurePolicy").tenants("stores"), method)(*arguments)
    assert [permission.context["dynamodb:LeadingKeys"] for _, permission in aws.denials] == [["keys#stores"]]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("parameter", "outcome"), [("true", "erased"), ("false", "failed")])
def test_a_handler_erases_its_tenant_only_if_the_parameter_says_so(
    inbox, aws, app, connect, source, parameter, outcome
):
    aws.deployment = Deployment(KmsKeyArn=KMS_KEY, HandlersMayEraseTenants=parameter)

    @app.on(source, retry=Retry(attempts=1))
    def redact(event):
        connect("Processor").tenants(event.source).erase(event.tenant)

    deliver(inbox, source, "redact")
    minutes(inbox, 2)
    assert status(inbox, source, "redact") == outcome
    assert dict(aws.denials).keys() == ({"Processor"} if parameter == "false" else set())


@pytest.mark.parametrize("line", FOR_READERS + FOR_OPERATORS)
def test_a_command_for_a_tenant_works_under_the_policies_that_are_meant_for_it(aws, sign_in, run, line):
    sign_in("ReaderPolicy")
    if line in FOR_READERS:
        run(line)
        assert aws.denials == []
    else:
        assert "OperatorPolicy" in run(line, code=1).stderr

    sign_in("OperatorPolicy")
    run(line)

    assert aws.denials_to_others_than_readers() == []
    assert set(FOR_PEOPLE) <= dict(aws.calls).keys()


@pytest.mark.parametrize(
    ("line", "findings"),
    [
        ("status", ["Paused tenants of stores: paused", "Paused tenants of platform: paused", "last day: acme"]),
        ("doctor", ["The table can be searched by tenant."]),
    ],
)
def test_a_check_reports_on_tenants_under_either_policy(aws, sign_in, run, line, findings):
    for policy in FOR_PEOPLE:
        sign_in(policy)
        report = run(line, code=1).stdout
        assert [finding for finding in findings if finding not in report] == []
    assert aws.denials_to_others_than_readers() == []
    assert {permission.action for _, permission in aws.denials} <= {"secretsmanager:GetSecretValue", "kms:Decrypt"}


@pytest.mark.parametrize("source", SOURCES)
def test_the_console_shows_a_reader_a_tenant_and_lets_an_operator_repair_it(
    aws, scene, sign_in, app, inbox_project, source
):
    api, acme = Api(lambda _: app), {"source": source, "tenant": "acme"}

    def ask(policy, name, **values):
        sign_in(policy)
        deployed = target.deployed(inbox_project, "default", None, None, "local")
        return (api.reads | api.changes)[name](deployed, acme | values)

    for name in ("events", "count", "audit", "body"):
        ask("ReaderPolicy", f"GET /api/{name}", id="failed")
    seen = ask("ReaderPolicy", "GET /api/event", id="failed")["state"]
    for name in ("pause", "resume", "replay", "quarantine/retry", "quarantine/clear"):
        ask("OperatorPolicy", "GET /api/quarantine")
        ask("OperatorPolicy", f"POST /api/{name}", id="failed", seen=seen, waiting=2)
    assert aws.denials == []
    assert set(FOR_PEOPLE) <= dict(aws.calls).keys()
