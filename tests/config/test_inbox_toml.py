import shutil
from pathlib import Path

import pytest

from tests.support import SHOP
from webhook_inbox.config import load_compiled
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project


@pytest.fixture
def project(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "samconfig.toml", tmp_path)

    def write(text):
        (tmp_path / "inbox.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Project(tmp_path)

    return write


def test_defaults(project):
    shop = project(SHOP).config().sources["shop"]
    assert (shop.paths, shop.silence, shop.retention, shop.max_body) == (("shop",), 86400, 30 * 86400, 4 * 1024**2)


def test_a_source_overrides_the_top_level_and_its_senders_fields(project):
    text = f'retention = "7d"\nmax_body = "1MB"\n{SHOP}retention = "0s"\nsilence = false\nwindow = "10m"'
    shop = project(text).config().sources["shop"]
    assert (shop.retention, shop.max_body, shop.silence, shop.sender.window) == (0, 1_000_000, None, 600)


@pytest.mark.parametrize(
    ("sender", "lines", "days"),
    [
        ("stripe", "", 3),
        ("twilio", "", 3),
        ("paypal", "", 3),
        ("stripe", 'retention = "1d"', 1),
        ("stripe", 'retention = "0s"', None),
        ("stripe", "quarantine = false", None),
        ("stripe", 'quarantine = "30d"', 30),
        ("stripe", 'keep = ["id"]', None),
        ("stripe", 'keep = ["id"]\nquarantine = "2d"', 2),
        ("slack", "", None),
        ("slack", 'quarantine = "1d"', 1),
        ("mailgun", "", None),
        ("telegram", "", None),
        ("postmark", "quarantine = false", None),
    ],
)
def test_refused_requests_are_kept_by_default_only_where_that_is_safe(project, sender, lines, days):
    source = project(f'[sources.a]\nsender = "{sender}"\n{lines}').config().sources["a"]
    assert source.quarantine == (days and days * 86400)


def test_each_environment_has_its_own_values_and_bundles_carry_them_all(project):
    loaded = project(
        f'{SHOP}silence = "6h"\n[sources.shop.env.staging]\nsilence = false\nurl = "https://a.example/x?y"'
    )
    for name, expected in (("staging", (None, "https://a.example/x")), ("production", (21600, None))):
        config = load_compiled(loaded.compiled(), name)
        assert (config.sources["shop"].silence, config.sources["shop"].url) == expected
        assert config.digest() == loaded.config(name).digest()
    assert loaded.config("staging").digest() != loaded.config().digest()


def test_a_file_as_windows_saves_it_and_people_type_it_reads_the_same(project):
    clean = project(f'{SHOP}silence = "90m"\nhours = ["mon-fri 09:00-18:00"]\ntimezone = "Europe/Istanbul"').config()
    typed = '\n[sources.shop]\n\nsender = "Timestamped "\nsilence = "1H 30M"\nhours = "Monday - Fri 9:00 - 18:00"\n'
    assert project((typed + 'timezone = "europe/istanbul"').replace("\n", "\r\n").encode("utf-8-sig")).config() == clean


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[sources.payments]\nsender = "strpe"', ['source "payments"', 'Did you mean "stripe"?']),
        ("[sources.payments]", ["no sender", "inbox senders"]),
        ('[source.payments]\nsender = "stripe"', ['unknown setting "source"', 'Did you mean "sources"?']),
        ('[sources]\nsender = "stripe"', ["[sources.payments]"]),
        ('[sources."a/b"]\nsender = "stripe"', ["lower-case letters"]),
        ('[sources._canary]\nsender = "stripe"', ["lower-case letters"]),
        (SHOP + 'silense = "1h"', ['unknown setting "silense"', 'Did you mean "silence"?']),
        (SHOP + 'secret = "whsec_1"', ["does not belong", "inbox secret set shop"]),
        (SHOP + "silence = 6", ["silence", "a number and a unit"]),
        (SHOP + "silence = true", ["silence", "a number and a unit"]),
        (SHOP + 'silence = "46d"', ["silence", '"45d"']),
        (SHOP + 'retention = "1 month"', ["retention", '"30d"']),
        (SHOP + 'max_body = "6MB"', ["max_body", "Lambda"]),
        (SHOP + "keep = []", ["keep", "ambiguous"]),
        (SHOP + 'quarantine = "31d"', ["quarantine", '"30d"']),
        (SHOP + "quarantine = true", ["quarantine", "a number and a unit"]),
        ('[sources.a]\nsender = "mailgun"\nquarantine = "1d"', ["quarantine", "does not cover the whole body"]),
        ('[sources.a]\nsender = "postmark"\nquarantine = "1d"', ["quarantine", "a token or a password"]),
        (SHOP + 'keep = ["a..b"]', ["keep"]),
        ('[sources.bank]\nsender = "gocardless"\nkeep = ["events.id"]', ["keep", "never matches", 'Write "id"']),
        (SHOP + 'batch = "rows.*"\nmask = ["rows.*.email"]', ["mask", "never matches", 'Write "email"']),
        (SHOP + 'url = "hooks.example.com"', ["url", "https://"]),
        (SHOP + 'path = "in/shop"', ["path", "one path segment"]),
        (SHOP + 'hours = "mon-fri 9-5"\ntimezone = "UTC"', ["hours", "09:00-18:00"]),
        (SHOP + 'hours = "mon-fri 09:00-18:00"', ["need a time zone"]),
        (SHOP + 'timezone = "Istanbul"', ["timezone", "Europe/Istanbul"]),
        (SHOP + 'days_off = ["01/02/2027"]\ntimezone = "UTC"', ["days_off", '"12-25"']),
        (SHOP + '[sources.b]\nsender = "stripe"\naliases = ["shop"]', ['"shop" and "b" share the path "/shop"']),
        (SHOP + "[sources.shop.env.stagin]\nsilence = false", ["env.stagin", 'Did you mean "staging"?']),
        (SHOP + '[sources.shop.env.staging]\nsilence = "soon"', ["in env.staging", "silence"]),
        ("", ["no source", "[sources.payments]"]),
        (SHOP + 'silence =\xa0"1h"', [r"silence =\xa0", "plain spaces"]),
        ("shards = 0\n" + SHOP, ["shards", ">= 1"]),
        ("shards = 65\n" + SHOP, ["shards", "<= 64"]),
        ("colour = 1\n" + SHOP, ['unknown setting "colour"', "sources, senders, "]),
        (SHOP + 'windw = "1m"', ['unknown setting "windw"', 'Did you mean "window"?']),
        (SHOP + 'path = "ping"', ["path", "answers /ping itself"]),
        (SHOP + "path = 7", ['"path"', "Use quotes"]),
        (SHOP + "mask = [7]", ['"mask"', "Use quotes"]),
        (SHOP + 'env = "staging"', ['"env"', "Write a table"]),
        ("senders.acme = 1\n" + SHOP, ['"senders"', "Write a table"]),
        ("[sources.shop]\nsender = \u201cstripe\u201d", ["line 2", "straight quotes"]),
        (SHOP.encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(project, text, expected):
    with pytest.raises(ConfigError, match=r"^inbox\.toml") as raised:
        project(text).compiled()
    assert all(part in str(raised.value) for part in expected), raised.value
