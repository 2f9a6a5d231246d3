"""Every option has its help, and the manual names every command and every check of doctor."""

import re

import click
import pytest

from tests.conftest import ROOT
from webhook_inbox.tools.admin import doctor
from webhook_inbox.tools.cli import SECTIONS, main


def commands(name, parent=main, path="inbox"):
    command = parent.get_command(click.Context(parent), name)
    yield (path := f"{path} {name}"), command
    for child in getattr(command, "commands", ()):
        yield from commands(child, command, path)


EVERY = dict(found for section in SECTIONS.values() for name in section for found in commands(name))


def options_of(command):
    return [each for each in command.params if isinstance(each, click.Option)]


def test_the_page_of_commands_names_each_one():
    table = "".join(re.findall(r"(?m)^\|.*", (ROOT / "docs/reference/cli.md").read_text("utf-8")))
    assert sorted(re.findall("`([a-z-]+)`", table)) == sorted(name for section in SECTIONS.values() for name in section)


@pytest.mark.parametrize("path", EVERY)
def test_every_option_is_explained_in_a_sentence(path):
    assert [each.name for each in options_of(EVERY[path]) if not re.fullmatch(r"[A-Z].+\.", each.help or "")] == []


def test_the_page_defines_every_check_of_doctor():
    words = {*doctor._IN_AWS, *doctor._EVERYWHERE}
    first_cells = "".join(re.findall(r"(?m)^\|[^|]*", (ROOT / "docs/observing.md").read_text("utf-8")))

    assert words - set(re.findall("`([a-z -]+)`", first_cells)) == set()
