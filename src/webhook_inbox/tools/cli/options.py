"""The options that commands share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, get_args

import click

from webhook_inbox import units
from webhook_inbox.config import DEFAULT_ENVIRONMENT, Config
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.job import Status
from webhook_inbox.tools.cli import output
from webhook_inbox.tools.project import Project

if TYPE_CHECKING:
    from webhook_inbox.tools.admin.events import Selection
    from webhook_inbox.tools.admin.target import Target
    from webhook_inbox.tools.project.inspection import Variables

Command = Callable[..., None]

# Selected events are held in memory.
COUNT = click.IntRange(1, 1_000_000)

json_option = click.option("--json", "as_json", is_flag=True, help="Print each result as a line of JSON.")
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
            "Do not give a secret as an argument. Type it at the prompt or pipe it in, "
            "and clear this command from your shell's history."
        )


# Without it, click's own error would print the secret.
no_secret_argument = click.argument("rest", nargs=-1, metavar="", callback=_refuse_secret, expose_value=False)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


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
    """Give the command its `target` and `as_json`, and put any error from AWS into words."""

    @functools.wraps(command)
    def run(
        local: bool, environment: str, stack: str | None, profile: str | None, region: str | None, **others: Any
    ) -> None:
        from webhook_inbox.tools.admin import target  # Offline commands do not pay for botocore.
        from webhook_inbox.tools.local import discovery

        if stack is not None and not stack.strip():  # An unset shell variable must not select the default stack.
            raise click.UsageError("--stack is empty. Give it a stack's name, or leave it out.")
        if local and (stack or profile or region):
            raise click.UsageError("--local reaches no AWS account, so leave out --stack, --profile and --region.")
        with aws_errors_in_words():
            project = Project.find()
            found = (
                discovery.target(project) if local else target.deployed(project, environment, profile, region, stack)
            )
            command(found, **others)

    return _target_options(run)


@contextmanager
def aws_errors_in_words() -> Iterator[None]:
    from webhook_inbox.aws.clients import AWS_ERRORS
    from webhook_inbox.tools.admin.aws_errors import explain

    try:
        yield
    except AWS_ERRORS as error:
        raise InboxError(explain(error)) from None


def begin_change(target: "Target") -> None:
    """Every command that changes something calls this first."""
    output.note(target.description, "bold")
    target.check_changeable()


def moment(text: str) -> float | datetime:
    """Seconds ago, or a time. One with no offset is in UTC, as are those that commands print."""
    try:
        time = datetime.fromisoformat(text.strip())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        try:
            return units.seconds(text)
        except ValueError:
            raise ValueError(f'{text!r} is not a time. Write "2h" for two hours ago, or "2027-03-25T10:30".') from None


handler_option = click.option("--handler", metavar="NAME", help="Choose only this handler's jobs.")
filter_options = together(
    click.option("--source", metavar="NAME", help="Choose only this source's events."),
    click.option("--type", metavar="TYPE", help='Choose only events of this type. A "*" matches any characters.'),
    handler_option,
    click.option(
        "--status",
        type=click.Choice(get_args(Status), case_sensitive=False),
        metavar="STATUS",
        help=f"Choose only jobs with this status: {', '.join(get_args(Status))}.",
    ),
    click.option(
        "--matching", "text", metavar="TEXT", help="Choose only events with this text in their payload, id or headers."
    ),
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
    from webhook_inbox.tools.admin.events import Selection

    now = target.services.clock()
    times: dict[str, Any] = {
        name: max(1, value.timestamp() if isinstance(value, datetime) else now - value)
        for name in ("since", "until")
        if (value := filters.get(name)) is not None
    }
    if len(times) == 2 and times["since"] > times["until"]:
        raise click.UsageError("--since is later than --until. Swap them.")
    if any(isinstance(value, str) and not value.strip() for value in filters.values()):
        raise click.UsageError("A filter is empty. Give it a value, or leave it out.")
    return Selection(**filters | times)


def offline_config(project: Project, environment: str) -> Config:
    """With no stack to look up, a mistyped environment would otherwise pass as the default one."""
    if environment != DEFAULT_ENVIRONMENT:
        project.sam(environment)
    return project.config(environment)


def handler_variables(target: "Target") -> "Variables":
    """For loading the handlers offline. A stack named by --stack may have an environment that the project lacks."""
    from webhook_inbox.tools.local.offline_variables import offline_variables

    project, environment = target.project, target.services.stack.environment
    return offline_variables(project, environment if environment in project.stack_names() else DEFAULT_ENVIRONMENT)
