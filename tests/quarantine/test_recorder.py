import subprocess
import sys
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support import SHOP, counting, deliver, failing, minutes, objects, signed
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.store import Quarantine

TOML = f"""{SHOP}max_body = "1KB"
[sources.kept]
sender = "timestamped"
keep = ["id"]
[sources.mail]
sender = "mailgun"
[sources.bot]
sender = "telegram"
"""


def counted(inbox, source="shop", fate="refused"):
    totals = Counter()
    counts = counters.read(inbox.engine.operator.table, {source: inbox.clock() - 7200}, inbox.clock())
    for each, number in counts[source].items():
        totals[each.reason] += number * (each.fate == fate)
    return +totals


def forge(inbox, count=1, source="shop"):
    forgery = signed(inbox, {"id": "forged"}, source, secret="wrong")
    assert {inbox.post(forgery).status for _ in range(count)} == {401}


def test_refusals_are_counted_by_reason_and_only_recoverable_ones_are_kept(inbox):
    forge(inbox, 2)
    deliver(inbox, "e1", type="a")
    large = signed(inbox, {"id": "e2", "text": "x" * 2000})
    others = [signed(inbox, {}, age=999), signed(inbox, {"id": "e1", "type": "b"}), large, replace(large, headers={})]
    assert [inbox.post(each).status for each in others] == [401, 409, 413, 413]
    assert counted(inbox) == {"mismatch": 2, "stale": 1, "id_reused": 1, "too_large": 1, "unsigned": 1}
    assert len(objects(inbox, "quarantine")) == 4


def test_without_a_key_only_a_request_that_has_a_signature_is_kept(inbox):
    delivery = signed(inbox, {"id": "e1"})
    inbox.engine.set_keys({"shop": []})
    assert [inbox.post(each).status for each in (delivery, replace(delivery, headers={}))] == [503, 503]
    assert (counted(inbox), len(objects(inbox, "quarantine"))) == ({"no_key": 1, "unsigned": 1}, 1)


@pytest.mark.parametrize("source", ["kept", "mail", "bot"])
def test_a_source_that_must_keep_nothing_still_counts(inbox, source):
    assert inbox.post(inbox.sign(source, spoil="signature")).status == 401
    assert (counted(inbox, source), objects(inbox, "quarantine")) == ({"mismatch": 1}, [])


def test_only_what_the_declaration_reads_is_kept(inbox):
    forgery = signed(inbox, {}, secret="wrong")
    inbox.post(replace(forgery, headers=forgery.headers | {"authorization": "proxy", "cookie": "c"}, query="token=t"))
    request = Quarantine(inbox.engine.operator, "shop").get(*objects(inbox, "quarantine"))
    assert (request.headers, request.query) == (forgery.headers, "")


def test_a_flood_costs_few_calls_is_nearly_all_counted_and_hides_no_other_reason(inbox, monkeypatch):
    monkeypatch.setattr(counters, "MOST_REQUESTS", 5)
    inbox.clock.offset -= inbox.clock() % 3600
    with counting(inbox, "receiver") as calls:
        forge(inbox, 3000)
    assert (calls["UpdateItem"] < 150, calls["PutObject"]) == (True, 5)
    inbox.post(signed(inbox, {}, age=999))
    assert (2700 <= counted(inbox)["mismatch"] <= 3000, counted(inbox)["stale"]) == (True, 1)
    assert counted(inbox, fate="unkept")["mismatch"] == counted(inbox)["mismatch"] - 5


def test_junk_costs_a_write_a_minute(inbox):
    junk = replace(signed(inbox, {}), headers={})
    with counting(inbox, "receiver") as calls:
        for _ in range(2):
            inbox.clock.offset += 61
            assert {inbox.post(junk).status for _ in range(50)} == {401}
    assert (calls["UpdateItem"] <= 3, calls["PutObject"], counted(inbox)) == (True, 0, {"unsigned": 51})


def test_the_bytes_are_bounded_and_room_comes_back_when_requests_expire(inbox, app, monkeypatch):
    monkeypatch.setattr(counters, "MOST_BYTES", 1000)
    forge(inbox, 10)
    assert 600 < sum(Quarantine(inbox.engine.operator, "shop").sizes().values()) <= 1000
    inbox.advance("3d")
    assert objects(inbox, "quarantine") == []
    forge(inbox)
    assert len(objects(inbox, "quarantine")) == 1


def test_a_request_whose_put_failed_gives_its_room_back_and_the_next_is_kept(inbox, app):
    with failing(inbox, "receiver", "s3"):
        forge(inbox)
    inbox.clock.offset += 5
    inbox.engine.tick()
    forge(inbox)
    minutes(inbox, 2)
    assert Quarantine(inbox.engine.operator, "shop").occupancy().requests == len(objects(inbox, "quarantine")) == 1


def test_with_the_table_down_the_reply_is_the_same_and_the_count_follows(inbox):
    with failing(inbox, "receiver", "dynamodb"):
        forge(inbox, 2)
    forge(inbox)
    assert counted(inbox) == {"mismatch": 3}


def test_the_receiver_starts_without_the_code_for_refusals():
    code = "import sys, webhook_inbox.receiver.handler; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not [name for name in loaded if name.endswith((".recorder", ".counters", "quarantine.store"))]
