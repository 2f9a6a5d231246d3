"""The former name of `jwt`."""

from webhook_inbox.senders.verify.jwt import jwk_of, sign, unverified

__all__ = ["jwk_of", "sign", "unverified"]
