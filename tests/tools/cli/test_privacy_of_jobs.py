from unittest.mock import Mock

import pytest

from tests.support import SHOP, deliver, everything_stored, send
from webhook_inbox import PermanentError
from webhook_inbox.processor.invoke.step_keys import StepKeys
from webhook_inbox.tools.admin import erasure, privacy

TOML = SHOP + "silence = false\n" + SHOP.replace("shop", "other") + "silence = false\n"
ADA = "ada@example.com"


def erase(run):
    return run("erase", "--matching", ADA, "--yes", "--json").lines[0]


def export(run):
    return run("export", "--matching", ADA, "--json").lines


def test_a_person_who_is_only_in_a_jobs_error_or_result_is_exported_and_erased(inbox, app, run):
    app.on("shop", "a", name="mail")(lambda event: event.once("send", lambda: ADA))
    app.on("shop", "b", name="crm")(Mock(side_effect=PermanentError(ADA)))
    for name in "abc":
        send(inbox, name, type=name)

    result, error = export(run)
    assert (result["steps"], result["matched"]) == ({"mail/send": ADA}, ["(steps)"])
    assert (ADA in error["history"][0]["error"], error["matched"]) == (True, ["(errors)"])
    assert erase(run)["unfinished"] == [{"source": "shop", "id": "b", "type": "b", "status": "failed"}]
    assert (ADA in everything_stored(inbox), inbox.event("shop", "c").status) == (False, "unhandled")


@pytest.mark.parametrize(
    ("key", "result", "fields", "age"),
    [(7, f"Zq7 {ADA}", {}, "40d"), (ADA, "Zq7", {}, "40d"), (ADA, "Zq7", {}, "1m"), (7, "Zq7", {"email": ADA}, "1m")],
    ids=["mention", "key", "key, with its event", "event"],
)
def test_a_kept_result_goes_and_its_step_does_not_run_again(inbox, app, run, key, result, fields, age):
    make = Mock(return_value=result)
    for source in ("shop", "other"):
        app.on(source, name="licence")(lambda event: [event.once("make", make, key=key, keep_result=True)])
    app.on("shop", "bob", name="bob")(lambda event: event.once("make", lambda: "Bobs", key=8, keep_result=True))
    for source in ("shop", "other"):
        send(inbox, "e1", source, **fields)
    send(inbox, "bob", type="bob")
    inbox.advance(age)

    assert sorted((line["source"], line["result"]) for line in export(run) if "step" in line) == [
        ("other", result),
        ("shop", result),
    ]
    assert erase(run)["results_erased"] == 2
    send(inbox, "e2")
    assert ("Zq7" in everything_stored(inbox), "Bobs" in everything_stored(inbox), make.call_count) == (False, True, 2)


@pytest.mark.parametrize("name", ["default", "licence"])
def test_a_result_that_is_kept_between_the_search_and_the_erasure_goes_too(inbox, app, name):
    app.on("shop", name=name)(lambda event: event.once("make", lambda: "Zq7", key=7, keep_result=True))
    deliver(inbox, "e1", email=ADA)
    found = privacy.search(inbox.engine.operator, ADA)
    inbox.process()
    assert "Zq7" in everything_stored(inbox)

    assert (erasure.erase(inbox.engine.operator, found), "Zq7" in everything_stored(inbox)) == ([], False)


def test_an_erasure_between_a_steps_two_writes_leaves_no_kept_result(inbox, app, monkeypatch):
    operator, mark = inbox.engine.operator, StepKeys.mark

    def erase_first(*arguments, **options):
        erasure.erase(operator, privacy.search(operator, "ada@example.com"))
        monkeypatch.setattr(StepKeys, "mark", mark)
        mark(*arguments, **options)

    monkeypatch.setattr(StepKeys, "mark", erase_first)
    app.on("shop")(lambda event: event.once("make", lambda: "Zq7", key=7, keep_result=True))
    assert send(inbox, "e1", email="ada@example.com").status == "erased"
    assert "Zq7" not in everything_stored(inbox)


def test_a_document_that_cannot_be_searched_is_named_and_can_be_erased_by_its_id(inbox, app, run):
    app.on("shop")(lambda event: None)
    send(inbox, "plain")
    assert "could not be searched" not in run("export", "--matching", ADA).stderr
    scanned = inbox.send("shop", body=b"%PDF-1.7 \xff", headers={"Content-Type": "application/pdf"})

    assert f"inbox show shop {scanned.id} --body" in run("erase", "--matching", ADA, "--yes").stderr
    assert run("erase", "--matching", scanned.id, "--yes", "--json").lines[0]["erased"] == 1
