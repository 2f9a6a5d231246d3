"""`inbox console --local` beside `inbox dev`, both as real processes, while a developer works on the project."""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from tests.support import SHOP
from tests.tools.cli.conftest import invoke
from tests.tools.cli.test_dev import root, start  # noqa: F401
from tests.tools.console.conftest import comes_to_show, on_both_screens

pytestmark = pytest.mark.browser

TOML = SHOP


@contextmanager
def console(*command, **options):
    """Gives its link."""
    arguments = (sys.executable, "-m", "webhook_inbox", "console", "--json", *command)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, **options) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


@on_both_screens
def test_the_console_follows_restarts_edits_and_broken_handlers(page, root, start):  # noqa: F811
    shows = partial(comes_to_show, page)
    dev, handlers = start(), root / "src/processor/handlers.py"
    (root / ".env").write_text("ONLY_IN_DOTENV=1\n")
    handlers.write_text(working := handlers.read_text() + 'os.environ["ONLY_IN_DOTENV"]\n')
    with console("--local") as url:
        page.clock.install()
        page.goto(url)
        shows("#health", "Healthy")
        shows("#end", "inbox send shop --local")

        dev.process.kill()
        dev.process.wait()
        shows("#errors", "inbox dev is not running")
        shows("title", "Health unknown · local")
        start()
        invoke("send", "shop", "--local", "--id", "after-restart")
        shows("#rows", "after-restart")
        shows("title", "Healthy")
        invoke("send", "shop", "--local", "--id", "second")
        shows(".total", "2events")
        start()
        page.reload()
        shows(".total", "2events")

        (root / "inbox.toml").write_text("[sources.shop")
        shows("#errors", "inbox.toml is not valid TOML")
        (root / "inbox.toml").write_text(SHOP + SHOP.replace("shop", "fresh") + 'silence = "1s"\n')
        shows("#problems", "fresh went quiet")
        (root / "inbox.toml").write_text(SHOP + SHOP.replace("shop", "fresh") + "silence = false\n")
        shows("#health", "Healthy")

        handlers.write_text(working + "import no_such_module\n")
        shows("#problems", "No module named 'no_such_module'")
        assert page.locator("#sources .badge").all_text_contents() == ["stuck", "stuck"]
        assert "No module named 'no_such_module'" in invoke("status", "--local", code=1).stdout
        handlers.write_text(working)
        shows("#health", "Healthy")
