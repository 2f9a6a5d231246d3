"""What a user's failing test shows."""

import subprocess
import sys

from tests.support import SHOP

TOML = SHOP
HANDLERS = """
import logging, os
from webhook_inbox import App

app = App()
DATABASE = os.environ["DATABASE_URL"]

@app.on("shop")
def fulfil(event):
    logging.getLogger(__name__).info("using %s and %s", DATABASE, os.environ.get("UNDECLARED"))
    event.data["customer"]
"""
USERS_TEST = """
def test_it(inbox):
    assert inbox.send("shop", body={"id": "e1"}).status == "done"
"""


def test_pytests_report_has_the_handlers_traceback_and_log_and_the_handler_has_the_override(inbox_project):
    root, declared = inbox_project.root, "          INBOX_HANDLER_SECRETS:"
    template = (root / "template.yaml").read_text()
    (root / "template.yaml").write_text(
        template.replace(declared, f"          DATABASE_URL: production\n{declared}", 1)
    )
    (root / ".env").write_text("DATABASE_URL=laptop\nUNDECLARED=a real key\n")
    inbox_project.handlers_folder.mkdir(parents=True)
    (inbox_project.handlers_folder / "handlers.py").write_text(HANDLERS)
    (root / "test_it.py").write_text(USERS_TEST)

    report = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=root, capture_output=True, text=True).stdout

    assert "attempt failed: source='shop' id='e1' handler='default' attempt=1\nTraceback (most recent" in report
    assert all(text in report for text in ('event.data["customer"]', "KeyError: 'customer'", "using laptop and None"))
    assert "attempt.py" not in report
