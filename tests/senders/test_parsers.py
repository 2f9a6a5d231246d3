"""Any text given to the parsers of times, headers and declarations gives a value or the stated error."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.senders.endpoint import Endpoint, with_headers
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.extract.times import occurrence_time, signing_time

seeded = settings(derandomize=True, deadline=None, database=None)
STRIPE = Endpoint("stripe", "key")


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


@seeded
@given(st.integers(10**9, 4 * 10**9), st.integers(-14 * 60, 14 * 60))
def test_a_time_is_read_back_in_any_zone_and_unit(seconds, offset):
    text = datetime.fromtimestamp(seconds, UTC).astimezone(timezone(timedelta(minutes=offset))).isoformat()
    assert signing_time(text, "iso") == signing_time(f"{seconds}000", "milliseconds") == seconds
    assert occurrence_time(text) == occurrence_time(f"{seconds}000") == seconds


@seeded
@given(st.text() | joined("0001", "9999", "-12-31", "T23:59", "Z", "+23:59", ".", "1", "e9", "-"))
def test_any_text_is_a_time_that_dates_can_hold_or_none(text):
    for form in ("seconds", "milliseconds", "iso"):
        assert isinstance(signing_time(text, form), float | None)
    assert 0 <= (occurrence_time(text) or 0) < 1e11


@seeded
@given(st.text() | joined("t=", "v1=", ",", " ", "1800000000", "00", "=", "\x00"))
def test_no_made_up_header_verifies(header):
    assert STRIPE.refusal(with_headers(STRIPE.compose(b"{}"), {"Stripe-Signature": header}))


TEMPLATES = joined(
    "{", "}", "body", "header:", "part:", ":a", "|", "sha256", "hmac", "?", "[t]", " = ", " ~ ", "*", "("
)


@settings(seeded, max_examples=300)
@given(
    st.sampled_from([key for key in catalogue.KEYS if key != "parts"]),
    TEMPLATES | st.lists(TEMPLATES, max_size=2) | st.integers() | st.booleans(),
)
def test_any_override_is_refused_or_still_refuses_a_forgery(key, value):
    with suppress(ConfigError):
        assert Endpoint("stripe", "another key", **{key: value}).refusal(STRIPE.compose())
