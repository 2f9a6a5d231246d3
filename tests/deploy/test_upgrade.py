"""A stack that the released library made and filled is upgraded to this checkout, rolled back, and upgraded again.

Each of the three deploys happens under traffic, with unfinished work of every kind stored. Each fixture is one stage,
and builds on the one above it. The stages record what they see, so tests run in any order.
"""

import hashlib
import json
import random
import shutil
import sys
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import pytest
from uv import find_uv_bin

from webhook_inbox.model.event import event_key
from webhook_inbox.model.item import digest
from webhook_inbox.tools.project import distribution

from .processes import PATIENCE, eventually
from .shop import ROOT, SAM, STRIPE_KEY, Environment, edit, event, run, traffic
from .upgrade_handlers import SECONDS_BETWEEN_CALLS, library

pytestmark = pytest.mark.deploy

RELEASE = "69a816b"  # 0.2.0
DEPLOYS = ("upgrade", "rollback", "second_upgrade")
SECOND_KEY = "whsec_" + "n" * 32
LEAVER = "leaver@example.com"
SOURCES = """
[sources.billing]
sender = "stripe"

[sources.held]
sender = "stripe"

[sources.orders]
sender = "stripe"

[sources.rekeyed]
sender = "stripe"

[sources.batches]
sender = "stripe"
batch = "*"
"""
# The project gains this source with the upgrade, and loses it with the rollback.
STORES = """
[sources.stores]
sender = "stripe"
tenants = "own-keys"
"""
TENANT_KEYS = {"acme": "whsec_" + "a" * 32, "globex": "whsec_" + "g" * 32}
# The released receiver spools a batch of more than 200 events whole.
BATCH = {f"evt_batch_{number}": event(f"evt_batch_{number}") for number in range(201)}
# Random, so that it stays far above the 8 KB that the table holds once compressed.
PADDING = random.Random(0).randbytes(100_000).hex()

# The user's variable, statement, table and output, each after the released line that it follows.
ADDITIONS = {
    "          INBOX_HANDLER_SECRETS: !Ref HandlerSecrets\n": "          NOTES_TABLE: !Ref Notes\n",
    "                Resource: !GetAtt ProcessorLog.Arn\n": """\
              - Effect: Allow
                Action: dynamodb:PutItem
                Resource: !GetAtt Notes.Arn
""",
    "\nResources:\n": """\
  # Our own table
  Notes:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]

""",
    "  ProcessorMapping: {Value: !Ref ProcessorMapping}\n": "  NotesTable: {Value: !Ref Notes}\n",
}


class Stored(NamedTuple):
    source: str
    status: str
    body: bytes


def stored_events(needs):
    """What the released stack is left with. `evt_retrying` fails until the file `needs` exists."""
    return {
        event_id: Stored(source, status, event(event_id, **fields))
        for event_id, source, status, fields in [
            ("evt_done", "billing", "done", {"created": 1767225600}),
            ("evt_large", "billing", "done", {"padding": PADDING}),
            ("evt_licensed", "billing", "done", {"kind": "licensed", "invoice": "in_1"}),
            ("evt_noted", "billing", "done", {"kind": "noted"}),
            ("evt_failed", "billing", "failed", {"kind": "refused"}),
            ("evt_shared", "billing", "done", {"kind": "shared"}),
            ("evt_disputed", "billing", "failed", {"kind": "disputed"}),
            ("evt_followed", "billing", "scheduled", {"kind": "followed"}),
            ("evt_retrying", "billing", "retrying", {"kind": "shipped", "needs": str(needs)}),
            ("evt_paused", "held", "waiting", {}),
            ("evt_paused_large", "held", "waiting", {"padding": PADDING}),
        ]
    }


class Tables(NamedTuple):
    has_tenant_table: bool
    indexes: set[str]
    """The names of the events table's indexes."""


class Before(NamedTuple):
    events: dict[str, Stored]
    shown: dict[str, dict]
    keys: list[dict]
    outputs: dict[str, str]
    spool: list[str]
    tables: Tables


