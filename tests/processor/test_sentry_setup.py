"""`app.report_to_sentry` without Sentry's SDK. tests/libraries/test_sentry.py has the tests with it."""

import sys

import pytest

from tests.support import SHOP
from webhook_inbox import App
from webhook_inbox.errors import ConfigError

TOML = SHOP


@pytest.fixture(autouse=True)
def without_the_sdk(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentry_sdk", None)


def test_a_missing_sdk_is_named_with_the_file_to_add_it_to():
    with pytest.raises(ConfigError, match=r"Add sentry-sdk to src/processor/requirements\.txt"):
        App().report_to_sentry()


def test_an_app_that_does_not_report_never_imports_the_reporter(inbox, app):
    app.on("shop")(lambda event: 1 / 0)
    assert inbox.send("shop").status == "retrying"
    assert "webhook_inbox.processor.sentry" not in sys.modules
