"""`inbox senders`, which lists, searches and describes the built-in senders."""

import shutil
import textwrap
from collections.abc import Mapping

import click

from webhook_inbox import units
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare import catalogue, templates
from webhook_inbox.tools.cli import options, output

# Longer lines of prose are hard to read, and shorter ones hold only a word or two.
_WIDEST_PROSE = 100
_NARROWEST_PROSE = 30
_LABELS = {
    "name": "Sender",
    "title": "Service",
    "note": "Note",
    "steps": "To set it up",
    "secret": "Signing key",
    "retries": "Retries",
    "catch_up": "Catch-up",
    "batch": "Batches",
    "tenant": "Tenant field",
    "algorithm": "Algorithm",
    "checked_by": "Checked by",
    "signature": "Signature in",
    "timestamp": "Signed time in",
    "signs_url": "Signs the URL",
    "unsigned": "Not covered",
    "window": "Window",
    "identity": "Identity",
    "type": "Type from",
    "evidence": "Kinds of evidence",
    "signature_evidence": "Signature evidence",
    "identity_evidence": "Identity evidence",
}
_WHAT_YES_MEANS = {
    "catch_up": "Built in: the inbox can ask this sender for events that never arrived.",
    "batch": "A batch becomes separate events.",
    "signs_url": "Yes. If a proxy is in front of the inbox, set the source's `url` to what the sender calls.",
}


@click.command()
@click.argument("words", metavar="[NAME or WORDS]", nargs=-1)
@options.json_option
def senders(words: tuple[str, ...], as_json: bool) -> None:
    """Give a sender's name to see where to find its key, how to set it up, how its deliveries are checked and told
    apart, and the evidence for that. Any other words are a search, such as "google" or "jwt".
    """
    entries = catalogue.builtin()
    wanted = " ".join(words)
    name = "-".join(wanted.lower().split())
    found = [entries[name]] if name in entries else _search(wanted)
    if not found:
        raise ConfigError(f'No built-in sender "{wanted}".{suggest(name, entries)} `inbox senders` lists them all.')
    if as_json:
        for entry in found:
            output.emit(_summary(entry) | _details(entry))
    elif len(found) == 1:
        _show(found[0])
    else:
        columns = ("name", "title", "algorithm", "evidence")
        rows = [[summary[each] for each in columns] for summary in map(_summary, found)]
        output.table([each.title() for each in columns], rows)


def _search(text: str) -> list[catalogue.Entry]:
    """Return the senders whose name or title has every word. If there are none, search their whole summaries."""
    entries = catalogue.builtin().values()
    words = text.casefold().split()

    def has_words(*texts: str) -> bool:
        return all(word in " ".join(texts).casefold() for word in words)

    named = [entry for entry in entries if has_words(entry.sender.name, entry.title)]
    return named or [entry for entry in entries if has_words(*_summary(entry).values())]


def _show(entry: catalogue.Entry) -> None:
    """Print all that is known of a sender: under labels on a terminal, and under the names of --json in a pipe."""
    fields = _summary(entry) | _details(entry)
    texts = {field: "yes" if value is True else value for field, value in fields.items() if value}
    if not output.on_terminal():
        output.table((), list(texts.items()))
        return
    texts |= {field: meaning for field, meaning in _WHAT_YES_MEANS.items() if field in texts}
    texts["steps"] = "\n".join(f"{number}. {step}" for number, step in enumerate(entry.steps, 1))
    _print_labelled({label: texts.get(field, "") for field, label in _LABELS.items()})


def _print_labelled(texts: Mapping[str, str]) -> None:
    """Print each text beside its label, wrapped to fit the terminal. An empty text is left out.

    Lines break only at spaces, so that a header's name or a URL can be copied.
    """
    shown = {label: text for label, text in texts.items() if text}
    room = shutil.get_terminal_size().columns - max(map(len, shown)) - len("  ")
    width = max(_NARROWEST_PROSE, min(room, _WIDEST_PROSE))
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    rows: list[list[output.Cell]] = []
    for label, text in shown.items():
        first, *rest = (line for paragraph in text.splitlines() for line in wrapper.wrap(paragraph))
        rows.append([(label, "dim"), first])
        rows.extend(["", line] for line in rest)
    output.table((), rows)


def _summary(entry: catalogue.Entry) -> dict[str, str]:
    return {
        "name": entry.sender.name,
        "title": entry.title,
        "algorithm": entry.sender.algorithm,
        "secret": entry.secret,
        "steps": " ".join(entry.steps),
        "evidence": ", ".join(entry.evidence),
        "retries": entry.retries,
        "unsigned": entry.uncovered,
        "note": entry.note,
    }


def _details(entry: catalogue.Entry) -> dict[str, str | bool]:
    sender = entry.sender
    return {
        "batch": bool(sender.batch),
        "signs_url": sender.signs_url,
        "catch_up": sender.name in VENDORS,
        "checked_by": entry.signed,
        "signature": _signature(sender),
        "timestamp": _quoted(sender.timestamp),
        "type": _quoted(sender.type),
        "window": units.span(sender.window) if sender.timestamp and sender.window else "",
        "identity": entry.identity,
        "tenant": _quoted(sender.tenant),
        "signature_evidence": entry.basis,
        "identity_evidence": f"{entry.id_evidence.capitalize()}. {entry.id_basis}",
    }


def _signature(sender: Sender) -> str:
    """Say where the signature arrives, and how it is written."""
    text = _quoted(sender.signature)
    if sender.prefix:
        text += f", after `{sender.prefix}`"
    if not (sender.uses_token or sender.uses_jwt):
        text += f", in {sender.encoding}"
    return text


def _quoted(fields: str | tuple[str, ...]) -> str:
    return ", else ".join(f"`{field}`" for field in templates.each(fields))
