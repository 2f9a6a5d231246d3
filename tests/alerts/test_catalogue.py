"""One catalogue gives every alert its words."""

import json
import re

import pytest
from click.testing import CliRunner

from tests.conftest import ROOT
from tests.support import SHOP, minutes, subjects
from tests.test_reference_pages import current
from webhook_inbox.alerts import catalogue
from webhook_inbox.alerts.catalogue import CATALOGUE, Entry
from webhook_inbox.alerts.checks.facts import CHECKS, check
from webhook_inbox.tools.admin.status import status
from webhook_inbox.tools.cli import main
from webhook_inbox.tools.project.cloudformation import parse_template

TOML = SHOP + "silence = false\n"


def explain(*arguments):
    return CliRunner().invoke(main, ["explain", *arguments])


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
    assert "SOURCE is on fire" in current("alerts.md")
    on_fire.clear()
    minutes(inbox, 2)
    assert subjects(inbox) == ["Problem: shop is on fire", "Cleared: shop has been put out"]


def test_every_problem_has_a_check_and_a_headline_for_its_clearing():
    problems = {cause for cause, entry in CATALOGUE.items() if entry.kind == "problem"}
    assert problems <= {cause for causes in CHECKS.values() for cause in causes} <= CATALOGUE.keys()
    assert problems == {cause for cause, entry in CATALOGUE.items() if entry.cleared}


def alarm_descriptions():
    """By the alarm's name, without the stack's."""
    resources = parse_template((ROOT / "template.yaml").read_text("utf-8"))["Resources"].values()
    alarms = [each["Properties"] for each in resources if each["Type"].endswith("::Alarm")]
    texts = {alarm["AlarmName"]["Fn::Sub"].partition(".")[2]: alarm["AlarmDescription"] for alarm in alarms}
    return {name: text if isinstance(text, str) else text["Fn::Sub"] for name, text in texts.items()}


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
