"""No test here opens a connection: the fetch is given a stand-in for http.client's."""

from contextlib import suppress
from http import client
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from webhook_inbox.runtime.certificates import Fetcher
from webhook_inbox.senders.types import LOCAL_ROOTS

URL = "https://keys.example.com/set"


def response(status=200, content=b"keys", unread=0):
    return SimpleNamespace(status=status, length=unread, read=lambda _: content, getheaders=list)


@pytest.fixture
def host(monkeypatch):
    connect = Mock()
    monkeypatch.setattr(client, "HTTPSConnection", connect)
    connect.return_value.getresponse.return_value = response()
    return connect.return_value.getresponse


@pytest.fixture
def clock():
    return Mock(return_value=0)


def test_a_file_is_fetched_again_only_when_it_is_old(host, clock):
    fetch, host.side_effect = Fetcher(clock), [response(), response(content=b"new")]
    assert [fetch(f"{URL}#{key_id}") for key_id in "ab"] == [b"keys", b"keys"]
    clock.return_value = 901
    assert fetch(URL) == b"new"


@pytest.mark.parametrize(
    ("outcome", "error"),
    [
        (response(404), LookupError),
        (response(302), OSError),
        (response(unread=1), OSError),
        (TimeoutError(), OSError),
        (client.BadStatusLine(""), OSError),
    ],
)
def test_a_failure_is_not_remembered(host, clock, outcome, error):
    fetch, host.side_effect = Fetcher(clock), [outcome, response()]
    with pytest.raises(error):
        fetch(URL)
    assert fetch(URL) == b"keys"


def test_an_old_copy_serves_through_an_outage_for_a_day(host, clock):
    fetch = Fetcher(clock)
    fetch(URL)
    host.side_effect, clock.return_value = TimeoutError(), 86_399
    assert fetch(URL) == b"keys"
    clock.return_value = 86_401
    with pytest.raises(TimeoutError):
        fetch(URL)


def test_a_file_that_its_host_withdraws_is_no_longer_used(host, clock):
    fetch = Fetcher(clock)
    fetch(URL)
    host.return_value, clock.return_value = response(404), 901
    with pytest.raises(LookupError):
        fetch(URL)


def test_made_up_addresses_push_no_real_file_out_of_the_cache(host, clock):
    fetch = Fetcher(clock)
    fetch(URL)
    host.return_value = response(404)
    for number in range(100):
        with suppress(LookupError):
            fetch(f"{URL}{number}")
    assert fetch(URL) == b"keys"


def test_made_up_addresses_hold_up_no_real_file_on_their_host(host, clock):
    fetch, host.return_value = Fetcher(clock), response(404)
    for number in range(100):
        with suppress(LookupError, OSError):
            fetch(f"{URL}{number}")
    host.return_value = response()
    assert fetch(URL) == b"keys"


def test_a_file_that_cannot_be_had_is_asked_for_six_times_a_minute(host, clock):
    fetch, host.side_effect = Fetcher(clock), TimeoutError()
    for _ in range(100):
        with suppress(OSError):
            fetch(URL)
    host.side_effect, clock.return_value = None, 61
    assert (host.call_count, fetch(URL)) == (6, b"keys")


def test_a_stack_trusts_no_local_root(host):
    with pytest.raises(LookupError):
        Fetcher()(LOCAL_ROOTS)
    host.assert_not_called()
