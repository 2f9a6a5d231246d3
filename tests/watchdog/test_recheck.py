import pytest
from msgspec.structs import replace

from tests.support import SHOP, counting, failing, minutes, objects, send, signed, stored, subjects
from webhook_inbox.quarantine.store import Quarantine
from webhook_inbox.runtime.cache import EARLY_REFRESH_EVERY
from webhook_inbox.senders import Key
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.tools.admin import keys
from webhook_inbox.tools.admin.status import status
from webhook_inbox.tools.local.invocation import Invocation
from webhook_inbox.watchdog import recheck
from webhook_inbox.watchdog.handler import Watchdog

TOML = SHOP


def refuse(inbox, *ids, secret="right", **options):
    for event_id in ids:
        inbox.clock.offset += 1
        assert inbox.post(signed(inbox, {"id": event_id}, secret=secret, **options)).status in (401, 503)


def set_key(inbox, secret="right"):
    operator = inbox.engine.operator
    return keys.add(operator, operator.config.source("shop"), secret, {})[0]


def deploy(inbox, project, toml):
    (project.root / "inbox.toml").write_text(toml)
    inbox.engine.configure(type(project)(project.root).config())


def notices(inbox):
    return [subject for subject in subjects(inbox) if subject.startswith("Notice")]


def test_the_right_key_runs_what_was_refused_once_and_oldest_first_and_never_a_forgery(inbox, ran):
    ids = [f"e{number}" for number in range(20)]
    refuse(inbox, *ids[:10])
    refuse(inbox, "forged", secret="a guess")
    refuse(inbox, *ids[10:], "e0")
    inbox.advance("3h")
    assert ran == []
    key = set_key(inbox)
    minutes(inbox, 3)
    assert [(event.id, event.origin) for event in ran] == [(each, "quarantine") for each in ids]
    assert subjects(inbox) == ["Notice: 21 refused deliveries to shop were recovered"]
    assert "1 held no event that the inbox lacked" in inbox.messages[0].text
    assert "Still refused: 1." in inbox.messages[0].text
    record = stored(inbox, "shop", "e0")
    assert (record.version, record.origin, record.key_id) == (1, "quarantine", key.id)
    assert inbox.clock() - record.received_at > 10800
    assert key.id in keys.last_uses(inbox.engine.operator, "shop", [key])
    assert send(inbox, "live").origin == ran[-1].origin == "delivery"


def test_a_captured_request_that_was_already_stale_when_it_came_does_not_run(inbox, ran):
    refuse(inbox, "replayed", age=3600)
    set_key(inbox)
    minutes(inbox, 2)
    assert (ran, notices(inbox)) == ([], [])


def test_a_wider_window_recovers_late_deliveries(inbox, inbox_project, ran):
    refuse(inbox, "late", secret=None, age=400)
    minutes(inbox, 2)
    deploy(inbox, inbox_project, SHOP + 'window = "10m"')
    minutes(inbox, 1)
    assert ([event.id for event in ran], notices(inbox)) == (
        ["late"],
        ["Notice: 1 refused delivery to shop was recovered"],
    )


def test_the_advised_id_recovers_an_event_that_shared_one(inbox, inbox_project, ran):
    send(inbox, "1001", type="created")
    assert inbox.post(signed(inbox, {"id": "1001", "type": "paid"})).status == 409
    set_key(inbox, "another")
    minutes(inbox, 2)
    assert len(ran) == 1
    deploy(inbox, inbox_project, SHOP + 'id = "{body:id}:{body:type}"')
    minutes(inbox, 1)
    assert [event.type for event in ran] == ["created", "paid"]


@pytest.mark.parametrize("wrong", ["", 'url = "https://wrong.example/shop"'])
def test_the_right_url_recovers_deliveries_that_signed_it(inbox, inbox_project, ran, wrong):
    twilio = '[sources.shop]\nsender = "twilio"\n'
    deploy(inbox, inbox_project, twilio + 'url = "https://hooks.example/shop"')
    delivery = replace(inbox.sign("shop"), url="http://127.0.0.1/shop")
    deploy(inbox, inbox_project, twilio + wrong)
    assert inbox.post(delivery).status == 401
    minutes(inbox, 2)
    deploy(inbox, inbox_project, twilio + 'url = "https://hooks.example/shop"')
    minutes(inbox, 1)
    assert len(ran) == 1


@pytest.mark.toml("".join(f'[sources.{name}]\nsender = "{name}"\n' for name in catalogue.builtin()))
@pytest.mark.soak
def test_every_sender_that_has_a_quarantine_gets_from_it_the_event_that_a_delivery_would_make(inbox, app):
    sources = [source for source in inbox.engine.config.sources.values() if source.quarantine]
    right = {source.name: inbox.engine.keys(source.name) for source in sources}
    deliveries = {source.name: inbox.sign(source.name) for source in sources}
    inbox.engine.set_keys(dict.fromkeys(right, []))  # noqa: RUF024
    assert all(inbox.post(delivery).status >= 400 for delivery in deliveries.values())
    inbox.engine.set_keys(right)
    inbox.engine.watchdog({}, Invocation(600, inbox.clock))
    assert (len(sources) > 50, objects(inbox, "quarantine")) == (True, [])
    inbox.clock.offset += EARLY_REFRESH_EVERY  # The receiver reads the keys again only this often.
    for source in (source for source in sources if source.sender.deduplicate):
        inbox.post(deliveries[source.name])
        assert inbox.log[-1]["message"] == "duplicate", source.name


