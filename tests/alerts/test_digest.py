import json

import pytest

from tests.support import SHOP, deliver, failing, minutes, signed, subjects
from webhook_inbox.alerts import topic
from webhook_inbox.tools.admin import keys
from webhook_inbox.units import DAY

NAMES = [f"shop{number:02}" for number in range(12)]
TOML = "".join(f'[sources.{name}]\nsender = "timestamped"\nsilence = "1h"\n' for name in NAMES)


def published(inbox):
    return inbox.engine.emulator.published(inbox.engine.stack.topic)


def test_a_run_sends_one_digest_and_the_fixture_shows_each_message(inbox, app):
    minutes(inbox, 1)
    inbox.clock.offset += 7200
    minutes(inbox, 2)
    [(subject, _)] = published(inbox)
    assert subject == "12 messages, first Problem: shop00 went quiet [local]"
    assert subjects(inbox) == [f"Problem: {name} went quiet" for name in NAMES]
    assert inbox.messages[3].text.startswith("shop03 went quiet")
    assert inbox.messages[3].text.endswith("\n\nStack: local")


@pytest.mark.toml(
    SHOP + 'silence = false\nmask = ["custmer"]\n[sources.spare]\nsender = "timestamped"\nsilence = false'
)
@pytest.mark.parametrize("runs_without_sns", [0, 2])
def test_the_notices_of_every_source_go_in_one_digest_once_sns_takes_it(inbox, ran, runs_without_sns):
    operator = inbox.engine.operator
    deliver(inbox, "e1")
    inbox.post(signed(inbox, {"id": "e2"}, secret="new"))
    inbox.post(signed(inbox, {"id": "e3"}, "spare", secret="a guess"))
    minutes(inbox, 1)
    keys.add(operator, operator.config.source("shop"), "new", {})
    inbox.clock.offset += 2.5 * DAY

    with failing(inbox, "watchdog", "sns"):
        minutes(inbox, runs_without_sns)
    minutes(inbox, 2)

    assert len(published(inbox)) == 1
    assert subjects(inbox) == [
        "Notice: 1 refused delivery to shop was recovered",
        "Notice: refused deliveries to spare will soon be deleted",
        "Notice: a keep or mask path of shop never matches",
    ]


def test_amazon_q_gets_its_own_format_with_no_mention(inbox):
    topic.publish(inbox.engine.operator, topic.Message("Notice", "@here <!channel>"))
    forms = json.loads(published(inbox)[0][1])
    assert forms["default"] == "@here <!channel>\n\nStack: local"
    assert json.loads(forms["https"]) == {
        "version": "1.0",
        "source": "custom",
        "content": {"title": "Notice [local]", "description": "@\u200bhere <\u200b!channel>\n\nStack: local"},
    }


def test_no_digest_passes_the_limit_of_sns(inbox):
    topic.send(inbox.engine.operator, [topic.Message("Notice", '"' * 300_000)] * 100)
    assert max(len(text.encode()) for _, text in published(inbox)) < 256 * 1024
    assert len(inbox.messages) == 100
