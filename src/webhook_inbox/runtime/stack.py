"""The names of one deployment's resources."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from msgspec import Struct, json, structs

from webhook_inbox.config import DEFAULT_ENVIRONMENT, is_loopback
from webhook_inbox.errors import ConfigError, InboxError

# Each field of `Stack` has an environment variable, which the functions read, and a CloudFormation output, which the
# commands read.
_NAMES = {
    "environment": ("INBOX_ENVIRONMENT", "Environment"),
    "table": ("INBOX_TABLE", "TableName"),
    "bucket": ("INBOX_BUCKET", "BucketName"),
    "keys": ("INBOX_KEYS", "KeysSecret"),
    "canary_key": ("INBOX_CANARY_KEY", "CanarySecret"),
    "handler_secrets": ("INBOX_HANDLER_SECRETS", "HandlerSecrets"),
    "topic": ("INBOX_TOPIC", "AlarmTopic"),
    "base_url": ("INBOX_BASE_URL", "BaseUrl"),
    "queue": ("INBOX_QUEUE", "RunQueue"),
    "alerts": ("INBOX_ALERTS", "AlertsSecret"),
}

# This file of a bundle maps each environment to the stack that samconfig.toml names for it.
STACK_NAMES = "stacks.json"


def tenant_table_of(stack: str) -> str:
    """The table's name follows from the stack's, so that the owner's application needs no call to find it."""
    return f"{stack}.tenants"


class Stack(Struct, frozen=True, kw_only=True):
    """The names of a stack's resources. A function is told only those that it may use, and the rest are empty."""

    name: str
    environment: str
    table: str
    bucket: str
    keys: str
    canary_key: str
    handler_secrets: str
    topic: str
    base_url: str
    queue: str = ""
    """The run queue's URL."""
    alerts: str = ""
    """The secret that holds the chat webhook."""
    restored: bool = False
    """Whether the table was restored from a backup. Only the watchdog is told."""
    receiver: str = ""
    """The receiver function's name in AWS's metrics. Only the watchdog is told."""
    http_api: str = ""
    """The HTTP API's id in AWS's metrics, which only the watchdog is told. A REST API goes by the stack's name."""
    api: str = ""
    """The gateway's id, which starts its host name at AWS. Only the watchdog and the commands are told."""
    configured_name: str | None = None
    """The stack that samconfig.toml names for this environment: empty if it names none, and None if unknown."""

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> Self:
        """Read the stack from a function's environment variables."""
        names: dict[str, Any] = {field: variables.get(variable, "") for field, (variable, _) in _NAMES.items()}
        stack = cls(
            name=variables["INBOX_STACK"],
            restored=bool(variables.get("INBOX_RESTORED")),
            receiver=variables.get("INBOX_RECEIVER", ""),
            http_api=variables.get("INBOX_HTTP_API", ""),
            api=variables.get("INBOX_API", ""),
            **names,
        )
        bundled = Path(__file__).parents[2] / STACK_NAMES
        if not bundled.exists():
            return stack
        return stack.among(json.decode(bundled.read_bytes()))

    @classmethod
    def from_outputs(cls, name: str, outputs: Mapping[str, str]) -> Self:
        """Read the stack from its CloudFormation outputs. Raises KeyError if they are not those of an inbox."""
        missing = [output for _, output in _NAMES.values() if output not in outputs]
        if missing and "CanarySecret" in outputs:  # Every release's template has this output.
            raise InboxError(
                f'Stack "{name}" has no output {" or ".join(missing)}, so an older release deployed it or the output '
                "was removed from template.yaml. Run `inbox upgrade`, or put the output back, and deploy."
            )
        names: dict[str, Any] = {field: outputs[output] for field, (_, output) in _NAMES.items()}
        return cls(name=name, api=outputs.get("ApiId", ""), **names)  # A stack of 0.2.0 has no ApiId.

    def among(self, stack_names: Mapping[str, str]) -> Self:
        """Return a copy with `configured_name` set from `stack_names`, samconfig.toml's stack for each environment."""
        return structs.replace(self, configured_name=stack_names.get(self.environment, ""))

    @property
    def tenant_table(self) -> str:
        return tenant_table_of(self.name)

    @property
    def is_local(self) -> bool:
        return self.name == "local"

    @property
    def option(self) -> str:
        """The options to append to a suggested command so that it acts on this stack, such as " --local"."""
        if self.is_local:
            return " --local"
        option = ""
        if self.environment != DEFAULT_ENVIRONMENT and self.configured_name != "":
            option += f" --config-env {self.environment}"
        if self.configured_name not in (None, self.name):
            option += f" --stack {self.name}"
        return option

    def variables(self) -> dict[str, str]:
        """Return the environment variables from which a function would read these names."""
        return {
            "INBOX_STACK": self.name,
            **{name: getattr(self, field) for field, (name, _) in _NAMES.items()},
        }

    def url(self, path: str) -> str:
        """Return the URL to post to for `path`.

        A stack in an emulator still gives a host at AWS as its address. If AWS_ENDPOINT_URL is set, the URL therefore
        goes through the emulator.
        """
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        base = urlsplit(self.base_url)
        if not endpoint or is_loopback(base.hostname) or base.hostname == urlsplit(endpoint).hostname:
            return f"{self.base_url.rstrip('/')}/{path}"
        api, found, _ = base.netloc.partition(".execute-api.")
        if not found:
            raise ConfigError(f"AWS_ENDPOINT_URL names an emulator, which cannot serve {self.base_url}. Unset it.")
        return f"{endpoint.rstrip('/')}/_aws/execute-api/{api}/{base.path.strip('/') or '$default'}/{path}"
