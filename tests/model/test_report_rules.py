"""The rules of what the owner is told: catch-up's findings, and the types that go unhandled."""

from functools import reduce

import pytest
from msgspec.structs import replace

from tests.model.samples import NOW, event
from webhook_inbox.alerts.catalogue import key_of
from webhook_inbox.catch_up import state as catch_up
from webhook_inbox.catch_up.state import MOST_IDS, Finding
from webhook_inbox.model import unhandled
from webhook_inbox.model.unhandled import Sighting, Unhandled
from webhook_inbox.units import DAY

STATE, SCAN = catch_up.blank_state("shop"), catch_up.blank_scan("shop")
UNUSABLE = Finding("unusable", NOW, missing_since=100, ids=("a", "b"))


@pytest.mark.parametrize(
    "findings",
    [
        [replace(UNUSABLE, ids=tuple(map(str, range(MOST_IDS + 1))))],
        [replace(UNUSABLE, has_more=True), UNUSABLE],
        [UNUSABLE, replace(UNUSABLE, has_more=True)],
    ],
)
def test_a_finding_about_more_events_than_it_names_stands_when_those_have_come(findings):
    state = replace(STATE, findings=SCAN.noting(*findings).findings)
    [left] = catch_up.without_arrived(state, set(state.findings[0].ids)).findings
    assert (left.ids, left.has_more) == ((), True)


@pytest.mark.parametrize(
    ("finding", "scan", "missing_since"),
    [
        (UNUSABLE, {}, []),
        (UNUSABLE, {"status": "refused"}, [100]),
        (UNUSABLE, {"since": 150}, [100]),
        (UNUSABLE, {"findings": (replace(UNUSABLE, missing_since=150),)}, [100]),
        (replace(UNUSABLE, cause="gap"), {}, [100]),
    ],
)
def test_only_a_whole_clean_reading_of_their_period_clears_unusable_events(finding, scan, missing_since):
    scan = replace(SCAN, **{"status": "finished", "since": 50, "until": 200} | scan)
    state = catch_up.after_scan(replace(STATE, findings=(finding,)), scan, NOW)
    assert [each.missing_since for each in state.findings] == missing_since


def test_nothing_is_complete_before_the_first_scan():
    assert replace(STATE, findings=(UNUSABLE,)).complete_to is None


def noted(*events, now=NOW, item=None):
    return reduce(lambda item, each: unhandled.note(item, each, now) or item, events, item or Unhandled())


def test_one_sources_many_types_leave_room_for_anothers():
    item = noted(*(event(type=str(number)) for number in range(101)), event(source="other"))
    assert (len(item.of_source("shop")), len(item.of_source("other"))) == (100, 1)


def test_the_list_of_types_has_a_limit_and_makes_room_as_events_are_forgotten():
    full = Unhandled(types={f"{number}#type": Sighting("", NOW) for number in range(1500)})
    assert unhandled.note(full, event(), NOW) is None
    assert len(unhandled.note(full, event(), NOW + 30 * DAY).types) == 1


def test_a_type_is_forgotten_by_itself_and_with_no_write_if_it_is_not_listed():
    one, other = event(type="one"), event(type="other")
    assert unhandled.forget(noted(one, other), one) == noted(other)
    assert unhandled.forget(noted(other), one) is None


def test_a_refused_scan_checks_nothing():
    state = replace(STATE, checked_to=60)
    assert catch_up.after_scan(state, replace(SCAN, status="refused", since=50, until=200), NOW).checked_to == 60


def test_a_problem_replaces_only_a_rival_explanation_for_the_same_handler():
    def slot(cause, handler=None):
        return key_of(cause, "shop", handler)

    assert slot("quiet") == slot("refusing") == slot("no-secret")
    assert len({slot("quiet"), slot("failed"), slot("failed", "crm")}) == 3
