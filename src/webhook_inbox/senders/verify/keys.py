"""Checks the keys that people enter, and generates keys for local use."""

import re
import secrets

from webhook_inbox.errors import suggest
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, PRIVATE_PART, local_certificates, published
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import each
from webhook_inbox.senders.types import Key
from webhook_inbox.senders.verify.algorithms import KEY_FORMS, encode, is_asymmetric, key_bytes, uses_public_key

__all__ = ["check_key", "check_secret", "generate_key", "local_certificates"]

# A generated key is as long as the output of SHA-256, since a longer HMAC key is no stronger.
_KEY_BYTES = 32

# These patterns catch text that was copied along with a key from a dashboard, a shell or a file. Without them, the
# whole text would be accepted as the key.
_PASTING_MISTAKES = {
    r"(export +)?[A-Z][A-Z0-9]*(_[A-Z0-9]+)+ ?= ?[^=].*": "starts with a variable's name. Give what follows the =.",
    r"[\x22'`\u2018\u201c].*[\x22'`\u2019\u201d][,;]?": "is in quotes. Give it without them.",
    r".*([\u2022\u25cf\u2026]|\*{4}).*|whsec_\w*\.{3}\w*": "is partly hidden. Reveal it, and copy it again.",
    r"whsec_": "stops after whsec_. Copy all of it.",
    r"whsec_[\w+/=]+%": "ends in the % with which a shell marks the end of its output. Remove that.",
    r".*\s(v1,)?whsec_.*|(v1,)?whsec_\S+\s.*": "has other text around it. Give only the word with whsec_ in it.",
}


def check_key(sender: Sender, key: Key) -> None:
    """Raise ValueError if the key cannot be this sender's. The message gives the cause and the fix, never the key."""
    check_secret(sender, key.secret)
    for name, value in key.parts.items():
        if name not in (*sender.all_parts, PRIVATE_PART, CERTIFICATE_PART):
            raise ValueError(f'a {sender.name} key has no part "{name}".{suggest(name, sender.all_parts)}')
        if not value.strip() or value != value.strip():
            raise ValueError(f"the key's {name} is blank or has spaces around it. Copy it again.")
    for name in sender.parts:
        if name not in key.parts:
            raise ValueError(f"a {sender.name} key also needs its {name}. Enter that too.")


def check_secret(sender: Sender, secret: str) -> None:
    if not secret.strip():
        raise ValueError("the key is empty. Copy it from the sender's dashboard.")
    if secret != secret.strip():
        raise ValueError("the key has a space or a line break at one end. Remove it.")
    if not "".join(secret.split()).isprintable():
        raise ValueError("the key holds an invisible character. Copy it again, as plain text.")
    for pattern, problem in _PASTING_MISTAKES.items():
        if re.fullmatch(pattern, secret):
            raise ValueError(f"the key {problem}")
    if sender.algorithm == "token" and sender.prefix and secret.lower().startswith(sender.prefix.lower()):
        raise ValueError(f'"{sender.prefix}" is no part of the key. Give what follows it.')
    if sender.name == "stripe" and re.match("([spr]k_(live|test)|we)_", secret):
        raise ValueError("this is an API key or an endpoint's id. Give the signing secret, which starts with whsec_.")
    if not any(key_bytes(scheme, secret) for scheme in sender.schemes):
        forms = dict.fromkeys(KEY_FORMS[form] for scheme in sender.schemes[::-1] for form in each(scheme.key_form))
        kind = f"{sender.algorithm} public key" if uses_public_key(sender) else "key"
        raise ValueError(f"{sender.name}'s {kind} is {' or '.join(forms)}, and this is not. Copy all of it again.")
    if sender.algorithm == "basic" and ":" not in secret:
        raise ValueError('the key for basic authentication has two halves. Write it as "user:password".')


def generate_key(sender: Sender) -> Key:
    """Make a random key for local mode and tests. A public key comes with its private half, so that it can sign."""
    material = secrets.token_bytes(_KEY_BYTES)
    parts = {name: secrets.token_hex(_KEY_BYTES // 2) for name in sender.parts}
    if is_asymmetric(sender.algorithm):
        from webhook_inbox.senders.compose import private_keys  # cryptography is slow to import.

        parts[PRIVATE_PART] = private_keys.generate(sender.algorithm)
        if sender.signer:
            parts[CERTIFICATE_PART] = published(sender, sender.signer, parts[PRIVATE_PART])
        else:
            material = private_keys.public_bytes(parts[PRIVATE_PART], bare="pem" not in each(sender.key_form))
    form = each(sender.key_form)[0]
    secret = encode(material, "hex" if form in ("text", "sha1", "hex") else "base64")
    if form in ("whsec", "whpk"):
        secret = f"{form}_{secret}"
    elif sender.algorithm == "basic":
        secret = f"local:{secret}"
    return Key(secrets.token_hex(4), secret, parts)
