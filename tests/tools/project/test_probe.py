"""The probe as the build runs it, on a folder that stands in for a bundle."""

import os
import sys

import pytest

from tests.support import SHOP
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import inspection, probe

TOML = SHOP


@pytest.fixture
def import_with(inbox_project):
    def run(line, *unknown_variables):
        bundle = inbox_project.root
        (bundle / "inbox.json").write_bytes(inbox_project.compiled())
        (bundle / "handlers.py").write_text(f"from webhook_inbox import App, secret\napp = App()\n{line}\n")
        with inspection.offline(os.environ, {}) as env:
            return inspection.run_probe([sys.executable, "-P", probe.__file__, *unknown_variables], bundle, env)

    return run


def test_handlers_that_print_as_they_load_pass(import_with):
    assert import_with("print('loading', secret('key'), end='')") is None


def test_a_failure_after_a_placeholder_is_only_a_doubt(import_with):
    doubt = import_with("int(secret('port'))", "ORDERS_TABLE")
    assert doubt.endswith('could not give them the variable ORDERS_TABLE, the secret "port".')


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("int('a')", r"(?s)do not import from the bundle.*line 3.*ValueError"),
        ("secret('key'); import orders", "No module named 'orders'\nAdd it to src/processor/requirements.txt"),
        ("raise SystemExit(0)", "ended or hung"),
    ],
)
def test_handlers_that_would_not_load_in_lambda_are_refused(import_with, line, message):
    with pytest.raises(ConfigError, match=message):
        import_with(line)
