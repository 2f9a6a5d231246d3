"""Every link within the repository leads somewhere, in a page or in the code, and the README lists every page."""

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


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("\n## The manual")[2]

    assert set(DOCS.rglob("*.md")) - {ROOT / link.path for link in links(table)} == set()
