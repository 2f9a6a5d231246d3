"""The processor of `inbox dev`, in a process of its own: it has dummy AWS keys, and can be started afresh."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from webhook_inbox.errors import ConfigError
from webhook_inbox.runtime.telemetry import Line

_BROKEN = (EOFError, OSError)


class Worker:
    """Starts and calls the child process. The child inherits the environment, which must be isolated already."""

    def __init__(self, root: Path, write: Callable[[Line], None]) -> None:
        self._write = write
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-u", "-P", "-m", __name__, str(theirs.fileno())]
            # Python dates cached bytecode in whole seconds, so it could miss a second save within one second.
            environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
            self._process = subprocess.Popen(command, cwd=root, env=environment, pass_fds=[theirs.fileno()])

    def call(self, request: Any, seconds: float) -> None:
        """Send a request to the child, and pass on its log lines until it has finished.

        Raises ConfigError if the handlers do not load, and ChildProcessError if the child ends or hangs.
        """
        try:
            self._pipe.send(request)
            while self._pipe.poll(seconds):
                match self._pipe.recv():
                    case None:
                        return
                    case str(mistake):
                        raise ConfigError(mistake)
                    case line:
                        self._write(line)
        except _BROKEN:
            pass
        raise ChildProcessError

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def _serve(pipe: Connection) -> None:
    """Run the child process. It receives the configuration and then batches, and sends None when each is done."""
    import logging
    import threading

    from webhook_inbox.aws.clients import Clients
    from webhook_inbox.processor.handler import Processor
    from webhook_inbox.processor.invoke import timeouts, user_code
    from webhook_inbox.processor.invoke.user_code import provide_secrets
    from webhook_inbox.runtime.services import Services
    from webhook_inbox.tools.local.invocation import Invocation
    from webhook_inbox.tools.project import Project, own_code
    from webhook_inbox.tools.project.inspection import load_checked

    sending = threading.Lock()

    def send(message: object) -> None:
        with sending:
            pipe.send(message)

    config, stack, timeout = pipe.recv()
    os.environ.update(stack.variables())
    services = Services(config, stack, Clients(), send)
    provide_secrets(services)
    try:
        user_code.declare(own_code(project := Project(Path.cwd())))
        app = load_checked(project, config)
    except ConfigError as error:
        return send(str(error))
    logging.basicConfig()  # Lambda prints log records too. This does nothing if the handlers have set logging up.
    processor = Processor(services, app)
    while True:
        send(None)
        processor(pipe.recv(), Invocation(timeout))
        timeouts.exit_if_abandoned()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process.
    try:
        _serve(Connection(int(sys.argv[1])))
    except _BROKEN:
        os._exit(0)  # The parent is gone, and a thread that a handler started must not outlive it.
