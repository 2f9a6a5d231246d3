"""Sets and tests the chat webhook, and finds out whether alarms reach anyone."""

import re
import time
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec.structs import replace

from webhook_inbox.alerts import topic
from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.alerts.chat import ChatFormat, ChatState, Webhook
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.config import is_private_url
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.notifier.handler import ChatRefused, ChatUnavailable, deliver
from webhook_inbox.runtime import keyring
from webhook_inbox.tools.admin import account
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.units import span

# A webhook's format is known by its host and path. Slack's workflow triggers, under other paths, take plain JSON.
_FORMATS: dict[ChatFormat, str] = {
    "slack": r"hooks\.slack(-gov)?\.com/services/",
    "discord": r"(\w+\.)?discord(app)?\.com/api/",
    "teams": r"[^/]+\.(logic\.azure\.(com|us)|powerplatform\.com)/",
}
# These hosts served Office 365 connectors, which Microsoft switched off in 2026.
_RETIRED_HOSTS = (".webhook.office.com", "outlook.office.com", "outlook.office365.com")
# A test waits this many seconds, which covers SNS, the notifier's cold start and its wait for a reply.
_POSTED_WITHIN = 45
_LOOK_EVERY = 0.5
# `inbox dev` has no notifier and no secret for one, so the commands keep the webhook in this secret of its emulator.
_LOCAL_SECRET = "local-alerts"
_TEST = topic.Message(
    "Test: alerts reach you",
    "Someone ran `inbox alerts test`. Alerts arrive here. Nothing is wrong.",
)


def webhook(url: str, format: ChatFormat | None = None) -> Webhook:
    """Check the URL, and return a webhook for it. No error quotes the URL, which is a secret."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", url)
    except ValueError:
        usable = None
    if not usable or not is_private_url(parts):
        raise ConfigError("Nothing was stored: that is not an https:// URL. Copy the webhook's whole URL, alone.")
    if "@" in parts.netloc:
        raise ConfigError("Nothing was stored: the URL has a user name or password. Put a token in its path or query.")
    if str(parts.hostname).endswith(_RETIRED_HOSTS):
        raise ConfigError(
            "Nothing was stored: that is the URL of an Office 365 connector, and Microsoft has retired those. "
            "In Teams, create a workflow that posts to a channel when a webhook request is received, and use its URL."
        )
    known = (name for name, pattern in _FORMATS.items() if re.match(pattern, f"{parts.hostname}{parts.path}"))
    return Webhook(url=url.partition("#")[0], format=format or next(known, "json"))


def is_set(target: Target) -> bool:
    return target.services.table.load(ChatState()).format is not None


def store(target: Target, webhook: Webhook) -> None:
    """Store the webhook, or remove it if it is empty. Operators may not read the secret, so the table records it."""
    services, table, name = target.services, target.services.table, target.services.stack.alerts
    if target.is_local:
        client, name = services.clients("secretsmanager"), _LOCAL_SECRET
        with suppress(client.exceptions.ResourceExistsException):
            client.create_secret(Name=name)
    Secret(services.clients, name).overwrite(keyring.encode(webhook))
    table.change(table.load(ChatState()), lambda state: replace(state, format=webhook.format, outcomes=()))


def send_test(target: Target) -> ChatFormat | None:
    """Send a message to the topic, and wait for the notifier. Return the webhook's format, or None if there is none."""
    services = target.services
    if target.is_local:
        return _post_test(target)
    message_id = topic.publish(services, _TEST)
    deadline = services.clock() + _POSTED_WITHIN
    while services.clock() < deadline:
        time.sleep(_LOOK_EVERY)
        state = services.table.load(ChatState())
        for outcome in state.outcomes:
            if outcome.message_id != message_id:
                continue
            if outcome.error:
                raise InboxError(f"The alert to the chat webhook got {outcome.error}. {_fix_webhook(target)}")
            return state.format
    raise InboxError(
        f"The topic took the alert, but the notifier did not handle it in {span(_POSTED_WITHIN)}. "
        f"Read the log group /webhook-inbox/{services.stack.name}/notifier."
    )


def _post_test(target: Target) -> ChatFormat:
    """Post the test from this machine, with the notifier's own code."""
    stored = keyring.decode(Webhook, Secret(target.services.clients, _LOCAL_SECRET).read())
    if stored.format is None:
        raise InboxError(f"There is no chat webhook. Run {target.command('alerts set')}.")
    text = "Someone ran `inbox alerts test --local`. A deployed stack's alerts will look like this. Nothing is wrong."
    try:
        deliver(stored, topic.Message(f"{_TEST.subject} [local]", text))
    except (ChatRefused, ChatUnavailable) as error:
        raise InboxError(f"The alert to the chat webhook got {error}. {_fix_webhook(target)}") from None
    return stored.format


def subscribers(target: Target) -> tuple[int, int]:
    """Count the topic's confirmed and unconfirmed subscribers, leaving out the stack's own notifier."""
    services = target.services
    notifier = target.described.outputs.get("NotifierArn") if target.described else None
    pages = services.clients("sns").get_paginator("list_subscriptions_by_topic").paginate(TopicArn=services.stack.topic)
    others = [each for page in pages for each in page["Subscriptions"] if each["Endpoint"] != notifier]
    confirmed = sum(each["SubscriptionArn"].startswith("arn:") for each in others)
    return confirmed, sum(each["SubscriptionArn"] == "PendingConfirmation" for each in others)


def problem(target: Target) -> Alert | None:
    """Return an alert if alerts reach nobody, or if the chat webhook did not take the last one."""
    if target.is_local:  # `inbox dev` prints its alerts.
        return None
    chat = target.services.table.load(ChatState())
    if chat.format:
        summary = f"Alerts are not reaching chat: the last one got {chat.error}."
        return Alert("watchdog", None, summary, _fix_webhook(target)) if chat.error else None
    confirmed, pending = subscribers(target)
    if confirmed:
        return None
    # SNS drops a subscription that stays unconfirmed for two days, and no deploy brings it back.
    subscribe = (
        f"`aws sns subscribe --region {account.region_of(target.services.clients)} "
        f"--topic-arn {target.services.stack.topic} --protocol email --notification-endpoint ADDRESS`"
    )
    if pending:
        summary = "Alerts reach nobody: the subscription is not confirmed."
        return Alert("watchdog", None, summary, f"Follow the link in AWS's e-mail. {subscribe} sends another.")
    advice = f"Run {target.command('alerts set')} for chat, or {subscribe} for e-mail."
    return Alert("watchdog", None, "Alerts reach nobody.", advice)


def _fix_webhook(target: Target) -> str:
    return (
        f"Check the webhook and run {target.command('alerts test')}, or replace it with {target.command('alerts set')}."
    )
