"""Connects a function to `inbox dev` under `sam local invoke`, which is the only time that a function imports this.

The function takes its settings from `inbox dev`, and refuses to start without them. The other end of this exchange is
in tools/local/containers.py.
"""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from webhook_inbox.errors import ConfigError
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime import http
from webhook_inbox.senders import Delivery, Reply

Function = Callable[[Any, Any], Any]

# A container calls the developer's machine by this name. samconfig.toml adds it for Docker Engine on Linux.
HOST = "host.docker.internal"
# Podman 4 gives host.docker.internal no address, but all its containers know the developer's machine by this name.
_PODMAN_HOST = "host.containers.internal"
# The address that `inbox dev` gives to containers has this path, followed by a token that is new for each run.
PATH = "/inbox-dev/"
# Requests under this path go to `inbox dev` itself and not to its emulator of AWS. No S3 bucket can have this name.
STEPS = "/_steps/"
# A refused connection is tried again, since `inbox dev` can listen on Podman's bridge only once a container runs.
_TRIES = 12
_PAUSE = 0.25
# The first request times out soon, so that a firewall that drops packets is reported within the receiver's 10 seconds.
_FIRST_TIMEOUT = 5
# Later requests may have to wait while `inbox dev` finishes other work.
_TIMEOUT = 50
_START_IT = "Start `inbox dev` in another terminal, and invoke the function again."
_NOT_ADVERTISED = (
    f"Under `sam local`, a function runs only beside `inbox dev`, so that it cannot reach your AWS account. {_START_IT}"
    " If it is running, add --env-vars .inbox/env.json --add-host host.docker.internal:host-gateway."
)
_NO_ANSWER = (
    "`inbox dev` did not answer ({why}). {start_it} If it is running, add --add-host "
    "host.docker.internal:host-gateway, and check that no firewall keeps containers from this machine."
)


def start(name: str, build: Callable[[], Function]) -> Function:
    """Build the function called `name` with the local inbox's settings, replacing the real AWS keys from SAM."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL", "")
    if not urlsplit(endpoint).path.startswith(PATH):
        raise ConfigError(_NOT_ADVERTISED)
    if _PODMAN_HOST in Path("/etc/hosts").read_text():
        endpoint = endpoint.replace(HOST, _PODMAN_HOST)
    ask = partial(_ask, endpoint, name, random_id())
    variables = ask("variables")
    for variable in list(os.environ):
        is_aws_setting = variable.startswith("AWS_") and not variable.startswith(("AWS_LAMBDA_", "AWS_SAM_"))
        if is_aws_setting or variable in variables["unset"]:
            del os.environ[variable]
    os.environ.update(variables["set"])
    function = build()

    def handler(event: Any, context: Any) -> Any:
        ask("begin", event if name == "processor" else None)
        try:
            reply = function(event, context)
            while batch := ask("next"):
                function(batch, context)
        finally:
            report = ask("end")
        return report or reply

    return handler


def _ask(endpoint: str, function: str, container: str, step: str, event: Any = None) -> Any:
    """Post one step of the exchange to `inbox dev`, and return its reply. Raises ConfigError if that fails."""
    body = json.dumps({"function": function, "container": container, "event": event}).encode()
    timeout = _FIRST_TIMEOUT if step == "variables" else _TIMEOUT
    try:
        reply = _post(Delivery("POST", {}, body, endpoint + STEPS + step), timeout)
    except OSError as error:
        raise ConfigError(_NO_ANSWER.format(why=error, start_it=_START_IT)) from None
    if reply.status == 422:
        raise ConfigError(reply.body)
    if reply.status != 200:
        raise ConfigError(_NO_ANSWER.format(why=f"status {reply.status}", start_it=_START_IT))
    return json.loads(reply.body)


def _post(request: Delivery, timeout: float) -> Reply:
    for _ in range(_TRIES):
        try:
            return http.post(request, timeout)
        except ConnectionRefusedError:
            time.sleep(_PAUSE)
    raise ConnectionRefusedError("nothing listens at its address")
