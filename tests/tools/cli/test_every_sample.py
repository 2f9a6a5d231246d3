"""`inbox send` for the senders that need more than a shared key: a key pair, a chain, a token or a sub-path."""

from webhook_inbox.senders.declare import catalogue

SENDERS = {name: entry for name, entry in catalogue.builtin().items() if entry.sender.signer or entry.sender.subpaths}
SENDERS |= {name: entry for name, entry in catalogue.builtin().items() if entry.sender.uses_jwt or entry.sender.inner}
TOML = "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in SENDERS)


def test_a_sample_is_signed_with_a_generated_key_and_stored(inbox, run):
    for name, entry in SENDERS.items():
        run("send", name, "--local")
        assert [event.type for event in inbox.events(name)] == [entry.sample_type], name
