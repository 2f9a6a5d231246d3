"""The rules of leases, rates and debounces."""

from functools import partial, reduce

import pytest
from msgspec.structs import replace

from tests.model.samples import NOW, event, job
from webhook_inbox.model import debounce, leases, rates
from webhook_inbox.model.item import digest
from webhook_inbox.model.job import Step

LEASE = leases.for_entity("shop", "order", "1")
MARK, _ = leases.for_step("hash", "shop")
RATE = rates.for_handler("api")


def after(*events):
    return reduce(partial(leases.apply, now=NOW), events, LEASE)


def test_the_default_handler_takes_the_lock_that_the_first_release_takes():
    assert leases.for_entity("shop", "order", "1").pk == f"lock#object#{digest('shop', 'order', '1')}"
    assert leases.for_entity("shop", "order", "1", "crm").pk != LEASE.pk


def test_a_mark_needs_format_2_only_for_a_kept_result():
    assert (MARK.version, leases.keep_result(MARK, "step", Step("1")).version) == (1, 2)


def test_only_a_holder_releases_a_lock():
    assert leases.release(replace(LEASE, holders={"theirs": NOW}), "mine") is None


def test_handling_a_stale_event_does_not_turn_its_objects_time_back():
    lease = after(event("new", occurred_at=30), event("old", occurred_at=10))
    assert [leases.is_stale(lease, event(occurred_at=time), NOW) for time in (20, 30, None)] == [True, False, False]


def test_an_event_is_tied_only_with_another_of_the_latest_time():
    first, second = event("first", occurred_at=10), event("second", occurred_at=10)
    assert not leases.is_tied(after(first), first)
    assert leases.is_tied(after(first), second)
    assert leases.is_tied(after(first, second), second)
    assert not leases.is_tied(after(first), event("later", occurred_at=11))


def test_a_time_in_the_future_makes_only_others_of_the_future_stale():
    lease = replace(LEASE, applied_at=NOW + 3e8)
    assert not leases.is_stale(lease, event(occurred_at=NOW), NOW)
    assert leases.is_stale(lease, event(occurred_at=NOW + 2e8), NOW)
    assert leases.apply(lease, event(occurred_at=NOW), NOW).applied_at == NOW


def test_a_line_that_has_just_ended_gives_no_slot_in_the_past():
    rate, _ = rates.reserve(RATE, 1, NOW, 1)
    assert rates.reserve(rate, 1, NOW + 30, 1)[1] == [NOW + 30]


def test_a_new_rate_does_not_wait_behind_the_old_ones_slots():
    rate, slots = rates.reserve(RATE, 60, NOW, 100)
    assert rates.reserve(rates.give_back(rate, slots[50], NOW), 1, NOW, 2)[1] == [NOW, NOW + 1.02]


def test_slots_that_were_given_back_are_reserved_first_and_only_once():
    rate, slots = rates.reserve(RATE, 60, NOW, 10)
    for position in (7, 2, 3, 3):
        rate = rates.give_back(rate, slots[position], NOW)
    assert len(rate.gaps) == 2
    rate, first = rates.reserve(rate, 60, NOW, 1)
    rate, rest = rates.reserve(rate, 60, NOW, 3)
    assert first + rest == pytest.approx([slots[2], slots[3], slots[7], slots[9] + 61.2], abs=0.001)
    assert rate.gaps == ()


def test_a_slot_that_has_passed_or_lies_beyond_the_line_is_not_given_back():
    rate, slots = rates.reserve(RATE, 60, NOW, 3)
    assert [rates.give_back(rate, slot, NOW + 70) for slot in (slots[1], NOW + 3600)] == [None, None]


def test_a_start_that_is_too_far_off_is_not_taken():
    assert rates.start(replace(RATE, last_start=NOW), 10, NOW, not_after=NOW + 3) is None


def test_a_job_has_missed_a_window_that_is_new_or_holds_only_others_or_is_not_the_one_that_it_joined():
    new, mine = debounce.for_entity(LEASE, ["sync"]), job(window=debounce.for_entity(LEASE, ["sync"]).pk)
    others = debounce.join(replace(new, rev="stored"), event("other"), NOW)
    assert new.has_missed(mine)
    assert others.has_missed(mine)
    assert not debounce.join(others, event(), NOW).has_missed(mine)
    assert not debounce.emptied(others, NOW).has_missed(mine)  # Its window has had a winner.
    assert all(debounce.emptied(others, NOW).has_missed(replace(mine, window=key)) for key in ("another", ""))


def test_a_step_is_reopened_once_and_its_count_of_reruns_never_expires():
    reopened = leases.reopen(leases.complete(MARK, event(), "default", awaited=False))
    assert (reopened.reruns, leases.reopen(reopened), leases.reopen(MARK)) == (1, None, None)
    assert leases.acquire(reopened, leases.Waiter(NOW, "job"), "token", NOW, NOW + 1).expires is None


def test_a_line_whose_jobs_never_start_is_forgotten():
    rate, slots = rates.reserve(RATE, 1, NOW, 1000)
    assert rates.reserve(rate, 1, NOW + 59, 1)[1][0] > slots[-1]
    assert rates.reserve(rate, 1, NOW + 61, 1)[1] == [NOW + 61]


def test_a_new_line_is_not_forgotten_because_the_one_before_it_began_long_ago():
    rate, _ = rates.reserve(RATE, 1, NOW, 1)
    rate, slots = rates.reserve(rate, 1, NOW + 50, 1000)
    assert rates.reserve(rate, 1, NOW + 70, 1)[1][0] > slots[-1]


def test_ending_a_line_that_has_no_slots_writes_nothing():
    assert rates.end_line(RATE) is None


def test_a_full_window_closes_without_its_quiet_time():
    window = debounce.for_entity(LEASE, ["sync"])
    for number in range(debounce.MAX_MEMBERS - 1):
        window = debounce.join(window, event(f"e{number}"), NOW)
    assert window.closes_at(30, 600) == NOW + 30
    assert debounce.join(window, event("last"), NOW).closes_at(30, 600) == NOW


def test_an_event_that_joins_its_window_again_is_in_it_once():
    window = debounce.join(debounce.for_entity(LEASE, ["sync"]), event(), NOW)
    assert len(debounce.join(window, event(received_at=NOW + 5), NOW + 5).members) == 1


@pytest.mark.parametrize(("kept", "text"), [(None, ""), (Step(None), ""), (Step('"L-1"'), '"L-1"')])
def test_a_marks_result_is_empty_unless_one_is_kept(kept, text):
    assert replace(MARK, kept=kept).result_text == text
