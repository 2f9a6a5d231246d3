"""Serves the functions that `sam local invoke` runs in containers. The functions' side is runtime/sam_local.py.

The emulator checks no signature, so every request must have this run's token in its path.
"""

import fcntl
import hmac
import json
import os
import secrets
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer

from webhook_inbox.errors import ConfigError
from webhook_inbox.runtime.sam_local import PATH, STEPS
from webhook_inbox.runtime.telemetry import Line
from webhook_inbox.tools.http_server import Application, serve_on
from webhook_inbox.tools.isolation import isolated
from webhook_inbox.tools.local import local_keys
from webhook_inbox.tools.local.engine import Engine
from webhook_inbox.tools.local.resources import TemplateVariables
from webhook_inbox.tools.local.scratch import Scratch, scratch_stack

# Only a deployed stack has these variables, but SAM makes up values for them.
_ONLY_IN_AWS = ("INBOX_RECEIVER", "INBOX_HTTP_API", "INBOX_RESTORED")
# These are the default networks of Docker Engine and Podman. A container's `host-gateway` is our address on them.
_BRIDGES = ("docker0", "podman0", "cni-podman0")
# Podman makes its bridge when a container starts, and removes it when the last one ends.
_LOOK_EVERY = 0.2
# This ioctl asks Linux for an interface's address, which lies at these bytes of the reply.
_SIOCGIFADDR, _ADDRESS = 0x8915, slice(20, 24)


class Containers:
    def __init__(self, engine: Engine, variables: Callable[[], TemplateVariables], ticking: threading.Lock) -> None:
        """`ticking` is held while the watchdog of `inbox dev` runs."""
        self.path = PATH + secrets.token_hex(16)
        self._engine, self._template_variables, self._ticking = engine, variables, ticking
        self._scratches: dict[str, Scratch] = {}
        self._watchdog_until = 0.0

    @property
    def has_watchdog(self) -> bool:
        """Whether a container's watchdog is running. It would skip its run if that of `inbox dev` ran meanwhile."""
        return time.monotonic() < self._watchdog_until

    def application(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        given, rest = environ["PATH_INFO"][: len(self.path)], environ["PATH_INFO"][len(self.path) :]
        if not hmac.compare_digest(given.encode(), self.path.encode()):
            return Response("Forbidden", 403)(environ, start_response)
        if rest.startswith(STEPS):
            return self._answer(rest.removeprefix(STEPS), Request(environ))(environ, start_response)
        # moto reads an object's key from the request's raw target.
        raw = {name: environ[name].removeprefix(self.path) for name in ("RAW_URI", "REQUEST_URI")}
        forwarded = {"PATH_INFO": rest, "HTTP_HOST": self._engine.emulator.endpoint.removeprefix("http://"), **raw}
        return self._engine.emulator.application(environ | forwarded, start_response)

    def _answer(self, step: str, request: Request) -> Response:
        asked = json.loads(request.get_data())
        function, container = asked["function"], asked["container"]
        reply: object = None
        try:
            match step, function:
                case "variables", _:
                    reply = self._variables(function, container, f"http://{request.host}{self.path}")
                case "begin", "processor":
                    template = self._template_variables().template
                    self._scratches[container] = Scratch(self._engine, template, container, asked["event"])
                case "next", "processor":
                    reply = self._scratches[container].next_batch()
                case "end", "processor":
                    scratch = self._scratches.pop(container)
                    reply = scratch.report()
                    scratch.delete()
                case "begin", "watchdog":
                    with self._ticking:  # The time limit covers a container that is killed before it says "end".
                        self._watchdog_until = time.monotonic() + self._engine.timeout("Watchdog")
                case "end", "watchdog":
                    self._watchdog_until = 0
        except ConfigError as error:
            return Response(str(error), 422)
        return Response(json.dumps(reply))

    def _variables(self, function: str, container: str, endpoint: str) -> dict[str, object]:
        stack, declared = self._engine.stack, []
        if function == "processor":
            stack, template = scratch_stack(stack, container), self._template_variables()
            declared = [*template.values, *template.unknown]
        variables = {name: os.environ[name] for name in declared if name in os.environ}
        variables |= isolated({"no_proxy": urlsplit(endpoint).hostname or ""}, endpoint) | stack.variables()
        # Only the receiver gets the example key. With it, a watchdog would readmit what `inbox dev` has refused.
        if function == "receiver":
            variables["INBOX_KEYS"] = local_keys.copy_with_example(self._engine.operator)
        return {"set": variables, "unset": [*declared, *_ONLY_IN_AWS]}


@contextmanager
def serving_on_bridges(application: Application, port: int, write: Callable[[Line], None]) -> Iterator[None]:
    """Listen on each container bridge for as long as it exists, and on no other network.

    Only Linux needs this. Elsewhere containers run in a virtual machine, which forwards their calls to 127.0.0.1.
    """
    stopping = threading.Event()
    follower = threading.Thread(target=_follow_bridges, args=(application, port, write, stopping), daemon=True)
    follower.start()
    try:
        yield
    finally:
        stopping.set()
        follower.join()


def _follow_bridges(
    application: Application, port: int, write: Callable[[Line], None], stopping: threading.Event
) -> None:
    servers: dict[tuple[int, str, str], BaseWSGIServer | None] = {}
    while True:
        present = set() if stopping.is_set() else _bridges()
        for bridge in servers.keys() - present:
            if server := servers.pop(bridge):
                server.shutdown()
        for bridge in present - servers.keys():
            _, name, address = bridge
            try:
                servers[bridge] = serve_on(_listener(name, address, port), application)
            except OSError as error:
                servers[bridge] = None
                mistake = f"Cannot listen on {name}: {error.strerror}. Restart `inbox dev` to use `sam local invoke`."
                write({"message": "containers not served", "mistake": mistake})
        if stopping.is_set() and not servers:
            return
        stopping.wait(_LOOK_EVERY)


def _bridges() -> set[tuple[int, str, str]]:
    """Return the index, name and address of each bridge. A bridge that was made again has a new index."""
    if sys.platform != "linux":
        return set()
    found = set()
    for index, name in socket.if_nameindex():
        if name in _BRIDGES:
            with suppress(OSError), socket.socket() as probe:  # The bridge may have no address yet, or be gone.
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found.add((index, name, socket.inet_ntoa(reply[_ADDRESS])))
    return found


def _listener(name: str, address: str, port: int) -> socket.socket:
    """Listen on one device. An address is not enough, since Linux accepts packets for it from any network."""
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, name.encode())
        listener.bind((address, port))
        listener.listen()
        return listener.dup()
