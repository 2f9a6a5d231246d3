"""Each command, and each call of the console, runs under each managed policy that the template offers to people.

OperatorPolicy must allow every call. Under ReaderPolicy, one that only looks must still work, and any other must stop
and say which policy it needs.
"""

import click
import pytest

from tests.deploy.processes import eventually
from tests.policy import test_tenants
from tests.policy.deployment import DEPLOYMENT, FOR_PEOPLE
from tests.support import SHOP, deliver, failing, minutes, noise, signed
from webhook_inbox import Listed, PermanentError
from webhook_inbox.errors import InboxError
from webhook_inbox.model.event import event_key
from webhook_inbox.tools.admin import changes, keys, target
from webhook_inbox.tools.cli import main
from webhook_inbox.tools.console.api import Api
from webhook_inbox.tools.project import inspection

pytestmark = pytest.mark.policy

TOML = SHOP + "[sources.shop.catch_up]\n"
ADA = "ada@example.com"

CHECKS = ["status", "doctor"]
FOR_READERS = [
    f"list --matching {ADA}",
    "tail",
    "stats",
    "stats --by handler",
    "show shop failed",
    "show shop failed --body",
    "audit",
    "console --no-browser",
    "pull shop failed",
    "replay --status failed --dry-run",
]
FOR_OPERATORS = [
    "send shop --yes",
    "connect shop",
    "secret set shop",
    "secret list",
    "secret retire shop --yes --force",
    "handler-secret set token",
    "handler-secret list",
    "handler-secret remove token",
    "alerts set",
    "alerts test",
    "alerts remove",
    "import shop ids.txt --yes",
    "replay shop failed --fresh --yes",
    "replay --status failed --yes",
    "discard --status failed --yes",
    "retime --yes",
    "pause shop",
    "resume shop --handler follow-up",
    "quarantine list shop",
    "quarantine retry shop",
    "quarantine clear shop --yes",
    "catch-up shop --since 1h --yes",
    "ingest shop events.jsonl --include-old --yes",
    f"export --matching {ADA}",
    f"erase --matching {ADA} --yes",
]


@pytest.fixture
def scene(inbox, aws, app, inbox_project, monkeypatch):
    """Something for each command to act on, in each place where the inbox keeps data."""
    operator = inbox.engine.operator

    @app.on("shop")
    def handle(event):
        event.once("greet", lambda: ADA, key=ADA)
        if event.id == "failed" and event.attempt == 1:
            raise PermanentError

    app.on("shop", name="mail")(lambda event: None)
    app.on("shop", "order.paid", name="follow-up", delay="1d")(lambda event: None)
    app.catch_up("shop")(lambda since, until: [Listed({"id": "missed"}, id="missed")])
    minutes(inbox, 2)
    deliver(inbox, "failed", customer=ADA, note=noise(50_000))
    deliver(inbox, "scheduled", type="order.paid")
    inbox.process()
    with failing(inbox, "receiver", "dynamodb"):
        deliver(inbox, "spooled", customer=ADA)
    for secret in ("a new key", "a guess"):
        inbox.post(signed(inbox, {"id": secret, "customer": ADA}, secret=secret))
    keys.add(operator, operator.config.source("shop"), "a new key", {})
    keys.set_handler_secret(operator, "token", "value")
    changes.pause(operator, "shop", "follow-up")
    inbox.clock.offset += 30  # The receiver may now look for a new key.

    (inbox_project.root / "ids.txt").write_text("failed\nhandled-elsewhere\n")
    (inbox_project.root / "events.jsonl").write_text(f'{{"id": "exported", "note": "{noise(50_000)}"}}\n')
    monkeypatch.chdir(inbox_project.root)
    routes = [inspection._described(route, app.limits_of(route)) for route in app.routes]
    monkeypatch.setattr(inspection, "routes", lambda *_: routes)


def commands_with(option, group=main):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from (f"{name} {each}" for each in commands_with(option, command))
        elif any(parameter.name == option for parameter in command.params):
            yield name


