"""Finds and describes a command's target, which is a deployed stack or the running `inbox dev`."""

from dataclasses import dataclass

from packaging.version import Version

from webhook_inbox.config import DEFAULT_ENVIRONMENT, Source
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.versions import UPGRADE
from webhook_inbox.runtime import http
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.admin import account
from webhook_inbox.tools.project import Project, distribution


@dataclass
class Target:
    project: Project
    services: Services
    described: account.StackDescription | None
    """What CloudFormation says about the stack, or None if the target is `inbox dev`."""
    post: http.Post = http.post

    @property
    def is_local(self) -> bool:
        return self.described is None

    @property
    def created_at(self) -> float:
        return self.described.created_at if self.described else self.services.clock()

    @property
    def description(self) -> str:
        stack = self.services.stack
        if self.described is None:
            return f"Local inbox at {stack.base_url}"
        region = account.region_of(self.services.clients)
        return f"Stack {stack.name} in account {self.described.account}, {region}"

    def check_changeable(self) -> None:
        """Raise InboxError if the stack runs a newer library, because this older one might break its rules."""
        if self.described is None:
            return
        theirs = self.described.outputs.get("LibraryVersion")
        if theirs and Version(theirs) > Version(ours := distribution.version()):
            raise InboxError(
                f"Nothing was changed: stack {self.services.stack.name} runs Webhook Inbox {theirs}, "
                f"and this command is {ours}. {UPGRADE}"
            )

    def command(self, words: str) -> str:
        """Write an `inbox` command for a message to suggest, with the option that aims it at this target."""
        return f"`inbox {words}{self.services.stack.option}`"

    def public_url(self, source: Source) -> str:
        """Return the URL to which the source's sender must post."""
        return source.url or f"{self.services.stack.base_url.rstrip('/')}/{source.paths[0]}"


def deployed(
    project: Project, environment: str, profile: str | None, region: str | None, given: str | None = None
) -> Target:
    """Find the stack that --stack has `given`, or else the one that samconfig.toml names for the environment.

    The environment in samconfig.toml also supplies the profile and the region, if those are not passed.
    """
    settings = project.sam(environment)
    wanted = given or settings.get("stack_name")
    if not isinstance(wanted, str) or not wanted:
        raise ConfigError(
            f"samconfig.toml names no stack. Add stack_name to [{environment}.global.parameters], or pass --stack."
        )
    project.config(environment)  # This reports a mistake in inbox.toml before any mistake in the AWS settings.
    clients = account.sign_in(profile or settings.get("profile"), region or settings.get("region"))
    described = account.describe(clients, wanted)
    option = "" if environment == DEFAULT_ENVIRONMENT else f" --config-env {environment}"
    deploy = f"`sam build && sam deploy{option}`"
    if described is None:
        # A stack named by --stack may belong to a parent stack. `sam deploy` is not suggested for it, because that
        # would make a second inbox, with another URL and no keys.
        fix = "Check --stack, or choose" if given else f"Run {deploy}, add --local for `inbox dev`, or choose"
        raise InboxError(
            f'No stack "{wanted}" in {account.region_of(clients)} with these credentials. '
            f"{fix} another --config-env or --profile."
        )
    name = wanted.split("/")[1] if wanted.startswith("arn:") else wanted
    try:
        stack = Stack.from_outputs(name, described.outputs).among(project.stack_names())
    except KeyError:
        if given:
            fix = "Name the inbox's own stack, not its parent, and let its deploy finish."
        else:
            fix = f"Check stack_name in samconfig.toml, and let {deploy} finish."
        raise InboxError(f'Stack "{name}" is {described.status}, and lacks the outputs of an inbox. {fix}') from None
    return Target(project, Services(project.config(stack.environment), stack, clients), described)
