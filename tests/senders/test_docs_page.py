"""docs/reference/senders.md ends in a list made from the declarations: `python -m tests.senders.test_docs_page`."""

from pathlib import Path

from webhook_inbox import units
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.senders.declare import catalogue

PAGE = Path(__file__).parents[2] / "docs/reference/senders.md"
MARK = "<!-- The rest is generated: python -m tests.senders.test_docs_page -->\n"


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def id_verdict(entry):
    return "confirmed" if entry.id_confirmed else "unsettled"


def row(name, entry):
    sample = f"`{entry.sample_type}`" if entry.sample_type else "None"
    return [f"[`{name}`](#{name})", entry.title, sample, ", ".join(entry.evidence), id_verdict(entry)]


def section(name, entry):
    sender = entry.sender
    notes = [
        entry.note,
        "A batch becomes separate events." * bool(sender.batch),
        "It signs the URL." * sender.signs_url,
        "It has [catch-up](../how-to/catch-up.md)." * (name in VENDORS),
    ]
    facts = {
        "The key": entry.secret,
        "Retries": entry.retries,
        "Checked by": entry.signed,
        "Not covered": entry.uncovered,
        "Window": units.span(sender.window) if sender.timestamp else "",
        "Identity": entry.identity,
        "Evidence for the signature": entry.basis,
        "Evidence for the identity": f"{entry.id_evidence.capitalize()}. {entry.id_basis}",
    }
    listed = "".join(f"- **{label}:** {text}\n" for label, text in facts.items() if text)
    return f"\n### {name}\n\n{' '.join(filter(None, [f'{entry.title}.', *notes]))}\n\n{listed}"


def generated():
    entries = catalogue.builtin().items()
    index = table(["`sender`", "Service", "A type", "Signature", "Identity"], [row(*item) for item in entries])
    return f"\n## The {len(entries)} built-in senders\n\n{index}" + "".join(section(*item) for item in entries)


def test_the_list_is_current():
    assert PAGE.read_text("utf-8").partition(MARK)[2] == generated()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + generated(), "utf-8")
