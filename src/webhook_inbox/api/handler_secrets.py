"""Handlers' own secrets, such as an API key or a database password. They are stored apart from signing keys."""

from collections.abc import Callable

from webhook_inbox.errors import ConfigError

Lookup = Callable[[str], str | None]

_lookup: Lookup | None = None
_refresh: Callable[[], object] | None = None


def provide(lookup: Lookup | None, refresh: Callable[[], object] | None = None) -> None:
    """Set the function with which `secret` looks up a name. Call this before the handlers are imported."""
    global _lookup, _refresh
    _lookup, _refresh = lookup, refresh


def refresh() -> None:
    """Read the secrets again, since the owner may just have set one."""
    if _refresh:
        _refresh()


def canonical(name: str) -> str:
    """Put a secret's name in lower case with "_" for "-", since an environment variable cannot tell those apart."""
    return name.lower().replace("-", "_")


def variable(name: str) -> str:
    """Return the environment variable that stands in for a secret in local mode."""
    return "INBOX_HANDLER_SECRET_" + canonical(name).upper()


def secret(name: str) -> str:
    """Return a value that was set with `inbox handler-secret set`.

    Call this each time that you need the value, so that a new one takes effect without a deploy. The call is cached.
    """
    if _lookup is None:
        raise ConfigError("secret() works in the processor, under `inbox dev` and with the `inbox` test fixture.")
    value = _lookup(name)
    if value is None:
        raise ConfigError(
            f'No secret "{name}". Set it with `inbox handler-secret set {name}`, or locally with {variable(name)}.'
        )
    return value
