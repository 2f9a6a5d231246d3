"""One catalogue gives every alert its words. `python -m tests.alerts.test_catalogue` writes its page of the manual."""

import json
import re

import pytest
from click.testing import CliRunner

from tests.conftest import ROOT
from tests.senders.test_docs_page import table
from tests.support import SHOP, minutes, subjects
from tests.test_reference_pages import alarm_descriptions
from webhook_inbox.alerts import catalogue
from webhook_inbox.alerts.catalogue import CATALOGUE, Entry
from webhook_inbox.alerts.checks.facts import CHECKS, check
from webhook_inbox.tools.admin.status import status
from webhook_inbox.tools.cli import main

TOML = SHOP + "silence = false\n"
PAGE = ROOT / "docs/reference/alerts.md"
INTRODUCTION = """\
# Alerts

<!-- This page is generated: python -m tests.alerts.test_catalogue -->

Start with `inbox status`, which says what is wrong, which source is affected, and what to run next. Add
`--config-env NAME` for another environment. `inbox explain NAME` prints any section of this page. Whatever is broken,
an event that was answered with a 2xx is stored. [Recover missed events](../how-to/recover-missed-events.md) says how to
get the others, and [Get alerts](../how-to/get-alerts.md) says how to receive alerts.

The watchdog is a function that checks the inbox each minute, and sends all that is new as one digest. A message's
subject starts with one of these words:

- **Problem**: Something is wrong. You get a message that starts with **Cleared** when it is over, and not before.
- **Notice**: Something may well be as you want it. No message clears it, and a **Reminder** may follow.

CloudWatch alarms back up those messages, and also cover what the watchdog cannot report, such as its own failure. An
alarm's full name starts with the stack's name, as in `shop-inbox.backlog`."""
SENT_AS = {
    "problem": "Problem",
    "notice": "Notice",
    "reminder": "Notice, repeated",
    "status": "Shown by `inbox status`",
    "alarm": "Alarm only",
}


def section(cause, entry):
    parts = [f"## {cause}", f"**{catalogue.in_general(entry.headline)}**", catalogue.explanation(cause)]
    if entry.guide:
        title = (ROOT / "docs" / entry.guide.partition("#")[0]).read_text("utf-8").partition("\n")[0].removeprefix("# ")
        parts.append(f"See also [{title}](../{entry.guide}).")
    return "\n\n".join(parts)


def current():
    rows = [
        [f"[`{cause}`](#{cause})", catalogue.in_general(entry.headline), SENT_AS[entry.kind], entry.alarm]
        for cause, entry in CATALOGUE.items()
    ]
    index = table(["Alert", "Headline", "Sent as", "Alarm"], rows).rstrip()
    return "\n\n".join([INTRODUCTION, index, *(section(*each) for each in CATALOGUE.items())]) + "\n"


def explain(*arguments):
    return CliRunner().invoke(main, ["explain", *arguments])


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == current(), "Run python -m tests.alerts.test_catalogue"


@pytest.fixture
def own_checks():
    before = dict(CHECKS)
    yield
    CHECKS.clear()
    CHECKS.update(before)


def test_a_new_alert_takes_one_check_and_one_entry(inbox, app, monkeypatch, own_checks):
    on_fire = ["shop"]
    entry = Entry(
        kind="problem",
        headline="{source} is on fire",
        cleared="{source} has been put out",
        advice="Run `inbox pause {source}{option}`.",
        explanation="Fire is hot.",
    )
    monkeypatch.setitem(CATALOGUE, "fire", entry)

    @check("fire")
    def fire(facts):
        for source in on_fire:
            yield facts.alert("fire", "There is smoke.", source)

    minutes(inbox, 2)
    [message] = inbox.messages
    assert message.text.startswith(
        "There is smoke.\n\nRun `inbox pause shop --local`.\n\nFor more help, run `inbox explain fire`."
    )
    assert [problem.cause for problem in status(inbox.engine.operator).problems] == ["fire"]
    assert "Fire is hot." in explain("fire").output
    assert "Fire is hot." in current()
    on_fire.clear()
    minutes(inbox, 2)
    assert subjects(inbox) == ["Problem: shop is on fire", "Cleared: shop has been put out"]


def test_every_problem_has_a_check_and_a_headline_for_its_clearing():
    problems = {cause for cause, entry in CATALOGUE.items() if entry.kind == "problem"}
    assert problems <= {cause for causes in CHECKS.values() for cause in causes} <= CATALOGUE.keys()
    assert problems == {cause for cause, entry in CATALOGUE.items() if entry.cleared}


def test_the_catalogue_and_the_template_have_the_same_alarms():
    descriptions = alarm_descriptions()
    assert descriptions.keys() == {entry.alarm for entry in CATALOGUE.values() if entry.alarm}
    assert [name for name, text in descriptions.items() if not text.endswith(catalogue.more_help(name))] == []


@pytest.mark.parametrize("cause", CATALOGUE)
def test_an_entry_names_no_page_of_the_repository_and_only_alerts_that_exist(cause):
    text = CATALOGUE[cause].advice + catalogue.explanation(cause)
    assert ".md" not in text
    assert {*re.findall(r"inbox explain ([\w-]+)", text), *CATALOGUE[cause].hidden_by} <= CATALOGUE.keys()


def test_explain_lists_every_alert_with_no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [line.split("\t")[0] for line in explain().output.splitlines()] == list(CATALOGUE)


@pytest.mark.parametrize("name", ["quiet", "silent-source", "shop-inbox.silent-source"])
def test_explain_takes_the_name_of_an_alert_or_of_its_alarm(name):
    assert explain(name).output.startswith("quiet: SOURCE went quiet\n\nNo new event has arrived")


def test_explain_gives_a_line_of_json_for_each_alert():
    def rows(*words):
        printed = CliRunner().invoke(main, ["explain", *words, "--json"]).stdout
        return [json.loads(line) for line in printed.splitlines()]

    assert [row["alert"] for row in rows()] == list(CATALOGUE)
    [failed] = rows("failed")
    assert (failed["alarm"], failed["explanation"]) == ("failed-events", catalogue.explanation("failed"))


def test_explain_gives_each_cause_of_an_alarm():
    assert re.findall(r"(?m)^(\w+): processing", explain("backlog").output) == ["backlog", "stuck"]


@pytest.mark.parametrize(("name", "suggestion"), [("faild", ' Did you mean "failed"?'), ("", "")])
def test_explain_suggests_the_nearest_name(name, suggestion):
    result = explain(name)
    assert result.exit_code == 2
    assert result.output == f'No alert is called "{name}".{suggestion} `inbox explain` lists them all.\n'


if __name__ == "__main__":
    PAGE.write_text(current(), "utf-8")
