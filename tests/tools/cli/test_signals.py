"""What the commands say and do about `cancel_on` and `wait_for`."""

import json

import pytest

from tests.support import send

TOML = """
sources.shop = {sender = "timestamped", silence = false}
sources.warehouse = {sender = "timestamped", silence = false, mask = ["picker"]}
"""
HANDLERS = """
from webhook_inbox import App, Match

app = App()


@app.on("shop", "unpaid", name="remind", entity="order", delay="3d", cancel_on=["paid", "voided"])
def remind(event):
    pass


@app.on("shop", "order", name="ship", entity="order", wait_for=Match("warehouse", "stock"), wait_max="2d")
def ship(event):
    pass
"""


@pytest.fixture
def deploy(inbox, inbox_project):
    def write_and_use():
        inbox_project.handlers_folder.mkdir(parents=True, exist_ok=True)
        (inbox_project.handlers_folder / "handlers.py").write_text(HANDLERS)
        exec(HANDLERS, names := {})
        inbox.use(names["app"])

    return write_and_use


def test_check_shows_both_options_and_says_what_stays_whole(run, deploy):
    deploy()
    said = " ".join(run("check").output.split())
    assert "cancel_on paid or voided of shop" in said
    assert "wait_for stock of warehouse, wait_max 2d" in said
    assert "ship waits for stock of warehouse, so those events stay whole for 8d" in said
    assert "has no handler" not in said


def test_list_show_and_status_say_what_a_job_waits_for_and_what_cancelled_another(inbox, run, deploy):
    deploy()
    for event_id, type in {"e1": "unpaid", "p1[bold]": "paid", "o1": "order"}.items():
        send(inbox, event_id, type=type, order=1)
    inbox.advance("20m")
    [waiting] = run("list", "--status", "waiting", "--json").lines
    until = waiting["jobs"]["ship"]["waits_until"]
    for said in (run("list").output, run("show", "shop", "o1").output + run("show", "shop", "e1").output):
        assert f"it is waiting for stock of warehouse until {until}" in said
        assert 'paid "p1[bold]" of shop cancelled it' in said
    assert [row["id"] for row in run("list", "--status", "cancelled", "--json").lines] == ["e1"]
    assert "Waiting for another event: 1 job of shop/ship." in run("status", code=1).output  # No alert has a reader.
    assert [problem["cause"] for problem in run("status", "--json", code=1).lines[0]["problems"]] == ["watchdog"]


@pytest.mark.parametrize("filters", [("--handler", "remind"), ("--status", "unhandled", "--type", "unpaid")])
def test_a_bulk_replay_for_a_new_handler_first_counts_the_stored_events(inbox, app, run, deploy, naps, filters):
    for event_id, type, order in [("e1", "unpaid", 1), ("e2", "unpaid", 2), ("p1", "paid", 1)]:
        send(inbox, event_id, type=type, order=order)
    deploy()
    before = dict(inbox.engine.table.items)
    run("replay", *filters, "--dry-run")
    assert inbox.engine.table.items == before
    run("replay", *filters, "--yes")
    inbox.process()
    assert [inbox.event("shop", event_id).status for event_id in ("e1", "e2")] == ["cancelled", "scheduled"]


def test_an_ingested_event_ends_a_wait(inbox, run, deploy, tmp_path):
    deploy()
    send(inbox, "o1", type="order", order=1)
    (tmp_path / "stock.jsonl").write_text(json.dumps({"id": "s1", "type": "stock", "order": "1"}))
    run("ingest", "warehouse", tmp_path / "stock.jsonl", "--include-old", "--yes")
    inbox.process()
    assert (inbox.event("warehouse", "s1").origin, inbox.event("shop", "o1").status) == ("ingest", "done")
