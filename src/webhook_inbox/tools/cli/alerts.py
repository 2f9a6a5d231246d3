"""The commands `alerts set`, `alerts test` and `alerts remove`."""

from typing import get_args

import click

from webhook_inbox.alerts.chat import ChatFormat, Webhook
from webhook_inbox.errors import InboxError
from webhook_inbox.tools.admin import alerts, audit
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output


@click.group("alerts")
def alerts_group() -> None:
    """You can use an incoming webhook of Slack, Teams or Discord, or any URL that accepts JSON."""


@alerts_group.command("set")
@click.option(
    "--format",
    type=click.Choice(get_args(ChatFormat), case_sensitive=False),
    help="Write alerts in this format. By default, it is chosen from the URL.",
)
@options.no_secret_argument
@options.on_stack
def set_webhook(target: Target, as_json: bool, format: ChatFormat | None) -> None:
    """Set the URL of the chat webhook.

    The command reads the URL from a hidden prompt or from standard input. It replaces any earlier one.
    """
    options.begin_change(target)
    webhook = alerts.webhook(output.ask_secret("Webhook URL"), format)
    alerts.store(target, webhook)
    test = target.command("alerts test")
    text = f"Alerts go to this webhook, in the {webhook.format} format. Try it with {test}."
    if target.is_local:
        text = f"{test} posts to this webhook, in the {webhook.format} format. `inbox dev` only prints its own alerts."
    output.result(as_json, {"format": webhook.format}, text)
    audit.record(target, "alerts set", 1, name=webhook.format)


@alerts_group.command("test")
@options.on_stack
def send_test(target: Target, as_json: bool) -> None:
    """Send a test alert to every subscriber.

    If there is a chat webhook, the command waits until it has accepted the alert.
    """
    options.begin_change(target)
    format, (others, _) = alerts.send_test(target), alerts.subscribers(target)
    if not format and (problem := alerts.problem(target)):
        raise InboxError(f"{problem.summary} {problem.advice}")
    chat = f"The {format} webhook took the alert." if format else "There is no chat webhook."
    rest = f" The topic sent it to {output.plural(others, 'other subscriber')}." if others else ""
    output.result(as_json, {"format": format, "other_subscribers": others}, chat + rest)


@alerts_group.command()
@options.on_stack
def remove(target: Target, as_json: bool) -> None:
    """Stop posting to the chat webhook."""
    options.begin_change(target)
    was_set = alerts.is_set(target)
    alerts.store(target, Webhook())
    if was_set:
        audit.record(target, "alerts remove", 1)
    output.result(as_json, {"format": None}, "Alerts no longer go to chat." if was_set else "No webhook was set.")
    if problem := alerts.problem(target):
        output.note(f"{problem.summary} {problem.advice}", "yellow")
