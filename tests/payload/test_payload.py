import json
from contextlib import suppress
from decimal import Decimal
from urllib.parse import quote, quote_plus, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhook_inbox.payload import Unreadable, check_path, covers, find, keep, mask, parse
from webhook_inbox.payload.content_types import FORM, JSON
from webhook_inbox.payload.forms import MAX_FIELDS
from webhook_inbox.payload.json_text import MAX_DEPTH, children
from webhook_inbox.payload.search import matches

ORDER = (
    b'{"id": 1, "total": 1.50, "big": 1e400, "who": {"mail": "a", "n": 2}, '
    b'"lines": [{"sku": "x", "to": "b"}, {"to": "c"}]}'
)


@pytest.mark.parametrize("content_type", [JSON, FORM, "", "text/plain", "Application/JSON; charset=utf-8"])
@pytest.mark.parametrize("body", [b'{"a": 1}', b'\xef\xbb\xbf\r\n {"a": 1}\r\n'])
def test_json_is_read_whatever_its_label(body, content_type):
    assert parse(body, content_type) == {"a": 1}


def test_forms():
    assert parse(b"a=1&b=x+%C3%A7&a=2&c=\r\n", FORM.upper() + "; charset=utf-8") == {
        "a": ["1", "2"],
        "b": "x ç",
        "c": "",
    }
    assert parse(b"payload=%7B%22a%22%3A1%7D", FORM) == {"a": 1}
    assert parse(b"payload=text", FORM) == {"payload": "text"}


def test_numbers_are_exact():
    assert parse(b"[0.10, 123456789012345678901234567890]", JSON, exact=True) == [
        Decimal("0.10"),
        123456789012345678901234567890,
    ]


def test_half_of_an_emoji_does_not_make_a_body_unreadable():
    assert keep(b'{"a": "\\ud83d", "\\ud83d": 1, "b": 2}', JSON, ["a", "\ud83d"]) == b'{"a":"\\ud83d","\\ud83d":1}'


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b'{"planted', JSON, "not JSON"),
        (b'{"planted": "\xe9"}', JSON, "not UTF-8"),
        (b"payload=%5B%22planted%E9%22%5D", FORM, "not UTF-8"),
        (b"payload=%7Bplanted", FORM, "not JSON"),
        (nested(MAX_DEPTH + 1), JSON, "levels deep"),
        (nested(100_000), JSON, "levels deep"),
        (b"9" * 5000, JSON, "number too long"),
        (b"a&" * MAX_FIELDS, FORM, "10,000 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_body_is_explained_without_being_quoted(body, content_type, cause):
    for read in (parse, lambda *given: keep(*given, ["a"]), lambda *given: mask(*given, ["a"])):
        with pytest.raises(Unreadable, match=cause) as raised:
            read(body, content_type)
        assert "planted" not in str(raised.value)


def test_the_deepest_body_can_be_filtered():
    assert keep(nested(MAX_DEPTH), JSON, ["a"]) == mask(nested(MAX_DEPTH), JSON, ["a"]) == nested(MAX_DEPTH)


def test_find():
    data = {"a": [{"b": 0}], "x.y": {"z": False}, "7": "seven"}
    assert [find(data, path) for path in ("a.0.b", "x.y.z", "7")] == [0, False, "seven"]
    assert [find(data, path) for path in ("a.1", "a.b", "a.-1", "7.0", "x")] == [None] * 5


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["total", "big", "absent"], b'{"total":1.50,"big":1e400}'),
        (["who.n", "id.deeper"], b'{"who":{"n":2}}'),
        (["who"], b'{"who":{"mail": "a", "n": 2}}'),
        (["lines.sku"], b'{"lines":[{"sku":"x"},{}]}'),
        (["lines.*.sku"], b'{"lines":[{"sku":"x"},{}]}'),
        (["lines.1.to"], b'{"lines":[null,{"to":"c"}]}'),
        ([], b"{}"),
    ],
)
def test_keep(paths, expected):
    assert keep(ORDER, JSON, paths) == expected


def test_mask_changes_nothing_else():
    expected = ORDER.replace(b'"a"', b"null").replace(b'"b"', b"null").replace(b'"c"', b"null")
    assert mask(ORDER, JSON, ["who.mail", "lines.to", "absent"]) == expected
    assert mask(b'{"a": 1, "\\u0061": 2}', JSON, ["a"]) == b'{"a": null, "\\u0061": null}'


def test_paths_reach_into_forms():
    body = urlencode([("id", 1), ("to", "a"), ("to", "b"), ("lines[0][sku]", "x"), ("lines[0][to]", "c")]).encode()
    assert parse(keep(body, FORM, ["id", "lines.sku"]), FORM) == {"id": "1", "lines[0][sku]": "x"}
    masked = {"id": "1", "to": ["", ""], "lines[0][sku]": "x", "lines[0][to]": ""}
    assert parse(mask(body, FORM, ["to.*", "lines.*.to"]), FORM) == masked
    assert parse(mask(body, FORM, ["to.1"]), FORM)["to"] == ["a", ""]


def test_paths_reach_into_json_in_a_form():
    wrapped, beside = (urlencode(fields).encode() for fields in ({"payload": ORDER}, {"n": 1, "data": ORDER}))
    assert parse(keep(wrapped, FORM, ["total"]), FORM, exact=True) == {"total": Decimal("1.50")}
    assert parse(mask(wrapped, FORM, ["who"]), FORM)["who"] is None
    assert parse(keep(beside, FORM, ["data.id"]), FORM) == {"data": '{"id":1}'}


