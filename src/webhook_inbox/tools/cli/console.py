"""The `console` command, which starts the web console and opens it in a browser."""

import webbrowser
from contextlib import suppress
from functools import partial

import click

from webhook_inbox.api.app import App
from webhook_inbox.tools.admin import account, handlers
from webhook_inbox.tools.admin import target as targets
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.console import Connection, serve
from webhook_inbox.tools.local import discovery, environment
from webhook_inbox.tools.project import Project


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Listen on this port. By default, any free port is used.",
)
@click.option("--no-browser", is_flag=True, help="Print the address, and do not open a browser.")
@options.on_stack
def console(target: Target, as_json: bool, port: int, no_browser: bool) -> None:
    """The console uses your own AWS credentials, and listens on 127.0.0.1. Its address holds a private token, and it
    cannot be opened without that.
    """
    output.note(target.description, "bold")
    server = serve(_connection(target), _routes, port)
    output.result(as_json, {"url": server.url}, server.url)
    output.note("Ctrl-C stops it.")
    if output.on_terminal() and not no_browser:
        webbrowser.open(server.url)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
    server.shutdown()


def _routes(target: Target) -> App:
    """Load the handlers' routes. The variables in .env are included, because `inbox dev` gives them to handlers."""
    own = environment.dotenv(target.project.root / ".env")
    return handlers.routes(target, {**options.handler_variables(target), **own})


def _connection(target: Target) -> Connection:
    """Return a connection that stays with this stack and region, even if samconfig.toml later names others."""
    root = target.project.root
    if target.is_local:
        return Connection(target, lambda: discovery.target(Project(root)), partial(discovery.find, root))
    given = click.get_current_context().params
    region = account.region_of(target.services.clients)
    name = target.services.stack.name
    return Connection(
        target, lambda: targets.deployed(Project(root), given["environment"], given["profile"], region, name)
    )
