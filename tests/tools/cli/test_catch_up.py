"""catch-up, and what the other commands say of it."""

import tomllib

import pytest

from tests.catch_up.conftest import connect, ids  # noqa: F401
from tests.support import SHOP, failing
from webhook_inbox.catch_up.checks import subscriptions
from webhook_inbox.catch_up.schedule import states
from webhook_inbox.config import inbox_toml
from webhook_inbox.processor.invoke.user_code import provide_secrets
from webhook_inbox.units import iso

TOML = SHOP


@pytest.fixture
def catch_up(run, naps):
    """Runs the command, with the processor at work while it waits."""

    def catch_up(*options, **others):
        naps.meanwhile[:] = [lambda: None] * 100
        return run("catch-up", "shop", *options, **others)

    return catch_up


@pytest.fixture
def stripe(connect, ran):  # noqa: F811
    """Three events from before catch-up's first run, of which the first was delivered."""
    shop = connect("stripe", started=False, live=False)
    shop.deliver(shop.happen(3)[0])
    shop.wait(600)
    return shop


def counts(result):
    return [result.lines[0][name] for name in ("listed", "missing", "recovered")]


def test_it_looks_back_only_when_told_and_a_dry_run_only_counts(stripe, catch_up, ran):
    assert counts(catch_up("--json")) == [0, 0, 0]
    assert counts(catch_up("--since", "1h", "--dry-run", "--json")) == [3, 2, 0]
    assert "Add --yes" in catch_up("--since", "1h", code=2).stderr
    assert len(ran) == 1

    assert "shop: 3 listed, 2 missing, 2 recovered, from " in catch_up("--since", "1h", "--yes", "--local").stdout
    assert counts(catch_up("--since", "1h", "--yes", "--json")) == [3, 0, 0]
    assert ids(ran) == ids(stripe.sender.ledger)


@pytest.mark.usefixtures("subscriber")
def test_status_says_up_to_when_a_source_is_complete(stripe, catch_up, run, inbox):
    inbox.advance(1)
    assert "shop is not checked yet" in run("status").stdout
    inbox.advance("6m")
    catch_up()
    assert "shop is complete up to 20" in run("status").stdout


@pytest.mark.toml('[sources.shop]\nsender = "stripe"\n')
def test_connect_offers_a_table_that_loads_and_names_the_permission(inbox, app, run, naps, inbox_project):
    naps.meanwhile.append(lambda: inbox.send("shop"))
    told = run("connect", "shop", input="\n").stderr
    assert "Read on Events and on Webhook Endpoints" in told
    toml = inbox_project.read("inbox.toml") + told.partition("and deploy:")[2]
    assert inbox_toml.read(tomllib.loads(toml))["default"].source("shop").catch_up.secret == "stripe_api_key"


def test_connect_does_not_take_a_recovered_event_for_a_delivery(stripe, inbox, run, naps, ran):
    naps.meanwhile.append(lambda: stripe.run(inbox.clock() - 3600, request="r1"))
    assert "No event came" in run("connect", "shop", "--timeout", "10s", input="\n", code=1).stderr
    assert len(ran) == 3


def test_it_says_what_it_left_out(stripe, catch_up, inbox):
    stripe.sender.created_at = inbox.clock() - 3600
    assert "were left out. The webhook did not exist yet" in catch_up("--since", "3d", "--dry-run").stderr


@pytest.mark.parametrize(
    ("name", "subscribed", "unsent"),
    [
        ("stripe", ["invoice.paid", "issues.opened"], "*.failed, charge.*, push"),
        ("github", ["issues", "push"], "charge.*, invoice.paid"),
        ("stripe", ["*"], None),
    ],
)
def test_doctor_names_each_handled_type_that_the_webhook_does_not_subscribe_to(name, subscribed, unsent, connect):  # noqa: F811
    shop = connect(name, started=False)
    patterns = ("*", "invoice.paid", "sandbox.invoice.paid", "charge.*", "*.failed", "issues.opened", "push")
    routes = [{"source": "shop", "pattern": each, "ignored": False} for each in patterns]
    routes += [{"source": "shop", "pattern": "a", "ignored": True}, {"source": "b", "pattern": "b", "ignored": False}]
    assert list(subscriptions(states(shop.services), routes, "")) == []
    shop.sender.subscribed = subscribed
    shop.run()
    [(verdict, text)] = subscriptions(states(shop.services), routes, "")
    assert verdict == ("warning" if unsent else "ok")
    assert (f"does not subscribe to {unsent}, so" if unsent else "every type") in text


