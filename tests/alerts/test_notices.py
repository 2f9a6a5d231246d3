"""Nothing waits unseen."""

from msgspec.structs import replace

from tests.support import SHOP, everything_stored, noise, objects, send, stored, subjects
from webhook_inbox import App, PermanentError
from webhook_inbox.tools.admin import changes
from webhook_inbox.tools.admin.status import status

TOML = (
    SHOP + 'silence = false\n[sources.old]\nsender = "timestamped"\nsilence = false\nmask = ["card"]\nretention = "2d"'
    '\n[sources.cards]\nsender = "timestamped"\nsilence = false\nmask = ["card"]'
)


def unhandled(inbox):
    return status(inbox.engine.operator, inbox.clock()).sources[0].unhandled


def test_a_type_that_goes_unhandled_gets_one_message_and_is_counted_until_it_is_replayed(inbox, app):
    app.on("shop", "invoice.piad")(lambda event: None)
    app.ignore("shop", "charge.*")
    for number, kind in enumerate(["invoice.paid", "charge.updated", "invoice.paid"]):
        assert send(inbox, f"e{number}", type=kind).status == "unhandled"
        inbox.advance("2d")
    [message] = inbox.messages
    assert ('"invoice.paid"' in message.text, "charge.updated" in message.text, unhandled(inbox)) == (True, False, 2)
    inbox.use(fixed := App())
    fixed.on("shop", "invoice.paid")(lambda event: None)
    inbox.replay("shop", "e0")
    assert unhandled(inbox) == 1


NOTICE, REMINDER = "Notice: events of {} are going unhandled", "Reminder: events of {} are still unhandled"


def test_the_owner_is_reminded_while_there_is_a_week_left_to_replay(inbox, app):
    send(inbox, "e1", type="invoice.paid")
    inbox.advance("1m")
    inbox.advance("22d")
    assert subjects(inbox) == [NOTICE.format("shop")]
    inbox.advance("1d")
    assert subjects(inbox)[1:] == [REMINDER.format("shop")]
    inbox.advance("60d")
    assert len(inbox.messages) == 2


def test_a_source_gets_one_reminder_for_all_its_types_and_none_for_one_that_was_replayed(inbox, app):
    for kind in ("first", "second", "third"):
        send(inbox, kind, type=kind)
        inbox.advance("2d")
    inbox.use(fixed := App())
    fixed.on("shop", "second")(lambda event: None)
    inbox.replay("shop", "second")
    inbox.advance("17d")
    inbox.advance("6d")
    [reminder] = inbox.messages[3:]
    assert 'matches "first", "third".' in reminder.text


def test_a_short_retention_brings_the_first_reminder_forward_and_later_ones_are_two_days_apart(inbox, app):
    days = []
    for day in range(7):
        send(inbox, f"e{day}", "old", type="invoice.paid")
        for _ in range(4):
            inbox.advance("6h")
        days += [day] * (sum("unhandled" in subject for subject in subjects(inbox)) - len(days))
    assert days == [0, 2, 4, 6]  # Each event can be replayed for three days.


def test_with_mask_a_later_event_of_a_known_type_also_gets_a_reminder_in_time(inbox, app):
    for event_id in ("first", "second"):
        told = len(subjects(inbox))
        send(inbox, event_id, "cards", type="forgotten", card="4242", order="kept")
        for _ in range(11):
            inbox.advance("6h")
        assert "Reminder: events of cards are still unhandled" in subjects(inbox)[told:]
        inbox.advance("12h")


def test_masking_waits_three_days_for_an_unhandled_event_so_that_it_can_be_replayed(inbox, app):
    app.ignore("cards", "ignored")
    for kind in ("ignored", "fixed", "forgotten"):
        send(inbox, kind, "cards", type=kind, card=f"Zq7{kind}", order="kept")
    assert "Zq7ignored" not in everything_stored(inbox)
    inbox.advance("1m")
    inbox.advance("60h")
    assert subjects(inbox) == [NOTICE.format("cards"), REMINDER.format("cards")]
    inbox.use(fixed := App())
    seen = []
    fixed.on("cards", "fixed")(lambda event: seen.append(event.data["card"]))
    assert (inbox.replay("cards", "fixed").status, seen) == ("done", ["Zq7fixed"])
    inbox.advance("13h")
    assert "Zq7" not in everything_stored(inbox)
    assert b"kept" in inbox.engine.operator.store.body(stored(inbox, "cards", "forgotten"))


def test_an_unhandled_event_is_masked_even_if_it_is_large_and_its_source_has_gone(inbox, app):
    send(inbox, "e1", "cards", card="Zq7card", note=noise(50_000))
    inbox.advance("1m")
    inbox.engine.configure(replace(inbox.engine.config, sources={"shop": inbox.engine.config.sources["shop"]}))
    inbox.advance("73h")
    assert ("Zq7card" in everything_stored(inbox), len(objects(inbox, "bodies"))) == (False, 1)


def test_ignoring_a_type_takes_it_out_of_the_count(inbox, app):
    send(inbox, "e1", type="charge.updated")
    inbox.use(ignoring := App())
    ignoring.ignore("shop", "charge.*")
    send(inbox, "e2", type="charge.updated")
    assert unhandled(inbox) == 0


def test_a_handler_beats_a_wider_ignore_and_loses_to_a_narrower_one(inbox, app):
    app.ignore("shop", "*", "invoice.draft")
    app.on("shop", "invoice.*")(lambda event: None)
    ended = [send(inbox, kind, type=kind).status for kind in ("invoice.paid", "invoice.draft", "other")]
    inbox.advance("1m")
    assert (ended, inbox.messages) == (["done", "unhandled", "unhandled"], [])


def test_holding_events_for_a_day_is_a_problem(inbox, ran):
    changes.pause(inbox.engine.operator, "shop")
    inbox.advance("3d")
    send(inbox, "e1")
    inbox.advance("23h")
    assert subjects(inbox) == []
    inbox.advance("2h")
    assert subjects(inbox) == ["Problem: shop has been paused for a day"]
    assert not status(inbox.engine.operator).healthy
    changes.resume(inbox.engine.operator, "shop")
    inbox.advance("1m")
    assert (subjects(inbox)[1:], len(ran)) == (["Cleared: shop no longer holds events"], 1)


def fail_and_remove_its_source(inbox, app, meanwhile):
    @app.on("old")
    def handle(event):
        raise PermanentError

    send(inbox, "e1", "old", card="Zq7card", order="Zq7order")
    meanwhile()
    config = inbox.engine.config
    inbox.engine.configure(replace(config, sources={"shop": config.sources["shop"]}))
    inbox.engine.tick()
    changes.discard(inbox.engine.operator, stored(inbox, "old", "e1"))


def test_a_removed_sources_event_is_discarded_under_its_own_mask_and_retention(inbox, app):
    fail_and_remove_its_source(inbox, app, inbox.engine.tick)
    assert [text in everything_stored(inbox) for text in ("Zq7card", "Zq7order")] == [False, True]
    inbox.advance("3d")
    assert "Zq7order" not in everything_stored(inbox)


def test_where_those_are_unknown_no_payload_is_kept(inbox, app):
    fail_and_remove_its_source(inbox, app, lambda: None)
    assert "Zq7" not in everything_stored(inbox)
