"""Part of docs/reference/cli.md is the commands' own help. `python -m tests.tools.cli.test_reference` writes it."""

import inspect
import re

import click
import pytest

from tests.conftest import ROOT
from webhook_inbox.tools.admin import doctor
from webhook_inbox.tools.cli import SECTIONS, main, options

PAGE = ROOT / "docs/reference/cli.md"
BLOCK = re.compile(r"(?s)(<!-- Generated from --help: ([^>]+) -->\n).*?(<!-- End of generated text -->)")
SHARED = {
    "Target options": options.on_stack,
    "Filters": options.together(options.filter_options, options.window_options),
}


def commands(name, parent=main, path="inbox"):
    command = parent.get_command(click.Context(parent), name)
    yield (path := f"{path} {name}"), command
    for child in getattr(command, "commands", ()):
        yield from commands(child, command, path)


EVERY = dict(found for section in SECTIONS.values() for name in section for found in commands(name))


def options_of(command):
    return [each for each in command.params if isinstance(each, click.Option)]


def markdown(text):
    """Options, variables and calls go in backticks, where they are not already."""
    code = r"`[^`]*`|(?<![\w-])--[a-z-]+|INBOX_SECRET_<SOURCE>|secret\([^)]*\)|event\.once|\"\*\"|salt=VALUE"
    return re.sub(code, lambda found: f"`{found[0].strip('`')}`", " ".join(text.split()))


def bullets(command):
    records = (each.get_help_record(click.Context(command)) for each in options_of(command))
    defaults = {r"\[default: ([^];]+)[^]]*\]": r"The default is \1.", r"\[required\]": "It is required.", r"\[.*\]": ""}
    for names, text in records:
        for pattern, sentence in defaults.items():
            text = re.sub(pattern, sentence, text)
        yield f"- `{names}`: {markdown(text)}"


def shared(title):
    return list(bullets(click.command()(SHARED[title](lambda **_: None))))


def described(path, command):
    paragraphs = [markdown(text) for text in inspect.cleandoc(command.help).split("\n\n") if text.strip()]
    if isinstance(command, click.Group):
        return [f"### {path}", *paragraphs]
    own, pieces = list(bullets(command)), command.collect_usage_pieces(click.Context(command))[1:]
    pieces += [f"{each.opts[0]} {each.metavar}" for each in options_of(command) if each.required]
    for title in SHARED:
        if set(shared(title)) <= set(own):
            own = [line for line in own if line not in shared(title)]
            pieces.append(f"[{title.upper()}]")
    heading = f"{'#' * (2 + path.count(' '))} {path}"
    return [heading, f"`{' '.join(filter(None, [path, *pieces]))}`", *paragraphs, "\n".join(own)]


def generated(title):
    if title in SHARED:
        return ["\n".join(shared(title))]
    return [part for name in SECTIONS[title] for found in commands(name) for part in described(*found) if part]


def current():
    def block(found):
        return found[1] + "".join(f"\n{part}\n" for part in generated(found[2])) + "\n" + found[3]

    return BLOCK.sub(block, PAGE.read_text("utf-8"))


def test_the_page_has_every_commands_current_help():
    assert {title for _, title, _ in BLOCK.findall(current())} == {*SECTIONS, *SHARED}
    assert PAGE.read_text("utf-8") == current(), "Run python -m tests.tools.cli.test_reference"


@pytest.mark.parametrize("path", EVERY)
def test_every_option_is_explained_in_a_sentence(path):
    assert [each.name for each in options_of(EVERY[path]) if not re.fullmatch(r"[A-Z].+\.", each.help or "")] == []


def test_the_page_defines_every_check_of_doctor():
    words = {*doctor._IN_AWS, *doctor._EVERYWHERE}

    assert words - set(re.findall(r"(?m)^- `([a-z -]+)`:", PAGE.read_text("utf-8"))) == set()


if __name__ == "__main__":
    PAGE.write_text(current(), "utf-8")