@pytest.mark.toml('[sources.shop]\nsender = "paypal"')
def test_a_certificate_that_could_not_be_fetched_is_tried_again(inbox, ran):
    [right], delivery = inbox.engine.keys("shop"), inbox.sign("shop")
    inbox.engine.set_keys({"shop": [replace(right, secret="0AB12345CD6789012")]})
    assert inbox.post(delivery).status == 401
    inbox.engine.set_keys({"shop": [right]})

    def down(url):
        raise OSError

    inbox.clock.offset += 120
    Watchdog(inbox.engine.services("watchdog"), inbox.post, down)({}, Invocation(55, inbox.clock))
    assert len(objects(inbox, "quarantine")) == 1
    minutes(inbox, 1)
    assert len(ran) == 1


@pytest.mark.toml(SHOP + "deduplicate = false")
@pytest.mark.parametrize(
    ("service", "operation", "applied"),
    [("s3", "GetObject", False), ("s3", "DeleteObject", False), ("dynamodb", "UpdateItem", False), ("sns", "*", False)],
)
def test_a_recovery_that_is_interrupted_runs_each_once_and_says_so_once(inbox, ran, service, operation, applied):
    refuse(inbox, "e1", "e2")
    set_key(inbox)
    with failing(inbox, "watchdog", service, operation, applied=applied):
        minutes(inbox, 1)
    minutes(inbox, 2)
    assert [event.data["id"] for event in ran] == ["e1", "e2"]
    assert notices(inbox) == ["Notice: 2 refused deliveries to shop were recovered"]


def test_a_long_recovery_goes_on_where_it_stopped(inbox, ran, monkeypatch):
    refuse(inbox, "f1", "f2", secret="a guess")
    refuse(inbox, "e1", "e2")
    set_key(inbox)
    monkeypatch.setattr(recheck, "_SHARE", 0)
    minutes(inbox, 3)
    assert ([event.id for event in ran], notices(inbox)) == (["e1"], [])
    minutes(inbox, 1)
    assert (len(ran), notices(inbox)) == (2, ["Notice: 2 refused deliveries to shop were recovered"])


def test_a_forgery_is_read_once_for_each_change_even_if_a_key_keeps_its_id(inbox, ran):
    refuse(inbox, "e1")
    minutes(inbox, 2)
    with counting(inbox, "watchdog") as calls:
        minutes(inbox, 2)
    assert calls["GetObject"] == 0
    inbox.engine.set_keys({"shop": [Key(inbox.engine.keys("shop")[0].id, "right")]})
    minutes(inbox, 1)
    assert len(ran) == 1


def test_a_delivery_that_a_receiver_with_old_keys_refuses_after_the_change_is_recovered(inbox, ran):
    refuse(inbox, "e1")
    set_key(inbox)
    minutes(inbox, 2, process=False)
    with failing(inbox, "receiver", "secretsmanager"):
        refuse(inbox, "e2")
    minutes(inbox, 1)
    assert [event.id for event in ran] == ["e1", "e2"]


def test_an_expired_request_is_deleted_and_does_not_run(inbox, ran):
    refuse(inbox, "e1")
    inbox.clock.offset += 3 * 86400
    set_key(inbox)
    minutes(inbox, 1)
    occupancy = Quarantine(inbox.engine.operator, "shop").occupancy()
    assert (ran, objects(inbox, "quarantine"), occupancy.requests, occupancy.size) == ([], [], 0, 0)


@pytest.mark.toml(SHOP + "silence = false")
def test_a_single_refused_delivery_is_not_deleted_without_a_notice_that_leaves_a_day(inbox, ran):
    notice = "Notice: refused deliveries to shop will soon be deleted"
    refuse(inbox, "e1")
    inbox.advance("47h")
    refuse(inbox, "e2")
    assert notices(inbox) == []
    inbox.advance("2h")
    minutes(inbox, 1)
    assert (notices(inbox), "holds 2 refused requests" in inbox.messages[-1].text) == ([notice], True)
    refuse(inbox, "e3")
    inbox.advance("47h")
    assert notices(inbox) == [notice]
    inbox.advance("2h")
    minutes(inbox, 1)
    assert notices(inbox) == [notice] * 2


@pytest.mark.toml(SHOP + 'quarantine = "30m"')
def test_a_short_quarantine_brings_at_most_a_notice_a_day(inbox, ran):
    for number in range(3):
        refuse(inbox, f"e{number}")
        inbox.clock.offset += 25 * 60
        minutes(inbox, 1)
    assert len(notices(inbox)) == 1


def test_switching_it_off_empties_it_and_a_source_that_has_left_expires(inbox, inbox_project, app):
    refuse(inbox, "e1")
    deploy(inbox, inbox_project, SHOP + "quarantine = false")
    minutes(inbox, 1)
    assert objects(inbox, "quarantine") == []
    deploy(inbox, inbox_project, SHOP)
    refuse(inbox, "e2")
    deploy(inbox, inbox_project, SHOP.replace("shop", "other"))
    minutes(inbox, 1)
    assert len(objects(inbox, "quarantine")) == 1
    inbox.advance("3d")
    assert objects(inbox, "quarantine") == []


def test_time_in_quarantine_is_no_backlog(inbox, ran):
    refuse(inbox, "e1")
    inbox.advance("3h")
    set_key(inbox)
    minutes(inbox, 1, process=False)
    assert status(inbox.engine.operator).healthy