class Crossing(NamedTuple):
    """What was seen of one deploy."""

    replies: dict[str, int]
    libraries: tuple[str, str]
    """The library that was deployed before, and the one that was deployed after."""


class After(NamedTuple):
    crossing: Crossing
    shown: dict[str, dict]
    bodies: dict[str, bytes]
    spool: list[str]
    held: str
    """The status of an event that the paused source received after the deploy."""
    tables: Tables


class RolledBack(NamedTuple):
    crossings: dict[str, Crossing]
    shown: dict[str, dict]
    """What the released command showed of the first events."""
    failed_tasks: list[str]
    """Those of the released watchdog."""
    tables: Tables


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The released library's source."""
    folder = tmp_path_factory.mktemp("release")
    run("git", "archive", "--output", folder / "source.tar", RELEASE, cwd=ROOT)
    run("tar", "-xf", "source.tar", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def released_inbox(release, tmp_path_factory):
    """The released `inbox` command."""
    uv, venv = find_uv_bin(), tmp_path_factory.mktemp("venv")
    run(uv, "venv", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--python", venv, "--constraint", release / "requirements.txt", release)
    return venv / "bin/inbox"


@pytest.fixture(scope="module")
def project(released_inbox, tmp_path_factory):
    """The project that the released `inbox init` writes, with more sources, handlers and resources."""
    folder = tmp_path_factory.mktemp("projects") / "shop"
    run(released_inbox, "init", folder)
    shutil.copy(Path(__file__).with_name("upgrade_handlers.py"), folder / "src/processor")
    append(folder / "src/processor/handlers.py", "\nimport upgrade_handlers\n\nupgrade_handlers.register(app)\n")
    append(folder / "inbox.toml", SOURCES)
    for line, addition in ADDITIONS.items():
        edit(folder / "template.yaml", line, line + addition)
    return folder


@pytest.fixture(scope="module")
def shop(account, project):
    """The project's stack, on the released library. Its watchdog runs only when asked, so the spool stays full."""
    run(SAM, "build", cwd=project)
    shutil.copytree(project, released_copy(project), symlinks=True, ignore=shutil.ignore_patterns(".venv"))
    shop = Environment(account, project, "default", program=project / ".venv/bin/inbox")
    account("events").disable_rule(Name=shop.physical_id("WatchdogEachMinute"))
    for source in ("billing", "held", "batches", "orders", "rekeyed"):
        shop.inbox("secret", "set", source, stdin=STRIPE_KEY)
    shop.inbox("secret", "set", "billing", stdin=SECOND_KEY)
    shop.watch()
    return shop


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """The file without which `evt_retrying` fails."""
    return tmp_path_factory.mktemp("warehouse") / "open"


@pytest.fixture(scope="module")
def before(shop, warehouse):
    """The released stack holds an event of every kind."""
    events = stored_events(warehouse)
    shop.inbox("pause", "held")
    for stored in events.values():
        assert shop.post(stored.body, stored.source) == 200
    assert post_batch(shop) == 200
    eventually(lambda: statuses(shop) == {event_id: stored.status for event_id, stored in events.items()})
    spool = objects(shop, "spool/")
    assert (len(spool), len(objects(shop, "bodies/"))) == (1, 2)
    at_rest = {event_id: stored for event_id, stored in events.items() if stored.status != "retrying"}
    return Before(events, show_all(shop, at_rest), keys(shop), shop.outputs, spool, tables(shop))


@pytest.fixture(scope="module")
def after(shop, before, release):
    """The stack runs this checkout, and has not yet turned to the unfinished work."""
    upgrade(shop.project, ROOT)
    edit(shop.project / "src/processor/upgrade_handlers.py", '"throttled")', '"throttled", rate="6/m")')
    edit(shop.project / "src/processor/upgrade_handlers.py", '"rekeyed")', '"rekeyed", "stores")')
    append(shop.project / "inbox.toml", STORES)
    run(SAM, "build", cwd=shop.project)
    leave_work_unfinished(shop, "upgrade")
    crossing = Crossing(deploy_under_traffic(shop, "upgrade"), (library_of(release), library_of(ROOT)))
    assert shop.post(event("evt_paused_later"), "held") == 200
    eventually(lambda: statuses(shop).get("evt_paused_later") in ("waiting", "done"))
    held = statuses(shop)["evt_paused_later"]
    bodies = {event_id: body_of(shop, stored.source, event_id) for event_id, stored in before.events.items()}
    return After(crossing, show_all(shop, before.events), bodies, objects(shop, "spool/"), held, tables(shop))


@pytest.fixture(scope="module")
def caught_up(shop, after, warehouse):
    """Nothing is left to run: the retrying event's fault is gone, the source is resumed and the spool is drained."""
    warehouse.touch()
    shop.inbox("resume", "held")
    assert shop.post(event("evt_earlier_burst", "updated", order="second_upgrade_quiet"), "orders") == 200
    finish_work(shop, "upgrade")


@pytest.fixture(scope="module")
def with_tenants(shop, caught_up):
    """Two tenants have been added to the upgraded stack, and an event of each has run."""
    for name, key in TENANT_KEYS.items():
        with shop.tenants("stores") as tenants:
            tenants.add_key(name, key)
        assert shop.post(event(f"evt_{name}"), f"stores/{name}", key) == 200
        shop.wait_for(f"evt_{name}", "done")


@pytest.fixture(scope="module")
def rolled_back(shop, before, after, with_tenants, released_inbox):
    """The released build was deployed again, and its command used. The stack then returned to this checkout."""
    released, latest = after.crossing.libraries
    upgraded = shop.project, shop.program
    assert shop.post(event("evt_upgraded", "shared", customer=LEAVER), "billing") == 200
    shop.inbox("pause", "stores", "--tenant", "acme")
    leave_work_unfinished(shop, "rollback")
    assert shop.post(event("evt_acme_paused"), "stores/acme", TENANT_KEYS["acme"]) == 200
    shop.wait_for("evt_acme_paused", "waiting")
    shutil.copy(shop.project / "samconfig.toml", released_copy(shop.project))
    shop.project, shop.program = released_copy(shop.project), released_inbox
    try:
        crossings = {"rollback": Crossing(deploy_under_traffic(shop, "rollback"), (latest, released))}
        finish_work(shop, "rollback")
        watched = eventually(lambda: "overlapped" not in (watched := shop.watch()) and watched)
        # The command erases all that it can read, and then says that it has passed over items of format 3.
        assert "newer" in shop.inbox("erase", "--matching", LEAVER, "--yes", status=1).output
        shown, left = show_all(shop, before.events), tables(shop)
        leave_work_unfinished(shop, "second_upgrade")
    finally:
        shop.project, shop.program = upgraded
        shop.set_parameters("TenantTableExists=true")
        replies = deploy_under_traffic(shop, "second_upgrade")
    shop.inbox("resume", "stores", "--tenant", "acme")
    finish_work(shop, "second_upgrade")
    crossings["second_upgrade"] = Crossing(replies, (released, latest))
    return RolledBack(crossings, shown, watched["failed_tasks"], left)


@pytest.fixture(params=DEPLOYS)
def deploy(request):
    """The name of each deploy in turn, which the ids of its events hold."""
    return request.param


@pytest.fixture
def crossing(request, deploy, after, caught_up):
    """A test of the first upgrade does not wait for the rollback."""
    return after.crossing if deploy == "upgrade" else request.getfixturevalue("rolled_back").crossings[deploy]


def leave_work_unfinished(shop, deploy):
    """Store a keyed step, a refused delivery, two open debounce windows and a line of jobs that wait for a rate.

    The source is then paused, so that the windows and the line stay as they are however long the deploy takes.
    """
    assert shop.post(event(f"evt_{deploy}_licensed", "licensed", invoice=deploy), "billing") == 200
    eventually(lambda: job_statuses(shop, "billing", f"evt_{deploy}_licensed") == ["done"])
    assert shop.post(event(f"evt_{deploy}_refused"), "rekeyed", key=new_key(deploy)) == 401
    # The first call may have to wait for the rate too, behind the last call of the stage before.
    assert shop.post(event(f"evt_{deploy}_called_0", "called"), "orders") == 200
    eventually(lambda: job_statuses(shop, "orders", f"evt_{deploy}_called_0") == ["done"])
    orders = f"{deploy}_quiet", f"{deploy}_busy"
    for order, number in product(orders, (1, 2)):
        assert shop.post(event(f"evt_{order}_{number}", "updated", order=order), "orders") == 200
    eventually(lambda: all(job_statuses(shop, "orders", f"evt_{order}_1") == ["superseded"] for order in orders))
    for number in (1, 2):
        assert shop.post(event(f"evt_{deploy}_called_{number}", "called"), "orders") == 200
    for number in range(3):
        assert shop.post(event(f"evt_{deploy}_throttled_{number}", "throttled"), "orders") == 200
    eventually(lambda: job_statuses(shop, "orders", f"evt_{deploy}_called_2") == ["scheduled"])
    shop.inbox("pause", "orders")


def deploy_under_traffic(shop, deploy):
    """Ordinary events, events with two jobs and one object's debounced updates take turns."""

    def make_event(number):
        kind = ("invoice.paid", "shared", "updated")[number % 3]
        return event(f"evt_{deploy}_{kind}_{number}", kind, order="streaming")

    with traffic(shop, "billing", make_event) as replies:
        shop.deploy()
    return replies


def finish_work(shop, deploy):
    shop.inbox("resume", "orders")
    assert shop.post(event(f"evt_{deploy}_busy_3", "updated", order=f"{deploy}_busy"), "orders") == 200
    assert shop.post(event(f"evt_{deploy}_called_3", "called"), "orders") == 200
    assert shop.post(event(f"evt_{deploy}_licensed_again", "licensed", invoice=deploy), "billing") == 200
    shop.inbox("secret", "set", "rekeyed", stdin=new_key(deploy))
    settle(shop)


def new_key(deploy):
    return "whsec_" + sha256(deploy.encode())[:32]


def upgrade(project, library):
    """The steps of "Upgrades" in docs/deploying.md, up to `sam build`."""
    install = ("pip", "install", "--python", ".venv", "--reinstall-package", "webhook-inbox", library)
    run(".venv/bin/uv", *install, cwd=project)
    run(".venv/bin/inbox", "upgrade", "--yes", cwd=project)
    assert " passed" in run("make", "test", cwd=project).output


def released_copy(project):
    """Where the project is kept as it was before the upgrade, built."""
    return project.parent / "released" / project.name


def job_statuses(shop, source, event_id):
    """Read from the table, since a command could take so long to start that a window closes meanwhile."""
    values = {":pk": {"S": event_key(source, event_id)}}
    request = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": values}
    items = shop.account("dynamodb").query(TableName=shop.outputs["TableName"], **request)["Items"]
    return [item["status"]["S"] for item in items[1:] or items]


def settle(shop):
    """Wait until every job has ended, but for the one that is delayed by a day."""

    def settled():
        watched = shop.watch()
        ended = ("done", "failed", "erased", "discarded", "superseded")
        unfinished = {event_id for event_id, status in statuses(shop).items() if status not in ended}
        left = [*objects(shop, "spool/"), *objects(shop, "quarantine/rekeyed/"), *unfinished - {"evt_followed"}]
        print("Unfinished:", left[:10], "Watchdog:", watched)
        return not left

    # An attempt that the deploy cuts short runs again only when its lease lapses, some five minutes later.
    eventually(settled, 2 * PATIENCE)


def append(file, text):
    file.write_text(file.read_text() + text)


def post_batch(shop):
    return shop.post(b"[%b]" % b",".join(BATCH.values()), "batches")


def objects(shop, prefix):
    listed = shop.account("s3").list_objects_v2(Bucket=shop.outputs["BucketName"], Prefix=prefix)
    return [each["Key"] for each in listed.get("Contents", [])]


def tables(shop):
    dynamodb = shop.account("dynamodb")
    indexes = dynamodb.describe_table(TableName=shop.outputs["TableName"])["Table"]["GlobalSecondaryIndexes"]
    has_tenant_table = f"{shop.stack}.tenants" in dynamodb.list_tables()["TableNames"]
    return Tables(has_tenant_table, {index["IndexName"] for index in indexes})


def statuses(shop):
    return {event_id: each["status"] for event_id, each in shop.events().items()}


def show(shop, source, event_id):
    return json.loads(shop.inbox("show", source, event_id, "--json").stdout)


def show_all(shop, events):
    return {event_id: show(shop, stored.source, event_id) for event_id, stored in events.items()}


def body_of(shop, source, event_id):
    return shop.inbox("show", source, event_id, "--body").stdout


def keys(shop):
    lines = shop.inbox("secret", "list", "billing", "--json").stdout.splitlines()
    return [{name: key[name] for name in ("key_id", "added_at")} for key in map(json.loads, lines)]


def runs(shop, event_id):
    return runs_of(shop, {event_id})


def runs_of(shop, event_ids, handler=None):
    """Earliest first."""
    found = (each for each in shop.runs.messages() if each["id"] in event_ids and handler in (None, each["handler"]))
    return sorted(found, key=lambda each: each["at"])


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def library_of(source):
    """What a handler reports when the library built from `source` runs it."""
    return library(source / "src/webhook_inbox")


def as_known_to(old, new):
    """`new` without the fields that `old` lacks, since a release may show more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_known_to(old[name], new[name]) for name in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_known_to, old, new))
    return new


def test_every_event_shows_all_that_it_showed(before, after):
    assert as_known_to(before.shown, after.shown) == before.shown


def test_every_payload_opens_byte_for_byte(before, after):
    assert after.bodies == {event_id: stored.body for event_id, stored in before.events.items()}


@pytest.mark.usefixtures("after")
def test_the_stack_keeps_its_table_its_secrets_and_every_other_output(shop, before):
    """MiniStack gives an API a new id when its routes change. CloudFormation updates it in place."""
    old_id, new_id = (each["BaseUrl"].partition(".")[0] for each in (before.outputs, shop.outputs))
    expected = before.outputs | {"LibraryVersion": distribution.version()}
    assert {name: shop.outputs[name].replace(new_id, old_id) for name in before.outputs} == expected


@pytest.mark.usefixtures("caught_up")
def test_the_users_variable_policy_table_and_output_survive(shop):
    assert shop.post(event("evt_noted_later", "noted"), "billing") == 200
    settle(shop)
    notes = shop.account("dynamodb").scan(TableName=shop.outputs["NotesTable"])["Items"]
    assert sorted(note["id"]["S"] for note in notes) == ["evt_noted", "evt_noted_later"]
    template = (shop.project / "template.yaml").read_text()
    assert all(addition in template for addition in ADDITIONS.values())


def test_a_paused_source_stays_paused(after):
    assert after.held == "waiting"


@pytest.mark.usefixtures("caught_up")
@pytest.mark.parametrize("event_id", ["evt_paused", "evt_paused_large"])
def test_a_paused_event_runs_once_resumed(shop, before, event_id):
    [only] = runs(shop, event_id)
    assert (only["sha256"], only["library"]) == (sha256(before.events[event_id].body), library_of(ROOT))
    assert statuses(shop)[event_id] == "done"


@pytest.mark.usefixtures("caught_up")
def test_a_retrying_event_finishes_with_its_step_and_its_idempotency_key(shop, release):
    first, *_, last = runs(shop, "evt_retrying")
    assert first["library"] == library_of(release) != library_of(ROOT) == last["library"]
    assert (last["result"], last["idempotency_key"]) == (first["result"], first["idempotency_key"])
    assert statuses(shop)["evt_retrying"] == "done"


@pytest.mark.usefixtures("caught_up")
def test_what_the_released_receiver_spooled_is_handled_once(shop, before, after):
    assert set(before.spool) <= set(after.spool)
    handled = sorted((each["id"], each["sha256"]) for each in shop.runs.messages() if each["id"] in BATCH)
    assert handled == sorted((event_id, sha256(body)) for event_id, body in BATCH.items())
    assert shop.events("--source", "batches", "--status", "done").keys() == BATCH.keys()
    assert body_of(shop, "batches", "evt_batch_200") == BATCH["evt_batch_200"]


def test_no_acknowledged_delivery_of_the_traffic_is_lost(shop, crossing):
    acknowledged = {event_id for event_id, status in crossing.replies.items() if status == 200}
    handled = runs_of(shop, acknowledged, "default")
    assert acknowledged <= shop.events("--status", "done").keys()
    assert {each["id"] for each in handled} == acknowledged
    assert {each["library"] for each in handled} == set(crossing.libraries)
    shared = {event_id for event_id in acknowledged if "_shared_" in event_id}
    assert {each["id"] for each in runs_of(shop, shared, "mail")} == shared


def test_the_latest_update_of_the_traffic_runs(shop, crossing):
    """An earlier one may run after it, if the deploy cut its worker short and it had to wait for the watchdog."""
    stored = shop.events()
    updates = [event_id for event_id in crossing.replies if "_updated_" in event_id and event_id in stored]
    assert updates[-1] in {each["id"] for each in runs_of(shop, updates, "mirror")}


@pytest.mark.parametrize("deploy", ["upgrade", "second_upgrade"])
@pytest.mark.parametrize(("order", "latest"), [("quiet", 2), ("busy", 3)])
def test_the_latest_event_of_an_open_debounce_window_runs_once_and_last(shop, deploy, crossing, order, latest):
    """After the second upgrade, this checkout also finds the empty window of an earlier burst of the quiet object."""
    burst = [f"evt_{deploy}_{order}_{number}" for number in range(1, latest + 1)]
    ran = runs_of(shop, burst)
    assert [each["id"] for each in ran] in (burst[-1:], burst[1:])
    assert ran[-1]["library"] == crossing.libraries[1]


def test_a_folded_job_that_a_rollback_cannot_read_runs_after_the_next_upgrade(shop, rolled_back):
    latest, released = rolled_back.crossings["rollback"].libraries
    left = {"evt_rollback_quiet_2", "evt_rollback_called_2"}
    assert sorted((each["id"], each["library"]) for each in runs_of(shop, left)) == [
        (id, latest) for id in sorted(left)
    ]
    assert [each["library"] for each in runs(shop, "evt_rollback_busy_3")] == [released]


def test_jobs_that_waited_for_a_rate_run_once_each_and_keep_to_it(shop, deploy, crossing):
    called = [f"evt_{deploy}_called_{number}" for number in range(4)]
    ran = runs_of(shop, called)
    assert sorted(each["id"] for each in ran) == called
    assert {each["library"] for each in ran} == set(crossing.libraries)
    for each in ran:  # One release gives these jobs items of their own, and the other folds them.
        assert each["idempotency_key"] == digest(digest("orders", each["id"]), "api")
    # A handler reads the time a little after its start, and more so on a busy machine.
    assert min(later["at"] - earlier["at"] for earlier, later in pairwise(ran)) > SECONDS_BETWEEN_CALLS / 2


def test_jobs_of_the_unnamed_handler_run_once_though_only_this_checkout_gives_it_a_rate(shop, deploy, crossing):
    throttled = [f"evt_{deploy}_throttled_{number}" for number in range(3)]
    assert sorted(each["id"] for each in runs_of(shop, throttled)) == throttled


def test_a_keyed_step_that_one_release_did_is_not_repeated_by_the_other(shop, deploy, crossing):
    [first], [second] = runs(shop, f"evt_{deploy}_licensed"), runs(shop, f"evt_{deploy}_licensed_again")
    assert (first["library"], second["library"]) == crossing.libraries
    assert first["result"] == second["result"]


def test_a_delivery_that_one_release_quarantined_is_recovered_by_the_other(shop, deploy, crossing):
    [only] = runs(shop, f"evt_{deploy}_refused")
    assert (only["sha256"], only["library"]) == (sha256(event(f"evt_{deploy}_refused")), crossing.libraries[1])


@pytest.mark.usefixtures("caught_up")
def test_duplicates_are_still_dropped(shop, before):
    listed, handled = shop.events(), shop.runs.messages()
    for stored in before.events.values():
        assert shop.post(stored.body, stored.source) == 200
    assert post_batch(shop) == 200
    settle(shop)
    assert shop.events() == listed
    assert shop.runs.messages() == handled
    assert listed["evt_failed"]["status"] == "failed"


@pytest.mark.usefixtures("caught_up")
def test_both_signing_keys_still_verify(shop, before):
    assert shop.post(event("evt_first_key"), "billing", key=STRIPE_KEY) == 200
    assert shop.post(event("evt_second_key"), "billing", key=SECOND_KEY) == 200
    assert shop.post(event("evt_other_key"), "billing", key="whsec_" + "x" * 32) == 401
    settle(shop)
    used = [show(shop, "billing", event_id)["key_id"] for event_id in ("evt_second_key", "evt_first_key")]
    assert used == [key["key_id"] for key in before.keys]
    assert keys(shop) == before.keys


@pytest.mark.usefixtures("caught_up")
def test_a_keyed_step_is_still_skipped_and_gives_its_result(shop):
    assert shop.post(event("evt_same_invoice", "licensed", invoice="in_1"), "billing") == 200
    assert shop.post(event("evt_other_invoice", "licensed", invoice="in_2"), "billing") == 200
    settle(shop)
    [first], [same], [other] = (runs(shop, each) for each in ("evt_licensed", "evt_same_invoice", "evt_other_invoice"))
    assert first["result"] == same["result"] != other["result"]


def test_the_upgrade_adds_the_tenant_table_and_the_index_to_the_live_stack(before, after):
    assert before.tables == Tables(has_tenant_table=False, indexes={"due", "timeline"})
    assert after.tables == Tables(has_tenant_table=True, indexes={"due", "timeline", "tenant"})


@pytest.mark.usefixtures("with_tenants")
def test_the_upgraded_stack_serves_tenants(shop):
    assert [each["tenant"] for each in runs_of(shop, {"evt_acme", "evt_globex"})] == ["acme", "globex"]
    assert shop.events("--tenant", "globex").keys() == {"evt_globex"}


def test_a_rollback_drops_the_index_and_leaves_the_tenant_table(rolled_back):
    assert rolled_back.tables == Tables(has_tenant_table=True, indexes={"due", "timeline"})


@pytest.mark.usefixtures("rolled_back")
def test_the_second_upgrade_finds_the_tenants_their_keys_and_their_events(shop):
    """Without TenantTableExists, MiniStack would put an empty table in place of the old one. AWS would refuse."""
    with shop.tenants("stores") as tenants:
        assert tenants.names() == ["acme", "globex"]
    assert shop.post(event("evt_acme_later"), "stores/acme", TENANT_KEYS["acme"]) == 200
    settle(shop)
    found = {event_id: each["status"] for event_id, each in shop.events("--tenant", "acme").items()}
    assert found == dict.fromkeys(["evt_acme", "evt_acme_paused", "evt_acme_later"], "done")
    assert [(each["tenant"], each["library"]) for each in runs(shop, "evt_acme_paused")] == [("acme", library_of(ROOT))]


def test_after_a_rollback_the_released_watchdog_and_commands_work(shop, rolled_back):
    assert rolled_back.failed_tasks == []
    assert job_statuses(shop, "billing", "evt_upgraded") == ["erased", "erased"]


@pytest.mark.parametrize("event_id", ["evt_done", "evt_large", "evt_shared", "evt_disputed", "evt_followed"])
def test_an_event_at_rest_shows_the_same_after_every_deploy(shop, before, rolled_back, event_id):
    shown = before.shown[event_id]
    assert rolled_back.shown[event_id] == shown == as_known_to(shown, show(shop, "billing", event_id))
