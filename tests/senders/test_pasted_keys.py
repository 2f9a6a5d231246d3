import pytest

from tests.senders.endpoint import Endpoint
from webhook_inbox.senders.verify.keys import check_secret


def test_a_key_as_supabase_shows_it_verifies():
    signer = Endpoint("standard-webhooks")
    pasted = Endpoint("standard-webhooks", f"v1,{signer.key.secret}")
    check_secret(pasted.sender, pasted.key.secret)
    assert pasted.refusal(signer.compose()) is None


@pytest.mark.parametrize(
    ("pasted", "advice"),
    [
        ("STRIPE_WEBHOOK_SECRET=whsec_abc", "what follows the ="),
        ('export STRIPE_SECRET="whsec_abc"', "what follows the ="),
        ('"whsec_abc"', "in quotes"),
        ("\u201cwhsec_abc\u201d", "in quotes"),
        ("whsec_\u2022\u2022\u2022\u2022", "Reveal it"),
        ("whsec_ab...yz", "Reveal it"),
        ("whsec_abc%", "a shell"),
        ("whsec_", "Copy all of it"),
        ("Your webhook signing secret is whsec_abc (^C to quit)", "other text"),
        ("sk_test_abc", "an API key"),
    ],
)
def test_what_came_along_with_a_key_is_named(pasted, advice):
    with pytest.raises(ValueError, match=advice) as raised:
        check_secret(Endpoint("stripe").sender, pasted)
    assert "abc" not in str(raised.value)


def test_a_token_is_given_without_its_prefix():
    bearer = Endpoint("own", own={"algorithm": "token", "signature": "header:Authorization", "prefix": "Bearer "})
    with pytest.raises(ValueError, match="no part of the key"):
        check_secret(bearer.sender, "Bearer abc")


@pytest.mark.parametrize("secret", ["MY_KEY==", "It's a Secret to Everybody", "100%", "a=b"])
def test_an_unusual_key_is_still_a_key(secret):
    github = Endpoint("github", secret)
    check_secret(github.sender, secret)
    assert github.refusal(github.compose()) is None
