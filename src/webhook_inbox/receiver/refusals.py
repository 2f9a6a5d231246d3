"""The former name of `handler.refusal_reply`."""

from webhook_inbox.receiver.handler import refusal_reply

refusal = refusal_reply
