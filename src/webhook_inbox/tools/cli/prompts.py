"""The prompts for secrets are in `output`, `options` and `keys`."""

from webhook_inbox.tools.cli.keys import ask_for_key as key
from webhook_inbox.tools.cli.options import no_secret_argument
from webhook_inbox.tools.cli.output import ask_secret as value

__all__ = ["key", "no_secret_argument", "value"]
