"""Defines the options that several commands share, and turns their values into a target or a selection."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, get_args

import click

from webhook_inbox import units
from webhook_inbox.config import DEFAULT_ENVIRONMENT, Config
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.statuses import Status
from webhook_inbox.model.tenants import checked_name
from webhook_inbox.tools.cli import output
from webhook_inbox.tools.project import Project

if TYPE_CHECKING:
    from webhook_inbox.tools.admin.events import Selection
    from webhook_inbox.tools.admin.target import Target
    from webhook_inbox.tools.project.inspection import Variables

Command = Callable[..., None]

# The type of --limit. It has an upper bound because a command holds the selected events in memory.
COUNT = click.IntRange(1, 1_000_000)
HANDLER_HINT = "--handler takes a name from the Name column of `inbox check`, and not a function's name."

json_option = click.option("--json", "as_json", is_flag=True, help="Print each result as a line of JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and stop.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
environment_option = click.option(
    "--config-env",
    "environment",
    metavar="NAME",
    default=DEFAULT_ENVIRONMENT,
    help="Use this environment of samconfig.toml.",
)


def _refuse_secret(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> None:
    if values:
        raise ConfigError(
            "Do not give a key or a secret as an argument. Type it at the prompt or pipe it in, "
            "and clear this command from your shell's history."
        )


# A secret given as an argument shows in `ps` and the shell's history, so commands refuse one. This hidden argument
# catches it first, because click's own error for an extra argument would print the secret.
no_secret_argument = click.argument("rest", nargs=-1, metavar="", callback=_refuse_secret, expose_value=False)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several of click's decorators into one, which keeps their order in --help."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


account_options = together(
    click.option("--profile", metavar="NAME", help="Use this AWS profile."),
    click.option("--region", metavar="NAME", help="Use this AWS region."),
)
_target_options = together(
    click.option("--local", is_flag=True, help="Act on the running `inbox dev`."),
    environment_option,
    click.option("--stack", metavar="NAME", help="Act on the stack with this name or ARN."),
    account_options,
    json_option,
)


def on_stack(command: Command) -> Command:
    """Add the options that choose a stack, pass the command its `target` and `as_json`, and explain AWS's errors."""

    @functools.wraps(command)
    def run(
        local: bool, environment: str, stack: str | None, profile: str | None, region: str | None, **others: Any
    ) -> None:
        # These imports are late so that commands which work offline need not load botocore.
        from webhook_inbox.tools.admin import target
        from webhook_inbox.tools.local import discovery

        if stack is not None and not stack.strip():  # An unset shell variable must not select the default stack.
            raise click.UsageError("--stack is empty. Give it a stack's name, or leave it out.")
        if local and (stack or profile or region):
            raise click.UsageError("--local reaches no AWS account, so leave out --stack, --profile and --region.")
        with aws_errors_in_words():
            project = Project.find()
            if local:
                found = discovery.target(project)
            else:
                found = target.deployed(project, environment, profile, region, stack)
            command(found, **others)

    return _target_options(run)


@contextmanager
def aws_errors_in_words() -> Iterator[None]:
    """Turn an error from AWS into an InboxError that names the cause and the fix."""
    from webhook_inbox.aws.clients import AWS_ERRORS
    from webhook_inbox.tools.admin.aws_errors import explain

    try:
        yield
    except AWS_ERRORS as error:
        raise InboxError(explain(error)) from None


def begin_change(target: "Target") -> None:
    """Print which stack is about to change, and refuse if it runs a newer library. Call this before any change."""
    output.note(target.description, "bold")
    target.check_changeable()


def moment(text: str) -> float | datetime:
    """Parse a duration into seconds ago, or an ISO time into a datetime. A time with no offset is in UTC."""
    try:
        time = datetime.fromisoformat(text.strip())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        try:
            return units.seconds(text)
        except ValueError:
            raise ValueError(f'{text!r} is not a time. Write "2h" for two hours ago, or "2027-03-25T10:30".') from None


def _path(text: str) -> str:
    from webhook_inbox import payload

    payload.check_path(text)
    return text


tenant_option = click.option("--tenant", type=checked_name, metavar="NAME", help="Act on this tenant alone.")
handler_option = click.option("--handler", metavar="NAME", help="Choose only this handler's jobs.")
field_option = click.option(
    "--field",
    "fields",
    metavar="PATH",
    multiple=True,
    type=_path,
    help="Search only this field of the payload. You can give this option several times.",
)
filter_options = together(
    click.option("--source", metavar="NAME", help="Choose only this source's events."),
    tenant_option,
    click.option("--type", metavar="TYPE", help='Choose only events of this type. A "*" matches any characters.'),
    handler_option,
    click.option(
        "--status",
        type=click.Choice(get_args(Status), case_sensitive=False),
        metavar="STATUS",
        help=f"Choose only jobs with this status: {', '.join(get_args(Status))}. "
        "Without --handler, done leaves out an event that has a failed or unfinished job.",
    ),
    click.option(
        "--matching",
        metavar="TEXT",
        help="Choose only events with this whole word, id or number in their payload, id or headers.",
    ),
    click.option("--containing", metavar="TEXT", help="Do as --matching does, but also find the text inside a word."),
    field_option,
)
window_options = together(
    click.option(
        "--since",
        type=moment,
        metavar="TIME",
        help='Start at this time: "2h" for two hours ago, or a time in UTC such as "2027-03-25T10:30".',
    ),
    click.option(
        "--until",
        type=moment,
        metavar="TIME",
        help="End at this time, written as for --since. A date alone means the start of that day.",
    ),
)


def selection_of(target: "Target", filters: dict[str, Any]) -> "Selection":
    """Check the values of `filter_options` and `window_options`, and return the selection that they describe."""
    from webhook_inbox.tools.admin.events import Selection

    now = target.services.clock()
    times: dict[str, Any] = {}
    for name in ("since", "until"):
        if (value := filters.get(name)) is not None:
            unix_time = value.timestamp() if isinstance(value, datetime) else now - value
            times[name] = max(1, unix_time)  # A time of 0 would be read as no limit.
    if len(times) == 2 and times["since"] > times["until"]:
        raise click.UsageError("--since is later than --until. Swap them.")
    if any(isinstance(value, str) and not value.strip() for value in filters.values()):
        raise click.UsageError("A filter is empty. Give it a value, or leave it out.")
    others = {name: value for name, value in filters.items() if name not in ("matching", "containing")}
    return Selection(**others | times | _search_of(filters))


def _search_of(filters: dict[str, Any]) -> dict[str, Any]:
    whole, part = filters.get("matching"), filters.get("containing")
    if whole and part:
        raise click.UsageError("Give --matching or --containing, and not both.")
    if filters.get("fields") and not (whole or part):
        raise click.UsageError("--field says where to search. Add --matching TEXT, to say what for.")
    return {"text": whole or part, "is_whole": bool(whole)}


def offline_config(project: Project, environment: str) -> Config:
    """Load an environment's settings for a command that looks up no stack."""
    if environment != DEFAULT_ENVIRONMENT:
        project.sam(environment)  # This raises for a mistyped name, which would otherwise get the default settings.
    return project.config(environment)


def handler_variables(target: "Target") -> "Variables":
    """Return the environment variables with which the handlers are loaded on this machine."""
    from webhook_inbox.tools.local.resources import offline_variables

    environment = target.services.stack.environment
    if environment not in target.project.stack_names():  # --stack can name a stack that samconfig.toml does not list.
        environment = DEFAULT_ENVIRONMENT
    return offline_variables(target.project, environment)
