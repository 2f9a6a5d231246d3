"""The console in headless Chromium, on a deployed stack that enforces IAM."""

import os

import pytest
from boto3 import Session
from botocore.config import Config
from playwright.sync_api import expect

from tests.tools.console.conftest import browser, comes_to_show, confirm, on_both_screens, page, press, screen
from tests.tools.console.test_local import console

from .processes import eventually
from .shop import STRIPE_KEY, Environment, event

# ruff: noqa: F401, F811

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def stack(account, project):
    stack = Environment(account, project, "default")
    stack.inbox("secret", "set", "payments", stdin=STRIPE_KEY)
    assert stack.post(event("evt_1", "read", secret="none")) == 200
    assert stack.post(event("evt_2"), key="another key") == 401
    stack.wait_for("evt_1", "failed")
    return stack


@pytest.fixture
def operator(stack, page):
    """The console's page, under OperatorPolicy."""
    with console(cwd=stack.project, env=os.environ | stack.operator) as url:
        page.goto(url)
        yield page


def deliver(stack, kind, **bodies):
    for event_id, fields in bodies.items():
        assert stack.post(event(event_id, kind, **fields)) == 200
    for event_id in bodies:
        stack.wait_for(event_id, "done")


def test_a_search_finds_text_in_the_table_and_in_the_bucket(stack, operator):
    large = {"order": "SO-1884120", "scan": os.urandom(400_000).hex()}
    deliver(stack, "order", small={"order": "SO-1884120"}, large=large, other={"order": "SO-7"})

    operator.get_by_placeholder("Search").fill("so-188")
    operator.keyboard.press("Enter")

    expect(operator.locator("td.id")).to_have_text(["large", "small"])
    press(operator, "large")
    expect(operator.locator("#payload")).to_contain_text('"order": "SO-1884120"')


def test_a_bulk_replay_runs_what_the_filter_selects_and_nothing_else(stack, operator):
    deliver(stack, "refund", first={"region": "north"}, second={"region": "north"}, third={"region": "south"})
    operator.get_by_label("Type", exact=True).fill("refund")
    operator.get_by_placeholder("Search").fill("north")
    operator.keyboard.press("Enter")
    expect(operator.locator("#count")).to_have_text("2 events")

    press(operator, "Replay all…")
    confirm(operator, "Replay 2 events")

    expect(operator.locator("#toast")).to_have_text('Replayed 2 events: type refund, containing "north".')
    eventually(lambda: [stack.attempts(name) for name in ("first", "second", "third")] == [[1, 2], [1, 2], [1]])
    press(operator, "Audit trail")
    expect(operator.locator("#changes li").first).to_contain_text("replay 2 events")


def test_one_handlers_replay_leaves_the_other_jobs_alone(stack, operator):
    def attempts():
        return {name: job["attempts"] for name, job in stack.events()["both"]["jobs"].items()}

    deliver(stack, "shared", both={})
    before = attempts()
    press(operator, "both")

    press(operator.get_by_role("listitem", name="crm"), "Replay")
    confirm(operator, "Replay")

    expect(operator.locator(".history")).to_contain_text("crm #2 done")
    assert attempts() == before | {"crm": 2}
    press(operator, "Audit trail")
    expect(operator.locator("#changes li").first).to_contain_text("replay 1 event · payments · crm")


@on_both_screens
def test_a_reader_sees_everything_but_the_quarantine_and_can_change_nothing(stack, page):
    with console(cwd=stack.project, env=os.environ | stack.reader) as url:
        page.goto(url)
        card = page.get_by_role("article", name="payments")
        expect(card.locator(".total strong")).to_have_text(str(len(stack.events("--source", "payments"))))
        press(page, "Handlers")
        expect(page.locator("#timings tr", has_text="default payments").locator("td").nth(2)).to_have_text("1")

        press(page, "Show events")
        press(page, "Replay all…")
        confirm(page, "Replay 1 event")
        expect(page.locator("dialog")).to_contain_text("Attach the policy in the stack's output OperatorPolicy")
        confirm(page, "Close")

        press(page, "evt_1")
        expect(page.locator("#payload")).to_contain_text('"secret": "none"')
        press(page, "Discard")
        confirm(page, "Discard")
        expect(page.locator("dialog")).to_contain_text("These credentials may not call")
        confirm(page, "Close")
        press(page, "Close")

        press(page, "Quarantine")
        expect(page.locator("#quarantine")).to_contain_text("These credentials may not call")
        press(page, "Audit trail")
        expect(page.locator("#changes")).to_contain_text("secret set")
        expect(page.locator("#errors")).to_be_empty()
    assert stack.events()["evt_1"]["status"] == "failed"


def test_revoked_and_expired_credentials_are_named_and_a_new_sign_in_needs_no_restart(stack, page, tmp_path):
    def sign_in(key, secret, token=""):
        lines = f"aws_access_key_id = {key}\naws_secret_access_key = {secret}\naws_session_token = {token}\n"
        (tmp_path / "credentials").write_text(f"[work]\n{lines}")

    users = (stack.account.user(name, stack.outputs["OperatorPolicy"]) for name in ("first", "second"))
    first, second = ((user["AWS_ACCESS_KEY_ID"], user["AWS_SECRET_ACCESS_KEY"]) for user in users)
    # Unlike AWS, MiniStack grants a session of one second.
    sts = Session(*second).client("sts", endpoint_url=stack.account.endpoint, config=Config(parameter_validation=False))
    brief = sts.get_session_token(DurationSeconds=1)["Credentials"]
    sign_in(*first)
    env = os.environ | stack.account.env | {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}
    with console("--profile", "work", cwd=stack.project, env=env) as url:
        page.clock.install()
        page.goto(url)
        expect(page.locator("#problems")).to_contain_text("1 event of payments failed")

        stack.account("iam").delete_access_key(UserName="first", AccessKeyId=first[0])
        comes_to_show(page, "#errors", "Sign in again")
        comes_to_show(page, "title", "Health unknown")

        sign_in(brief["AccessKeyId"], brief["SecretAccessKey"], brief["SessionToken"])
        comes_to_show(page, "#errors", "(ExpiredToken")

        sign_in(*second)
        comes_to_show(page, "#problems", "1 event of payments failed")
        press(page, "evt_1")
        press(page, "Discard")
        confirm(page, "Discard")
        expect(page.locator("#toast")).to_have_text("Discarded evt_1 of payments.")
        press(page, "Audit trail")
        expect(page.locator("#changes li").first).to_contain_text("user/second · console")
