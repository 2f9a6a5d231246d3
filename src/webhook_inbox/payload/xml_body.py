"""Read and edit XML.

In the value, as xmltodict makes it, an attribute is `@name`, text beside attributes or children is `#text`, and a
repeated element is a list.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

import xmltodict

from webhook_inbox.payload.content_types import BYTE_ORDER_MARKS, charset_of, codec_of, decode, encode_like, mark_of
from webhook_inbox.payload.errors import TooLarge, Unreadable
from webhook_inbox.payload.json_text import MAX_DEPTH, resembles_json
from webhook_inbox.payload.paths import HERE, XML_TEXT, descend, descend_single, find, names_anything

# 4 MB of ordinary XML has about 100,000 elements and attributes. Each costs up to 300 bytes once it is read.
MAX_NODES = 250_000
# A repeated element takes two levels of the value, a list and a dict, and the value must fit in JSON's limit.
MAX_ELEMENT_DEPTH = MAX_DEPTH // 2

_DECLARED = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.:-]{1,40})""")
_QUOTED = r""""[^"]*+"|'[^']*+'"""
_REMARK = r"<!--.*?-->|<\?.*?\?>"
# This pattern matches a DOCTYPE that only names a DTD, as cXML's does. Group 1 is all that comes before it.
_BARE_DOCTYPE = re.compile(rf"""((?:\s++|{_REMARK})*+)<!DOCTYPE(?:[^"'\[>]++|{_QUOTED})*+>""", re.DOTALL)
# The next two patterns are used only on text that expat has found to be well formed.
_TOKEN = re.compile(rf"""{_REMARK}|<!\[CDATA\[.*?]]>|<([^\s>/!]*+)(?:[^"'>]++|{_QUOTED})*+>|[^<]++""", re.DOTALL)
_ATTRIBUTE = re.compile(rf"(\s++([^\s=]++)\s*+=\s*+)({_QUOTED})|\s++")
_MAY_HOLD_JSON = re.compile(r"[\[{]|&#")


@dataclass(slots=True)
class _Element:
    """An element as it was written, so that an edit leaves the rest of the document alone."""

    name: str
    start: str
    content: "list[str | _Element]" = field(default_factory=list)
    end: str = ""


def parse(body: bytes, content_type: str, exact: bool = False) -> Any:
    text = _text(body, content_type).lstrip()
    # With the DOCTYPE in place, expat would silently skip any entity that the DTD might define.
    if doctype := _BARE_DOCTYPE.match(text):
        text = doctype[1] + "\n" * doctype[0].count("\n", doctype.end(1)) + text[doctype.end() :]
    try:
        _check(text)
        return xmltodict.parse(text)
    except expat.ExpatError as error:
        where = f"line {error.lineno}, column {error.offset + 1}"
        raise Unreadable(f"the body is not XML: {expat.ErrorString(error.code)} ({where})") from None


def as_json(body: bytes, content_type: str) -> str:
    return json.dumps(parse(body, content_type), ensure_ascii=False)


def keep(body: bytes, content_type: str, paths: set[str]) -> bytes:
    pieces = []
    for each in _document(body, content_type):
        if isinstance(each, _Element):
            pieces.append(_kept(each, descend(paths, each.name, in_list=False)) or _emptied(each))
        elif each.startswith(("<?xml", "<!DOCTYPE")):
            pieces.append(each)
    return encode_like(body, "".join(pieces), _charset(body, content_type))


def mask(body: bytes, content_type: str, paths: set[str]) -> bytes:
    masked = "".join(
        _masked(each, descend(paths, each.name, in_list=False)) if isinstance(each, _Element) else each
        for each in _document(body, content_type)
    )
    return body if masked == _text(body, content_type) else encode_like(body, masked, _charset(body, content_type))


def _text(body: bytes, content_type: str) -> str:
    return decode(body.removeprefix(mark_of(body)), _charset(body, content_type))


def _charset(body: bytes, content_type: str) -> str:
    """Return the charset in RFC 7303's order: the byte-order mark's, the header's, or else the document's own."""
    if mark := mark_of(body):
        return BYTE_ORDER_MARKS[mark]
    charset = charset_of(content_type)
    if not charset and (declared := _DECLARED.match(body)):
        charset = declared[1].decode()
    # .NET declares UTF-16 in documents that it then sends as UTF-8. In UTF-16, each "<" has a zero byte.
    return "" if codec_of(charset).startswith("utf-16") and b"\0" not in body else charset


def _check(text: str) -> None:
    """Refuse a DTD, where entities are defined, or a document past a limit, before any value is built."""
    depth = nodes = 0

    def start(_: str, attributes: list[str]) -> None:
        nonlocal depth, nodes
        depth, nodes = depth + 1, nodes + 1 + len(attributes) // 2
        if depth > MAX_ELEMENT_DEPTH:
            raise TooLarge(f"the XML is nested more than {MAX_ELEMENT_DEPTH} levels deep")
        if nodes > MAX_NODES:
            raise TooLarge(f"the XML has more than {MAX_NODES:,} elements and attributes")

    def end(_: str) -> None:
        nonlocal depth
        depth -= 1

    def doctype(*_: object) -> None:
        raise Unreadable("the XML has a DOCTYPE with declarations of its own, which is never read")

    parser = expat.ParserCreate()
    parser.ordered_attributes = True
    parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = start, end, doctype
    parser.Parse(text, True)


