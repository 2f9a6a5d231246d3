"""Whatever they are given, our parsers answer or refuse: they raise nothing else."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.model.samples import item_of
from tests.senders.endpoint import Endpoint
from tests.support import SHOP, rows
from webhook_inbox import units
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.config import compile_environments, inbox_toml, load_compiled
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.event import EventRecord, new_event
from webhook_inbox.model.event_jobs import EventJobs

TOML = SHOP + '[sources.payments]\nsender = "stripe"\n[sources.projects]\nsender = "yapl"\n'

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
text = st.text(st.characters(), max_size=40)


def maybe(strategy):
    return st.none() | strategy


@pytest.mark.parametrize("read", [units.seconds, units.size, inbox_toml.read_openings, inbox_toml.read_day_off])
@seeded
@given(text | st.text("0123456789.:- ,smhdwkibonfri", max_size=20))
def test_a_value_is_read_or_refused_with_the_fix(read, value):
    try:
        assert read(value) is not None
    except ValueError as error:
        assert "Write" in str(error)  # noqa: PT017


@seeded
@given(st.integers(0, 3599))
def test_a_short_span_reads_back_as_it_was_written(seconds):
    assert units.seconds(units.span(seconds)) == seconds


toml_values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | st.text(max_size=8) | st.sampled_from(["1h", "stripe"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)
source_keys = st.sampled_from([*inbox_toml._SourceTable.__struct_fields__, *inbox_toml.Sender.__struct_encode_fields__])


@settings(seeded, max_examples=400)
@given(st.dictionaries(source_keys, toml_values, max_size=2))
def test_any_source_table_is_refused_or_gives_what_a_function_can_load(table):
    with suppress(ConfigError):
        environments = inbox_toml.read({"sources": {"shop": {"sender": "stripe", **table}}})
        assert load_compiled(compile_environments(environments), "default") == environments["default"]


header_names = st.sampled_from(
    ["X-Signature", "x-timestamp", "Stripe-Signature", "X-YAPL-Signature-256", "X-YAPL-Timestamp", "Content-Type"]
)
gateway_events = st.fixed_dictionaries(
    {"pathParameters": maybe(st.fixed_dictionaries({"source": st.sampled_from(["shop", "payments", "projects"])}))},
    optional={
        "httpMethod": st.just("POST") | text,
        "path": maybe(text),
        "rawPath": text,
        "headers": maybe(st.dictionaries(header_names | text, maybe(text | st.just("t=1,v1=00")))),
        "body": maybe(text),
        "isBase64Encoded": st.booleans(),
        "rawQueryString": text,
        "multiValueQueryStringParameters": maybe(st.dictionaries(text, st.lists(text, max_size=2))),
        "requestContext": maybe(st.fixed_dictionaries({"domainName": text, "http": st.just({"method": "POST"})})),
    },
)


def test_no_gateway_event_gets_a_5xx_or_a_row(inbox):
    @settings(seeded, max_examples=300)
    @given(gateway_events)
    def check(event):
        assert inbox.engine.receiver(event)["statusCode"] in (401, 404, 405)

    check()
    assert rows(inbox) == []


@seeded
@given(st.text(), st.binary(), st.floats(1e9, 4e9), st.dictionaries(st.text(), st.text(), max_size=2))
def test_a_record_reads_back_as_it_was_written(event_id, body, now, headers):
    record = replace(new_event("shop", event_id, now, 4), body=body, headers=headers, occurred_at=now)
    assert attributes.decode(EventRecord, attributes.encode(item_of(EventJobs.new(record)))) == record


@seeded
@given(st.lists(st.dictionaries(text, text, max_size=3), max_size=5), st.dictionaries(text.map("x".__add__), text))
def test_a_batch_splits_into_its_items_and_each_holds_what_was_around_them(items, around):
    events = Endpoint("gocardless").events(around | {"events": items})
    outer = {"_batch": around} if around else {}
    assert [json.loads(event.body) for event in events] == [item | outer for item in items]
