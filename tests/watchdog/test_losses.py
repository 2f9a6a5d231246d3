import pytest
from msgspec.structs import replace

from tests.support import SHOP, deliver, items, metric, minutes, send, signed, subjects
from webhook_inbox.model.event import new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.quarantine import counters
from webhook_inbox.tools.admin import keys
from webhook_inbox.tools.admin.status import status

TOML = SHOP + "silence = false\n"
PROBLEM = "Problem: deliveries to shop are being refused"
CLEARED = "Cleared: deliveries to shop are no longer being refused"


@pytest.fixture
def live(inbox, ran):
    send(inbox, "first", type="a")
    minutes(inbox, 1)


def refuse(inbox, *ids, secret="old"):
    for event_id in ids:
        assert inbox.post(signed(inbox, {"id": event_id}, secret=secret)).status == 401


def set_key(inbox, secret="old"):
    keys.add(inbox.engine.operator, inbox.engine.config.source("shop"), secret, {})


def test_a_share_of_deliveries_lost_among_good_ones_is_reported_with_its_count(inbox, live):
    for number in range(18):
        refuse(inbox, *(f"lost{number}-{each}" for each in range(4)))
        deliver(inbox, f"good{number}")
    minutes(inbox, 1, process=False)
    assert (subjects(inbox), metric(inbox, "LosingSources")) == ([PROBLEM], 1)
    assert "72 because the signature matches none of its keys" in inbox.messages[0].text
    assert [problem.cause for problem in status(inbox.engine.operator).problems] == ["refusing"]
    [watch] = items(inbox, "watch")
    assert (watch["v"], "refusals" in repr(watch)) == ({"N": "1"}, False)


@pytest.mark.toml(TOML + 'max_body = "1KB"\nkeep = ["id"]')
@pytest.mark.parametrize(
    ("body", "reply", "words"),
    [
        ({"id": "first", "type": "b"}, 409, "Set id = "),
        ({"id": "x" * 2000}, 413, "Raise `max_body`"),
        (b"{not json", 415, "cannot be parsed"),
        ({"other": 1}, 422, "Correct the paths of `keep`"),
    ],
)
def test_one_refusal_of_a_signed_delivery_is_enough(inbox, live, body, reply, words):
    assert inbox.post(signed(inbox, body)).status == reply
    send(inbox, "good")
    minutes(inbox, 1)
    assert (subjects(inbox), words in inbox.messages[0].text) == ([PROBLEM], True)
    assert "must be sent again" in inbox.messages[0].text
    inbox.advance("2h")
    assert (subjects(inbox)[1:], "are still missing" in inbox.messages[1].text) == ([CLEARED], True)


@pytest.mark.parametrize(("gap", "expected"), [("35m", []), ("25m", [PROBLEM])])
def test_three_in_an_hour_raise_one_message_and_fewer_none(inbox, live, gap, expected):
    for number in range(5):
        refuse(inbox, f"lost{number}")
        minutes(inbox, 1)
        send(inbox, f"good{number}")
        inbox.advance(gap)
        minutes(inbox, 1)
    assert subjects(inbox) == expected


def test_a_quiet_source_that_gets_only_refusals_is_reported_however_slowly_they_come(inbox, live):
    for number in range(3):
        minutes(inbox, 1)
        refuse(inbox, f"lost{number}")
        inbox.advance("3h")
    assert subjects(inbox) == [PROBLEM]
    inbox.advance("1d")
    assert subjects(inbox) == [PROBLEM, CLEARED]


@pytest.mark.toml('[sources.shop]\nsender = "xero"\nsilence = false')
def test_a_sender_that_probes_is_allowed_more(inbox, app):
    inbox.post(inbox.sign("shop"))
    for count, expected in ((9, []), (1, [PROBLEM])):
        for _ in range(count):
            inbox.post(inbox.sign("shop", spoil="signature"))
        minutes(inbox, 1, process=False)
        assert subjects(inbox) == expected


def test_the_problem_clears_once_its_deliveries_are_recovered_although_a_forgery_is_left(inbox, live):
    refuse(inbox, "e1", "e2", "e3")
    refuse(inbox, "forged", secret="a guess")
    minutes(inbox, 1)
    set_key(inbox)
    minutes(inbox, 2)
    assert subjects(inbox) == [PROBLEM, "Notice: 3 refused deliveries to shop were recovered", CLEARED]


def test_recovering_some_deliveries_does_not_clear_the_others(inbox, live):
    refuse(inbox, "e1", "e2", "e3")
    refuse(inbox, "e4", "e5", "e6", secret="a third shop's")
    minutes(inbox, 1)
    set_key(inbox)
    minutes(inbox, 2)
    assert (CLEARED in subjects(inbox), metric(inbox, "LosingSources")) == (False, 1)


@pytest.mark.toml(SHOP + 'silence = "1h"')
@pytest.mark.parametrize("origin", ["quarantine", "catch-up", "ingest"])
def test_a_recovered_event_resets_no_silence_clock(inbox, live, origin):
    inbox.advance("2h")
    inbox.engine.operator.table.insert(
        EventJobs.new(replace(new_event("shop", "late", inbox.clock(), 4), origin=origin))
    )
    minutes(inbox, 1, process=False)
    assert (subjects(inbox), metric(inbox, "SilentSources")) == (["Problem: shop went quiet"], 1)


@pytest.mark.toml(TOML + "quarantine = false")
def test_refusals_while_a_source_is_set_up_raise_nothing_once_it_works(inbox, ran):
    refuse(inbox, "e1", "e2", "e3")
    minutes(inbox, 2)
    send(inbox, "first")
    minutes(inbox, 1)
    assert subjects(inbox) == []


def test_the_owner_is_told_once_that_a_full_quarantine_missed_some(inbox, live, monkeypatch):
    monkeypatch.setattr(counters, "MOST_REQUESTS", 3)
    for _ in range(3):
        refuse(inbox, "e1", "e2", "e3")
        minutes(inbox, 1)
    assert subjects(inbox) == [PROBLEM, "Notice: some refused deliveries to shop were not kept"]
