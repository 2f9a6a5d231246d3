"""The request body that each chat service takes. A sender chooses ids and types, so no text may act as markup."""

import html
import re
from collections.abc import Callable
from typing import Any

from webhook_inbox.alerts.chat import ChatFormat
from webhook_inbox.alerts.topic import Message, without_mentions

Body = dict[str, Any]

_REST = "\n[Cut short. `inbox status` lists every problem.]"
# A Teams card has at most this many lines, since each costs some 70 bytes of its limit.
_MOST_LINES = 100


def _slack(message: Message) -> Body:
    """Return plain-text blocks: https://docs.slack.dev/reference/block-kit/blocks/section-block"""
    return {
        # Slack's notifications show this text in place of the blocks.
        "text": html.escape(without_mentions(message.subject), quote=False),
        "blocks": [
            {"type": "header", "text": {"type": "plain_text", "text": _cut(message.subject, 150), "emoji": False}},
            {"type": "section", "text": {"type": "plain_text", "text": _cut(message.text, 3000), "emoji": False}},
        ],
    }


def _discord(message: Message) -> Body:
    """Return an embed. Its description takes 4,096 characters, and escaping may double the text."""
    subject, text = (re.sub(r"[\\*_~`|<>\[\]#@-]", r"\\\g<0>", _cut(each, 2048)) for each in message)
    return {"embeds": [{"title": subject[:256], "description": text}], "allowed_mentions": {"parse": []}}


def _teams(message: Message) -> Body:
    """Return an Adaptive Card, of at most 28 KB. Unlike a TextBlock, a TextRun is not read as Markdown."""
    lines = [line for line in _cut(message.text, 3000).splitlines() if line]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [" ".join(lines[_MOST_LINES:])]
    runs = [{"text": message.subject, "weight": "Bolder"}, *({"text": line} for line in lines)]
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", **run}]} for run in runs],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _json(message: Message) -> Body:
    """Return plain JSON. Mattermost and the like show `text`, and obey the mentions in it."""
    return {"subject": message.subject, "message": message.text, "text": without_mentions("\n\n".join(message))}


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - len(_REST)] + _REST


BODIES: dict[ChatFormat, Callable[[Message], Body]] = {
    "slack": _slack,
    "discord": _discord,
    "teams": _teams,
    "json": _json,
}