@pytest.mark.parametrize(
    ("path", "fix"),
    [("$.a[0].b", '"a.0.b"'), ("a[*].b", '"a.*.b"'), ("/a/b", '"a.b"'), ("a..b", "single dots"), ("a*", "whole step")],
)
def test_a_bad_path_names_the_fix(path, fix):
    with pytest.raises(ValueError, match=r"path|step") as raised:
        check_path(path)
    assert fix in str(raised.value)


def test_covers():
    kept = ["id", "data.object", "lines.*.sku", "tags.name", "one.0.a"]
    inside = ["id", "data", "data.object.id", "lines.0.sku", "lines.sku", "tags.0.name", "tags.*.name", "one.*.a"]
    assert [path for path in inside if not covers(kept, path)] == []
    outside = ["i", "data.other", "lines.0.to", "lines.*.to", "tags.0.to", "tags.*.to", "tags.to"]
    assert [path for path in outside if covers(kept, path)] == []


def encodings(text):
    once = json.dumps({"to": text})
    yield from (once, json.dumps({"to": text}, ensure_ascii=False), once.replace("@", "\\u0040"))
    yield from (json.dumps({"inner": once}), json.dumps(f"Hello,\n{text}."), json.dumps(f"/people/{quote(text)}?a"))
    yield from (urlencode({"a": 1, "to": text}), urlencode({"payload": json.dumps({"inner": once})}))
    yield from (urlencode({"note": f"write to {text}"}), urlencode({"next": "/?to=" + quote_plus(text)}))


@pytest.mark.parametrize(
    ("written", "wanted", "expected"),
    [
        ("Ann@Example.com", "ann@EXAMPLE.com", True),
        ("ann+shop@example.com", " ann+shop@example.com\n", True),
        ("İLKAY.IŞIK@example.com", "ilkay.\u0131ş\u0131k@example.com", True),
        ("cus_12", "cus_12", True),
        ("\U00020bb7@example.com", "\U00020bb7@example.com", True),
        ("+15555550100", "+15555550100", True),
        ("joann@example.com", "ann@example.com", False),
        ("jo.ann@example.com", "ann@example.com", False),
        ("jo+ann@example.com", "ann@example.com", False),
        ("öann@example.com", "ann@example.com", False),
        ("ann@example.com.tr", "ann@example.com", False),
        ("cus_123", "cus_12", False),
        ("cus_12é", "cus_12", False),
        ("anything", " ", False),
        ("o'brien@example.com", "brien@example.com", False),
        ("o\u2019brien@example.com", "brien@example.com", False),
        ("o&#39;brien@example.com", "brien@example.com", False),
        ("o&apos;brien&#64;example.com", "o'brien@example.com", True),
        ("'brien@example.com'", "brien@example.com", True),
        ("&lt;ann&#x40;example.com&gt;", "ann@example.com", True),
        ("ann@example.com&#46;tr", "ann@example.com", False),
        ("ann@example.com&other;", "ann@example.com", True),
        ("Contact-ann@example.com", "ann@example.com", True),
        ("invoice_1001_ann@example.com_copy", "ann@example.com", True),
        ("mary-ann@example.com", "ann@example.com", False),
        ("Mary_Ann@example.com", "ann@example.com", False),
        ("ann@example.com.pdf", "ann@example.com", True),
        ("ann@example.com-2.PDF", "ann@example.com", True),
        ("ann@example.com.tr.pdf", "ann@example.com", False),
        ("ann@example.co-op.org", "ann@example.co", False),
    ],
)
def test_mentions(written, wanted, expected):
    assert [body for body in encodings(written) if mentions(body.encode(), wanted) != expected] == []


def mentions(body, text):
    return any(match.kind != "part" for match in matches(body, "", text))


def test_mentions_in_a_body_that_cannot_be_parsed():
    assert mentions(b'\xe9{"to": "ann@example.com", \\u12 %f', "ann@example.com")


NAMES = st.sampled_from(["a", "b", "0", 'q"', "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(alphabet='a"\\,:]} é', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=10,
)
DOCUMENTS = st.dictionaries(NAMES, VALUES) | st.lists(VALUES, max_size=3)
PATHS = st.lists(st.lists(NAMES | st.just("*"), min_size=1, max_size=3).map(".".join), max_size=3)
seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(DOCUMENTS, st.sampled_from([None, 1]))
def test_spans_agree_with_the_json_library(data, indent):
    text = json.dumps(data, indent=indent)
    expected = data.items() if isinstance(data, dict) else [(str(index), item) for index, item in enumerate(data)]
    assert [(name, json.loads(text[start:end])) for name, start, end in children(text)] == list(expected)


def leaves(data):
    if isinstance(data, dict | list):
        return sum(map(leaves, data.values() if isinstance(data, dict) else data))
    return data is not None


@seeded
@given(DOCUMENTS, PATHS)
def test_keep_and_mask_part_a_body_between_them(data, paths):
    body = json.dumps(data).encode()
    kept, masked = keep(body, JSON, paths), mask(body, JSON, paths)
    assert leaves(json.loads(kept)) + leaves(json.loads(masked)) == leaves(data)
    assert all(find(json.loads(kept), path) == find(data, path) for path in paths)


@seeded
@given(st.binary() | st.text('{}[]",:a1=&%7B\\u').map(str.encode), st.sampled_from([JSON, FORM]), PATHS)
def test_any_body_is_filtered_into_one_that_parses_or_is_unreadable(body, content_type, paths):
    assert not mentions(body, "absent@example.com")
    filtered = []
    with suppress(Unreadable):
        filtered = [keep(body, content_type, paths), mask(body, content_type, paths)]
    for result in filtered:
        parse(result, content_type)
