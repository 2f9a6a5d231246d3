"""The `inbox dev` command, which runs the inbox on this machine and prints what happens."""

import os
import signal
import time
from contextlib import suppress
from urllib.parse import urlsplit

import click

from webhook_inbox.config import CANARY
from webhook_inbox.config.inbox_toml import key_variable
from webhook_inbox.model.job import DEFAULT_HANDLER
from webhook_inbox.quarantine.reasons import REFUSED, reason_named
from webhook_inbox.runtime.telemetry import Line
from webhook_inbox.senders import Key
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.local.dev_server import DevServer
from webhook_inbox.tools.project import Project

# Web frameworks do not use this port by default, so the user's own application can run beside the inbox.
_PORT = 8642
_HANDLERS = "/src/processor/"
_EVERY_TICK = ("spool measured", "watchdog ran", "silence", "health measured")
_STYLES = {
    "event done": "green",
    "reloaded": "cyan",
    "attempt failed": "yellow",
    "event unhandled": "magenta",
    "event failed": "red",
    REFUSED: "red",
    "not reloaded": "red",
    "Problem": "bold red",
    "Cleared": "bold green",
}


def _public_url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.query or url.fragment or url.username:
        raise ValueError('Give the tunnel\'s address with no source or query, such as "https://abc.example.com".')
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=_PORT,
    show_default=True,
    metavar="N",
    help="Listen on this port. With 0, any free port is used.",
)
@click.option("--fresh", is_flag=True, help="First delete the saved events, keys and handler secrets.")
@click.option("--public-url", type=_public_url, metavar="URL", help="Use this tunnel's address in the URLs.")
@options.environment_option
@options.json_option
def dev(port: int, fresh: bool, public_url: str | None, environment: str, as_json: bool) -> None:
    """It listens on 127.0.0.1, and reloads when you save the handlers or the project's settings. It keeps events, keys
    and handler secrets in the .inbox folder, so they are still there after a restart.

    Each source's key comes from the variable INBOX_SECRET_<SOURCE>, in the shell or in .env. If that is not set, a key
    is generated.
    """
    project = Project.find()
    options.offline_config(project, environment)

    show = output.emit if as_json else _print

    def write(line: Line) -> None:
        if line["message"] not in _EVERY_TICK and line.get("source") != CANARY:
            show({name: line[name] for name in line if name != "_aws"})

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    server = DevServer(project.root, port, write, environment, fresh=fresh, public_url=public_url)
    with suppress(KeyboardInterrupt), server as running:
        _greet(running, as_json)
        running.run()


def _greet(running: DevServer, as_json: bool) -> None:
    sources = running.engine.config.sources
    urls = {name: f"{running.public_url or running.url}/{source.paths[0]}" for name, source in sources.items()}
    of_tenants = [name for name, source in sources.items() if source.has_tenant_keys]
    urls |= {name: f"{urls[name]}/TENANT" for name in of_tenants}
    if unset := [name for name in running.variables.unknown if name not in os.environ]:
        output.note(
            f"Only AWS can work out these variables of template.yaml: {', '.join(unset)}. Set them in .env.", "yellow"
        )
    if as_json:
        output.emit({"message": "ready", "url": running.url, "sources": urls})
        return
    keys = {name: _origin(name, running.engine.keys(name)) for name in sources}
    keys |= dict.fromkeys(of_tenants, "each tenant's own")
    output.table(
        ("Source", "Sender", "URL", "Key"),
        [(name, sources[name].sender.name, (urls[name], "cyan"), keys[name]) for name in sources],
    )
    first = next(iter(sources.values()))
    example = f"inbox send {first.name}{' --tenant acme' if first.tenants else ''} --local"
    output.say((f"Ready at {running.url}.", "bold green"), "Ctrl-C stops it.")
    output.say(f"In another terminal, try: {example}")


def _origin(source: str, keys: list[Key]) -> str:
    if keys and keys[0].added_at:
        return "inbox secret set"
    return key_variable(source) if key_variable(source) in os.environ else "generated"


def _print(line: Line) -> None:
    message = line["message"]
    details = _details(line)
    output.say((time.strftime("%H:%M:%S"), "dim"), (message, _STYLES.get(message.partition(":")[0], "")), *details)
    if explanation := line.get("mistake") or line.get("text"):
        output.block(explanation)


def _details(line: Line) -> list[str]:
    # The line of an event's arrival has already given its type.
    names = ("source", "tenant", "id") if "attempt" in line else ("source", "tenant", "id", "type", "task")
    details = [str(line[name]) for name in names if line.get(name)]
    if line.get("handler") not in (None, "", DEFAULT_HANDLER):
        details.append(f"[{line['handler']}]")
    if line.get("attempt", 1) > 1:
        details.append(f"(attempt {line['attempt']})")
    if "reason" in line:
        details.append(f"- {reason_named(line['reason']).explanation}")
    if "error" in line:
        details.append(f"- {line['error']}")
    if own_frames := [frame for frame in line.get("frames", ()) if _HANDLERS in frame]:
        details.append(f"at {own_frames[-1].rpartition(_HANDLERS)[2]}")
    if "status" in line:
        details.append(f"- {line['status']}")
    return details