def test_every_command_and_every_policy_is_run():
    def left_out(option, lines):
        return [name for name in commands_with(option) if not any(f"{line} ".startswith(f"{name} ") for line in lines)]

    lines = CHECKS + FOR_READERS + FOR_OPERATORS + test_tenants.FOR_READERS + test_tenants.FOR_OPERATORS
    assert left_out("stack", lines) == []
    assert left_out("tenant", [line for line in lines if "--tenant" in line]) == []
    assert DEPLOYMENT.offered == [*FOR_PEOPLE, *test_tenants.FOR_APPLICATIONS]


@pytest.mark.parametrize("line", FOR_READERS + FOR_OPERATORS)
def test_a_command_works_under_the_policies_that_are_meant_for_it(aws, sign_in, run, line):
    sign_in("ReaderPolicy")
    if line in FOR_READERS:
        run(line)
    else:
        assert "OperatorPolicy" in run(line, code=1).stderr

    sign_in("OperatorPolicy")
    run(line)

    assert aws.denials_to_others_than_readers() == []
    assert set(FOR_PEOPLE) <= dict(aws.calls).keys()


@pytest.mark.parametrize("line", CHECKS)
def test_a_check_finds_the_same_problems_under_either_policy(inbox, aws, sign_in, run, line):
    aws.subnets = inbox.engine.operator.clients("ec2").describe_subnets()["Subnets"][0]["SubnetId"]
    for policy in FOR_PEOPLE:
        sign_in(policy)
        report = run(line, code=1).stdout
        assert "1 event of shop failed" in report
        assert line != "doctor" or "No route to SQS" in report
    assert aws.denials_to_others_than_readers() == []
    assert {permission.action for _, permission in aws.denials} <= {"secretsmanager:GetSecretValue", "kms:Decrypt"}


def console_calls(ask):
    """Yields each call with the page's values, of which some come from an earlier reply."""
    shop = {"source": "shop"}
    failed = shop | {"id": "failed"}
    for name in ("status", "traffic", "timings", "handlers", "events", "count", "audit", "quarantine"):
        yield f"GET /api/{name}", shop
    for name in ("event", "body", "file"):
        yield f"GET /api/{name}", failed | {"number": 0}
    yield "POST /api/rows", {"keys": [event_key("shop", "failed")]}
    for name in ("discard", "replay"):
        yield f"POST /api/{name}", failed | {"seen": ask("GET /api/event", failed)["state"]}
    for name in ("pause", "resume", "quarantine/retry", "quarantine/clear"):
        yield f"POST /api/{name}", shop | {"waiting": 2}
    yield "POST /api/bulk/count", shop | {"action": "discard"}
    yield "POST /api/bulk/start", {"plan": ask("POST /api/bulk/count", shop | {"action": "discard"})["plan"]}
    yield "POST /api/catch-up", shop | {"within": "1h"}


def test_the_console_shows_a_reader_all_but_the_quarantine_and_lets_an_operator_do_anything(
    inbox, aws, scene, sign_in, app, inbox_project
):
    api, made = Api(lambda _: app), set()
    calls = api.reads | api.changes

    def ask(name, values, policy="OperatorPolicy"):
        sign_in(policy)
        made.add(name)
        return calls[name](target.deployed(inbox_project, "default", None, None, "local"), values)

    for name, values in console_calls(ask):
        if name == "GET /api/file":
            with pytest.raises(InboxError, match="no such file"):  # By then it has read the payload.
                ask(name, values, "ReaderPolicy")
            continue
        if name in api.reads and name != "GET /api/quarantine":
            ask(name, values, "ReaderPolicy")
        reply = ask(name, values)
    api.bulk.stop()
    inbox.process()
    eventually(lambda: ask("GET /api/catch-up", {"run": reply.run}).is_over)

    assert made == calls.keys()
    assert aws.denials_to_others_than_readers() == []
