"""The built-in clients: one for each sender whose API lists its past events."""

from webhook_inbox.api.listed import Listing
from webhook_inbox.catch_up import own_listing
from webhook_inbox.catch_up.client import BuiltInClient, Client
from webhook_inbox.catch_up.vendors import github, gocardless, paddle, paypal, polar, stripe, workos
from webhook_inbox.config import CatchUp, Source
from webhook_inbox.errors import ConfigError
from webhook_inbox.units import Clock

CLIENTS: dict[str, type[BuiltInClient]] = {
    "stripe": stripe.Stripe,
    "github": github.GitHub,
    "paypal": paypal.PayPal,
    "paddle": paddle.Paddle,
    "gocardless": gocardless.GoCardless,
    "polar": polar.Polar,
    "workos": workos.WorkOS,
}


def client_for(source: Source, settings: CatchUp, listing: Listing | None, clock: Clock) -> Client:
    """A client for one run. `listing` is the source's `@app.catch_up` function, which outranks a built-in client."""
    if listing:
        return own_listing.OwnListing(listing)
    if not settings.secret:
        raise ConfigError(f'Source "{source.name}" has catch_up, and no function with @app.catch_up("{source.name}").')
    return CLIENTS[source.sender.name](settings, clock)