def _document(body: bytes, content_type: str) -> list[str | _Element]:
    """Return the root element and the text around it, as they were written."""
    parse(body, content_type)
    opened = [_Element("", "")]
    for token in _TOKEN.finditer(_text(body, content_type)):
        if token[0].startswith("</"):
            opened.pop().end = token[0]
        elif token[1]:
            opened[-1].content.append(element := _Element(token[1], token[0]))
            if not token[0].endswith("/>"):
                opened.append(element)
        else:
            opened[-1].content.append(token[0])
    return opened[0].content


def _reaches(paths: set[str], name: str) -> bool:
    """Return whether a path ends at the attribute or the text that has this name."""
    return bool(descend_single(paths, name) & {HERE, XML_TEXT})


def _reaches_text(element: _Element, paths: set[str]) -> bool:
    return bool(paths & {HERE, XML_TEXT}) if _is_plain(element) else _reaches(paths, XML_TEXT)


def _is_plain(element: _Element) -> bool:
    """Return whether the element has neither attributes nor children, so that its value is its text."""
    return "=" not in element.start and all(isinstance(each, str) for each in element.content)


def _is_remark(piece: str | _Element) -> bool:
    """Return whether the piece is a comment or a processing instruction."""
    return isinstance(piece, str) and piece.startswith(("<!--", "<?"))


def _children(element: _Element, paths: set[str]) -> Iterator[tuple[str | _Element, set[str], bool]]:
    """Yield each piece of the content, with what is left of `paths` in it, and whether it is an item of a list."""
    totals = Counter(each.name for each in element.content if isinstance(each, _Element))
    seen = Counter[str]()
    for each in element.content:
        if isinstance(each, str):
            yield each, set(), False
        elif totals[each.name] == 1:
            yield each, descend_single(paths, each.name), False
        else:
            in_list = descend(paths, each.name, in_list=False)
            yield each, descend(in_list, str(seen[each.name]), in_list=True), bool(in_list)
            seen[each.name] += 1


def _kept(element: _Element, paths: set[str]) -> str:
    """Return the element with only `paths` in it, or "" if they leave nothing of it."""

    def attribute(found: re.Match[str]) -> str:
        name = found[2]
        # Namespaces are always kept, because the prefixes of the names that stay would mean nothing without them.
        if name and (name.startswith("xmlns") or _reaches(paths, f"@{name}")):
            return found[0]
        return ""

    keeps_text = _reaches_text(element, paths)
    pieces = []
    for each, left, is_item in _children(element, paths):
        if isinstance(each, _Element):
            if left and (kept := _kept(each, left)):
                pieces.append(kept)
            elif is_item:
                pieces.append(_emptied(each))  # An empty item stays, so that the indexes of the others do not shift.
        elif keeps_text and not _is_remark(each):
            # Two texts that come to stand together must not spell "]]>".
            pieces.append(each if each.startswith("<") else each.replace(">", "&gt;"))
    start = _ATTRIBUTE.sub(attribute, element.start)
    content = "".join(pieces)
    was_empty = _is_plain(element) and all(_is_remark(each) or str(each).isspace() for each in element.content)
    if content or "=" in start or was_empty:
        return start + content + element.end
    return ""


def _masked(element: _Element, paths: set[str]) -> str:
    def attribute(found: re.Match[str]) -> str:
        if not found[2] or len(found[3]) == 2:
            return found[0]
        name = f"@{found[2]}"
        if _reaches(paths, name) or _names_inside(f"<a b={found[3]}/>", descend_single(paths, name), "a.@b"):
            return f'{found[1]}""'
        return found[0]

    if HERE in paths:
        return _emptied(element) if element.content or "=" in element.start else element.start + element.end
    masks_text = _reaches_text(element, paths) or _leads_into_json(element, paths)
    pieces = []
    for each, left, _ in _children(element, paths):
        if isinstance(each, _Element):
            pieces.append(_masked(each, left))
        elif each.isspace() or not masks_text:
            pieces.append(each)
    return _ATTRIBUTE.sub(attribute, element.start) + "".join(pieces) + element.end


def _leads_into_json(element: _Element, paths: set[str]) -> bool:
    """Return whether a path may name a value in JSON that is the element's text. Such a text is masked whole."""
    if all(path.startswith("@") for path in paths):
        return False
    pieces = [each for each in element.content if isinstance(each, str)]
    text = "".join(piece.removeprefix("<![CDATA[") for piece in pieces)
    if resembles_json(re.sub("&(?:quot|#34|#x22);", '"', text)):
        return True
    in_text = paths if _is_plain(element) else descend_single(paths, XML_TEXT)
    # A comment between the pieces stands for each child, so that two pieces cannot come to spell "]]>".
    return _names_inside(f"<a>{'<!---->'.join(pieces)}</a>", in_text, "a")


def _names_inside(document: str, paths: set[str], place: str) -> bool:
    """Return whether `paths` may name a value in JSON that is the text at `place` in a small XML document."""
    if not paths or not _MAY_HOLD_JSON.search(document):
        return False
    text = find(xmltodict.parse(document), place) or ""
    return resembles_json(text) or names_anything(text, paths)


def _emptied(element: _Element) -> str:
    return f"<{element.name}>{element.end}" if element.end else f"<{element.name}/>"
