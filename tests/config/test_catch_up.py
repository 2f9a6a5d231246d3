import pytest

from webhook_inbox.config.catch_up import VENDORS, CatchUp, read
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders.declare import catalogue

STRIPE = {"secret": "stripe_api_key", "endpoint": "we_123"}


def settings(sender, table, **overrides):
    return read(table, catalogue.resolve(sender, overrides, {}))


def test_the_defaults_are_the_senders_own_api_every_15_minutes():
    assert settings("stripe", STRIPE) == CatchUp(**STRIPE, every=900, api_url="https://api.stripe.com")


def test_a_listing_of_your_own_takes_only_types_and_every():
    assert settings("timestamped", {"types": "order.*", "every": "1h"}) == CatchUp(types=("order.*",), every=3600)


@pytest.mark.parametrize("name", VENDORS)
def test_the_endpoint_that_an_error_suggests_is_accepted(name):
    example = VENDORS[name].endpoint_example.replace("OWNER", "example")
    assert settings(name, {"secret": "key", "endpoint": example, "types": ["a"]}).endpoint == example


@pytest.mark.parametrize(
    ("url", "is_local"),
    [("http://127.0.0.1:8420/", True), ("http://localhost:1", True), ("https://127.0.0.1.example.com/api", False)],
)
def test_only_a_loopback_url_counts_as_this_machine(url, is_local):
    assert settings("stripe", STRIPE | {"api_url": url}).is_on_this_machine is is_local


@pytest.mark.parametrize(
    ("sender", "table", "said"),
    [
        ("stripe", {"endpoint": "we_123"}, "secret: .*handler-secret set stripe_api_key` a restricted API key"),
        ("stripe", {"secret": "key"}, 'endpoint: .*"we_123"'),
        ("stripe", STRIPE | {"endpoint": "we_1/../../customers"}, "endpoint: "),
        ("github", {"secret": "key", "endpoint": "repos/example/../hooks/1"}, "repos/OWNER/REPO/hooks/123"),
        ("gocardless", STRIPE, "endpoint: remove it"),
        ("workos", {"secret": "key"}, "types: name in full"),
        ("workos", {"secret": "key", "types": ["user.*"]}, "types: name in full"),
        ("stripe", STRIPE | {"types": "a.b, c.d"}, "types: write a list"),
        ("stripe", STRIPE | {"every": 15}, "every: '15' is not a duration"),
        ("stripe", STRIPE | {"every": "2d"}, 'every: .*"1m" to "24h"'),
        ("stripe", STRIPE | {"api_url": "http://api.example.com"}, "api_url: write an https URL"),
        ("stripe", STRIPE | {"api_url": "https://user:password@example.com"}, "api_url: write an https URL"),
        ("stripe", STRIPE | {"api_url": "https://example.com:port"}, "api_url: "),
        ("stripe", STRIPE | {"secrets": "key"}, 'Did you mean "secret"'),
        ("timestamped", {"secret": "key"}, 'remove "secret".*@app.catch_up'),
        ("dropbox", {}, "each would run twice"),
    ],
)
def test_a_mistake_is_named_with_its_fix(sender, table, said):
    with pytest.raises(ConfigError, match=f"^catch_up: .*{said}"):
        settings(sender, table)


def test_a_key_that_is_pasted_as_the_secret_is_refused_and_not_quoted():
    with pytest.raises(ConfigError, match="never the API key") as refusal:
        settings("stripe", STRIPE | {"secret": "rk_test_51AbCdEf"})
    assert "51AbCdEf" not in str(refusal.value)
