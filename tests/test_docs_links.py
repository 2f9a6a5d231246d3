"""Every link within the repository leads somewhere, whether a page or the code has it, and the index has every page."""

import re
from functools import cache
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.conftest import ROOT
from tests.test_docs import PAGES

DOCS = ROOT / "docs"
CODE = [
    ROOT / "template.yaml",
    *(file for kind in ("py", "js", "toml") for file in sorted(ROOT.glob(f"src/**/*.{kind}"))),
]
FOLDERS = {"Start here": "docs", "How-to guides": "how-to", "Reference": "reference", "Explanation": "explanation"}


def tokens(text):
    return MarkdownIt().enable("table").parse(text)


def links(text):
    inline = (child for token in tokens(text) for child in token.children or ())
    targets = (urlsplit(target) for each in inline if (target := each.attrs.get("href") or each.attrs.get("src")))
    return [target for target in targets if not target.scheme]


@cache
def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page.read_text("utf-8"))
    headings = (parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    target = page.parent / link.path if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors(target))


def named(file):
    return str(file.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_a_pages_links_lead_to_files_and_headings_that_exist(page):
    assert [link.geturl() for link in links(page.read_text("utf-8")) if not leads_somewhere(page, link)] == []


def test_every_page_that_a_message_an_alarm_or_a_comment_names_exists():
    files = [*CODE, *ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/*.py"), *ROOT.glob("tests/**/*.py")]
    paths = {
        path
        for file in files
        for path in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text("utf-8"))
    }

    assert [path for path in paths if not leads_somewhere(ROOT / "README.md", urlsplit(path))] == []


def test_the_index_has_every_page_in_its_part():
    parts = [part.partition("\n") for part in (DOCS / "README.md").read_text("utf-8").split("\n## ")[1:]]
    listed = {(FOLDERS[title], DOCS / link.path) for title, _, text in parts for link in links(text)}

    pages = set(DOCS.rglob("*.md")) - {DOCS / "README.md"}

    assert [page for page in pages if (page.parent.name, page) not in listed] == []
