"""The `inbox` command. A command's module is imported only when it runs, so that `--help` is instant."""

import importlib
import inspect
import warnings
from typing import Any

import click

from webhook_inbox.errors import ConfigError, InboxError, suggest
from webhook_inbox.tools import SHORT_KEY_WARNING

# Each command has a module and a summary. In --help, its function's docstring continues the summary.
SECTIONS = {
    "Build": {
        "init": ("project", "Create a new project that is ready to deploy."),
        "dev": ("dev", "Run the project on this machine, with no AWS account."),
        "send": ("deliveries", "Sign and send a test event, as its sender would."),
        "verify": ("deliveries", "Check the signature of a saved request, and explain why it fails."),
        "check": ("check", "Check inbox.toml and the handlers, and print which handler gets which events."),
        "senders": ("senders", "List or search the built-in senders."),
        "package": ("project", "Write a plain CloudFormation template, for a parent stack, Terraform or the CDK."),
        "upgrade": ("project", "Update the project's files to match the installed version of Webhook Inbox."),
    },
    "Set up": {
        "connect": ("connect", "Set up a sender's webhook step by step, and wait for its first delivery."),
        "secret": ("keys", "Set, list and retire the keys that verify a source's deliveries."),
        "tenants": ("tenants", "List and remove the tenants that have their own keys."),
        "handler-secret": ("keys", "Set, list and remove the secrets that your handlers read."),
        "alerts": ("alerts", "Send alerts to a chat channel."),
        "import": (
            "id_import",
            "Mark ids as handled elsewhere, so that their events do NOT run. To run missed events, use `inbox ingest`.",
        ),
    },
    "Look": {
        "status": ("health", "Show the health of each source, and any problems."),
        "doctor": ("health", "Check a deployment from end to end."),
        "explain": ("explain", "Say what an alert or an alarm means, and what to do about it."),
        "list": ("events", "List events, latest first."),
        "tail": ("events", "Follow events as they arrive and finish."),
        "show": ("events", "Show one event and its attempts."),
        "stats": ("stats", "Count events by time, source, type, handler, tenant or status."),
        "audit": ("events", "List who changed what, latest first."),
        "console": ("console", "Open the web console on this machine."),
    },
    "Repair": {
        "replay": ("changes", "Run events again, or run retrying ones now."),
        "retime": ("changes", "Give scheduled jobs the times that their handlers' present rates and delays ask for."),
        "discard": ("changes", "Give up on unfinished or failed events."),
        "pause": ("pauses", "Stop running a source's events, while still storing them."),
        "resume": ("pauses", "End a pause, and run the events that arrived during it."),
        "quarantine": ("quarantine", "List the refused requests that were kept, verify them again, or delete them."),
        "catch-up": ("catch_up", "Ask the sender now for events that never arrived, and run them."),
        "ingest": (
            "ingest",
            "Add missed events from a file, so that they DO run. To stop events from running, use `inbox import`.",
        ),
        "pull": ("changes", "Copy a deployed event into `inbox dev`, and run it there."),
    },
    "Personal data": {
        "export": ("privacy", "Print every event that mentions one person, or all of one tenant's."),
        "erase": ("privacy", "Erase every event that mentions one person, or all of one tenant's."),
    },
}
_COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS and cmd_name not in self.commands:
            module, summary = _COMMANDS[cmd_name]
            members = vars(importlib.import_module(f"{__name__}.{module}")).values()
            command = next(each for each in members if isinstance(each, click.Command) and each.name == cmd_name)
            command.help = f"{summary}\n\n{inspect.cleandoc(command.help or '')}"
            self.add_command(command)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0].partition("=")[0] if args else ""
        if first in ("--local", "--config-env", "--stack", "--profile", "--region", "--json"):
            ctx.fail(f"Put {first} after the command, as in `inbox list {first}`.")
        if first and not first.startswith("-") and first not in _COMMANDS:
            ctx.fail(f"No command {first!r}.{suggest(first, _COMMANDS)}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command. This is the one place where errors become messages and exit codes."""
        try:
            return super().invoke(ctx)
        except (ConfigError, InboxError) as error:
            from webhook_inbox.tools.cli.output import note

            for line in str(error).splitlines():
                note(line, "red")
            ctx.exit(2 if isinstance(error, ConfigError) else 1)


@click.group(
    "inbox",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="A command acts on the stack that samconfig.toml names. Add --stack to act on another stack, or --local "
    "to act on `inbox dev`. Run `inbox COMMAND --help` to read about one command.",
)
@click.version_option(package_name="webhook-inbox")
def main() -> None:
    """Verify, store and process webhooks in your own AWS account."""
    warnings.filterwarnings("ignore", SHORT_KEY_WARNING, module="webhook_inbox")