def test_doctor_compares_the_projects_handlers_with_what_the_last_run_saw(stripe, run, inbox, inbox_project):
    route = 'app.on("shop", "invoice.payed", entity="id", cancel_on="invoice.void")(lambda event: None)'
    handlers = f"from webhook_inbox import App\napp = App()\n{route}\n"
    inbox_project.handlers_folder.mkdir(parents=True, exist_ok=True)
    (inbox_project.handlers_folder / "handlers.py").write_text(handlers)
    stripe.run()
    findings = run("doctor", "--local", "--json", code=1).lines
    [warning, *_] = [each["detail"] for each in findings if (each["check"], each["verdict"]) == ("handlers", "warning")]
    assert "does not subscribe to invoice.payed, invoice.void" in warning


def test_a_wrong_key_is_explained(stripe, catch_up, inbox):
    inbox.secrets["api_key"] = "expired"
    assert "inbox handler-secret set api_key" in catch_up(code=1).stderr


def test_a_listing_that_raises_shows_its_error(connect, app, catch_up):  # noqa: F811
    connect("timestamped", listing=app.catch_up("shop")(lambda since, until: 1 / 0), started=False)
    assert "failed, with 0 recovered. ZeroDivisionError" in catch_up(code=1).stderr


def test_it_refuses_a_source_without_it_a_future_time_and_a_real_sender_in_local_mode(connect, catch_up):  # noqa: F811
    assert "Add [sources.shop.catch_up]" in catch_up(code=2).stderr
    connect("stripe", started=False)
    assert "in the future" in catch_up("--since", "2999-01-01", "--yes", code=2).stderr
    connect("stripe", url="https://api.sender.invalid", started=False)
    assert "Local mode does not ask" in catch_up("--local", code=2).stderr


def test_it_stops_waiting_for_a_processor_that_never_starts(stripe, run):
    assert "has not started it" in run("catch-up", "shop", code=1).stderr


def test_a_key_that_was_just_set_is_the_one_that_is_checked(stripe, catch_up, run, inbox):
    provide_secrets(inbox.engine.services("processor"))
    for key, code in (("wrong", 1), (inbox.secrets["api_key"], 0), ("wrong", 1)):
        run("handler-secret", "set", "api_key", input=key)
        inbox.clock.offset += 5
        catch_up("--since", "1h", "--dry-run", code=code)


def test_reading_the_period_again_clears_events_that_could_not_be_read(connect, catch_up, app, ran):  # noqa: F811
    listed = [{"email": "ada@example.com"}]
    shop = connect("timestamped", listing=app.catch_up("shop")(lambda since, until: listed))
    shop.wait(2 * 3600)
    shop.later()
    listed[0]["id"] = "a"
    shop.later()
    assert "unusable" in shop.problems
    catch_up("--since", "1d", "--yes")
    assert "unusable" not in shop.problems


def test_a_result_names_the_period_that_was_checked(stripe, catch_up, inbox):
    assert "no period was checked" in catch_up().stdout
    inbox.clock.offset += 301
    result = catch_up("--json")

    assert result.lines[0]["since"] < result.lines[0]["until"] < iso(inbox.clock() - 299)
    assert "--since 3d --dry-run" in result.stderr


def test_a_run_that_fails_half_way_is_audited_with_what_it_recovered(stripe, inbox, catch_up, run, ran):
    def lose_connection(request):
        if stripe.sender.ledger[2].id.encode() in request.body:
            raise ConnectionResetError

    with failing(inbox, "processor", "dynamodb", "PutItem", when=lose_connection):
        assert "failed, with 1 recovered" in catch_up("--since", "1h", "--yes", code=1).stderr

    assert [(line["command"], line["count"]) for line in run("audit", "--json").lines] == [("catch-up", 1)]


def test_a_run_that_goes_on_after_the_command_is_audited_as_started(stripe, run):
    run("catch-up", "shop", "--dry-run", code=1)
    run("catch-up", "shop", code=1)

    assert [(line["command"], line["count"]) for line in run("audit", "--json").lines] == [("catch-up started", 0)]
