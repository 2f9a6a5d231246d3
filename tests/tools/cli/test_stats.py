"""`inbox stats`, and the counts that the console takes from the same code."""

import pytest

from tests.support import SHOP, counting
from webhook_inbox.model.event import new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.runtime import indexes
from webhook_inbox.tools.admin import stats
from webhook_inbox.tools.admin.events import Selection

TOML = SHOP + '[sources.crm]\nsender = "timestamped"\n'


@pytest.mark.parametrize("page", [1, 3, 2000])
def test_slices_of_time_count_each_event_once_from_the_index_alone(inbox, monkeypatch, page):
    operator, start = inbox.engine.operator, inbox.clock() // 60 * 60 - 600
    times = [start - 0.001, *[start] * 9, *(start + 5 * n for n in range(1, 24)), *[start + 120] * 9, start + 120.001]
    for number, time in enumerate(times):
        operator.table.insert(EventJobs.new(new_event("shop", f"e{number}", time, 4)))
    monkeypatch.setattr(indexes, "_LARGEST_PAGE", page)
    period = Selection(since=start, until=start + 120)

    with counting(inbox, "operator") as calls:
        assert stats.buckets(operator, period, 60) == {"shop": {start: 20, start + 60: 12, start + 120: 9}}
        assert stats.count(operator, period, ["source"]).rows == [{"source": "shop", "count": 41}]

    assert calls.keys() == {"GetItem", "Query", "items"}
    assert stats.count(operator, period, ["status"]).rows == [{"status": "received", "count": 41}]
