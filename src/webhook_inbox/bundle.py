"""`python -m webhook_inbox.bundle FUNCTION OUT`, which a project's Makefile runs for `sam build`."""

import argparse
from contextlib import suppress
from pathlib import Path

from webhook_inbox.config import DEFAULT_ENVIRONMENT
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.local import discovery
from webhook_inbox.tools.local.resources import offline_variables
from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.bundle import LIBRARIES, build

parser = argparse.ArgumentParser(prog="python -m webhook_inbox.bundle")
parser.add_argument("function", choices=LIBRARIES)
parser.add_argument("out", help="an empty folder")
arguments = parser.parse_args()
out = Path(arguments.out).resolve()
if out.exists() and any(out.iterdir()):
    parser.error(f"{out} is not empty. Run `sam build`, or name an empty folder.")
try:
    build(Path.cwd(), arguments.function, out, offline_variables(Project(Path.cwd()), DEFAULT_ENVIRONMENT))
except ConfigError as error:
    parser.exit(2, f"{error}\n")
with suppress(OSError):  # A project that cannot be written to can still be deployed.
    discovery.prepare(Path.cwd())
