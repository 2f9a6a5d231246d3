"""A function with `@app.catch_up` and a source's `catch_up` table need each other."""

import json
import subprocess
import sys
import tomllib

import pytest

from tests.support import SHOP
from webhook_inbox import App
from webhook_inbox.config import inbox_toml
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import probe
from webhook_inbox.tools.project.checks import check

TOML = SHOP
TABLE = "\n[sources.shop.catch_up]\n"


def checked(toml, *listed):
    app, environments = App(), inbox_toml.read(tomllib.loads(SHOP + toml))
    for source in listed:
        app.catch_up(source)(lambda since, until: [])
    for config in environments.values():
        check(app, config, environments.values())
    return {name: bool(config.source("shop").catch_up) for name, config in environments.items()}


@pytest.mark.parametrize(
    ("toml", "listed", "message"),
    [
        ("", ["shop"], r"would never run. Add the line \[sources.shop.catch_up\]"),
        (TABLE, [], "not built in for timestamped. Write a function"),
        (TABLE, ["shop", "shpo"], 'no source "shpo". Did you mean "shop"'),
        (TABLE, ["shop", "shop"], "two functions"),
        ("catch_up = true", ["shop"], 'source "shop": catch_up: write a table'),
    ],
)
def test_a_mistake_is_named_with_its_fix(toml, listed, message):
    with pytest.raises(ConfigError, match=message):
        checked(toml, *listed)


def test_an_environment_may_go_without():
    toml = f"{TABLE}[sources.shop.env.staging]\ncatch_up = false"
    assert checked(toml, "shop") == {"default": True, "staging": False}


def test_the_builds_probe_refuses_a_function_with_no_table(inbox_project):
    bundle = inbox_project.root
    (bundle / "inbox.json").write_bytes(inbox_project.compiled())
    (bundle / "handlers.py").write_text('from webhook_inbox import App\napp = App()\napp.catch_up("shop")(print)')
    done = subprocess.run([sys.executable, "-P", probe.__file__], cwd=bundle, capture_output=True, text=True)
    assert "would never run" in json.loads(done.stdout)["error"]


def test_an_async_listing_is_refused():
    async def listing(since, until):
        yield {}

    with pytest.raises(ConfigError, match="not async"):
        App().catch_up("shop")(listing)
