"""Reads and changes the text of a Secrets Manager secret."""

import time
import uuid
from collections.abc import Callable

from botocore.exceptions import ClientError

from webhook_inbox.aws.clients import Clients, error_code
from webhook_inbox.errors import InboxError

# Secrets Manager stores at most this many bytes in a secret.
LARGEST_SECRET = 64 * 1024
# Reads can lag behind a write. These pauses between tries add up to some six seconds.
# The second try has no pause, since a first value becomes current by itself and only needs to be read back.
_PAUSES = (0, 0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


class Secret:
    def __init__(self, clients: Clients, secret_id: str) -> None:
        self._clients = clients
        self._id = secret_id

    def read(self) -> str:
        """Return the secret's text. The template creates a secret with no value, which reads as empty."""
        return self._current()[0]

    def change(self, rule: Callable[[str], str]) -> None:
        """Store `rule(text)`. If someone else changes the secret meanwhile, apply the rule again to their text."""
        outdated: list[str | None] = []
        for pause in _PAUSES:
            if pause:
                time.sleep(pause)
            text, version = self._current()
            if version in outdated:
                continue
            wanted = rule(text)
            if wanted == text or self._replace(version, _checked(wanted)):
                return
            outdated.append(version)
        raise InboxError("Someone else keeps changing the secret. Try again.")

    def overwrite(self, text: str) -> None:
        """Store `text` without reading first, for a caller who is not allowed to read the secret."""
        self._clients("secretsmanager").put_secret_value(SecretId=self._id, SecretString=_checked(text))

    def _current(self) -> tuple[str, str | None]:
        """Return the secret's text and its version's id, which is None while the secret has no value."""
        try:
            reply = self._clients("secretsmanager").get_secret_value(SecretId=self._id, VersionStage="AWSCURRENT")
        except ClientError as error:
            if error_code(error) != "ResourceNotFoundException":
                raise
            return "", None
        return reply.get("SecretString") or "", reply["VersionId"]

    def _replace(self, version: str | None, text: str) -> bool:
        """Make `text` the current value, unless the secret has moved on from `version`. Return whether it worked.

        Secrets Manager has no conditional write. So the text is stored under another label, and then the label
        AWSCURRENT is moved, which fails unless it is still on `version`.
        """
        client = self._clients("secretsmanager")
        new = str(uuid.uuid4())
        client.put_secret_value(
            SecretId=self._id, SecretString=text, ClientRequestToken=new, VersionStages=["INBOXPENDING"]
        )
        source = {"RemoveFromVersionId": version} if version else {}
        try:
            client.update_secret_version_stage(
                SecretId=self._id, VersionStage="AWSCURRENT", MoveToVersionId=new, **source
            )
        except ClientError as error:
            if error_code(error) != "InvalidParameterException":
                raise
            return False
        return True


def _checked(text: str) -> str:
    if len(text.encode()) > LARGEST_SECRET:
        raise InboxError("The secret would pass its limit of 64 KB. Remove what is no longer used.")
    return text
