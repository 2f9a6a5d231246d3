"""Sends the AWS calls of a pytest process to the emulator while one of the inbox's tests is imported or run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.client import BaseClient
from botocore.credentials import Credentials

from webhook_inbox.config import DEFAULT_ENVIRONMENT, is_loopback
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools import isolation
from webhook_inbox.tools.local import emulator
from webhook_inbox.tools.local.resources import TemplateVariables, local_stack
from webhook_inbox.tools.project import Project


def enter(patch: pytest.MonkeyPatch) -> None:
    environment = isolation.isolated(os.environ, emulator.shared().endpoint)
    for name in os.environ.keys() - environment.keys():
        patch.delenv(name)
    for name, value in environment.items() - os.environ.items():
        patch.setenv(name, value)
    patch.setenv("INBOX_STACK", local_stack(DEFAULT_ENVIRONMENT, "").name)  # A handler's `Client()` reads this.
    patch.setattr(boto3, "DEFAULT_SESSION", _session())
    _divert_earlier_clients(patch)


@cache
def _session() -> boto3.Session:
    """Return a session that only the inbox's tests use, since a session remembers the first keys that it finds."""
    return boto3.Session()


def set_defaults(patch: pytest.MonkeyPatch, variables: Mapping[str, str]) -> None:
    for name in variables.keys() - os.environ.keys():
        patch.setenv(name, variables[name])


@contextmanager
def of(project: Project) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        enter(patch)
        with suppress(ConfigError):  # The fixture reports the mistake later, as a test's error.
            set_defaults(patch, TemplateVariables(project, DEFAULT_ENVIRONMENT, emulator.shared().endpoint).values)
        yield


def _divert_earlier_clients(patch: pytest.MonkeyPatch) -> None:
    """Divert to the emulator the calls of clients that were made earlier, and so may hold the user's own keys.

    That happens when another test is the first to import a module that the handlers use. Only the sending is swapped,
    so each client keeps its own hooks and exceptions.
    """
    send = BaseClient._make_request  # type: ignore[attr-defined]
    stand_ins = emulator.EmulatorClients(emulator.shared())

    def diverted(client: Any, operation: Any, request: dict[str, Any], context: Any) -> Any:
        if not _may_hold_real_keys(client):
            return send(client, operation, request, context)
        url = urlsplit(request["url"])
        path = request.get("auth_path") or url.path  # S3 has moved the bucket from the path to the host.
        local = request | {"url": f"{emulator.shared().endpoint}{path}?{url.query}"}
        context.get("signing", {}).pop("region", None)  # The emulator has one region.
        return send(stand_ins(client.meta.service_model.service_name), operation, local, context)

    patch.setattr(BaseClient, "_make_request", diverted)


def _may_hold_real_keys(client: Any) -> bool:
    """Return whether the client could sign as the user. A test's own keys for a local server do not count."""
    credentials = client._request_signer._credentials
    if type(credentials) is not Credentials:  # Reading a role's keys would fetch them.
        return credentials is not None
    is_local = is_loopback(urlsplit(client.meta.endpoint_url).hostname)
    return credentials.access_key != isolation.DUMMY_KEY and not (is_local and credentials.method != "env")
