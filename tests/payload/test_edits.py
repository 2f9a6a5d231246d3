"""`mask` reaches every value that a path names, and neither it nor `keep` changes the rest."""

import json
from urllib.parse import urlencode

import pytest
from hypothesis import given

from tests.payload import test_formats
from tests.payload.test_formats import LINES, multipart
from tests.payload.test_mail import MULTIPART, form
from tests.payload.test_payload import DOCUMENTS, PATHS, seeded
from webhook_inbox.payload import files, keep, mask, parse
from webhook_inbox.payload.content_types import FORM, JSON, XML

CXML = """<?xml version="1.0"?>
<!DOCTYPE cXML SYSTEM "http://127.0.0.1:9/cXML.dtd">
<!-- An order -->
<cXML id='7' by = "ann">
  <a>1</a><note>Do <b>not</b> ship &amp; <![CDATA[<wait>]]></note><a>é</a>
  <mail kind="home">ann@example.com<!-- ann --></mail>
</cXML>
"""


def test_xml_whose_doctype_only_names_a_dtd_is_read():
    assert parse(CXML.encode(), XML)["cXML"]["a"] == ["1", "é"]


@pytest.mark.parametrize(
    ("mark", "codec", "label"),
    [
        ("", "utf-8", "utf-8"),
        ("", "cp1252", "latin1"),
        ("", "utf-8", "unicode"),
        ("", "utf-16-le", "unicode"),
        ("\ufeff", "utf-16-le", "unicode"),
        ("\ufeff", "utf-16-be", "utf-16"),
        ("\ufeff", "utf-8", "nonsense"),
        ("\ufeff", "utf-8", "hex"),
    ],
)
def test_mask_changes_nothing_else_in_xml(mark, codec, label):
    expected = CXML.replace(' kind="home">ann@example.com<!-- ann -->', ">").replace('"ann"', '""')
    masked = mask((mark + CXML).encode(codec), f"{XML}; charset={label}", ["cXML.mail", "cXML.@by"])
    assert masked == (mark + expected).encode(codec)


def test_keep_leaves_xml_in_its_order_and_without_comments():
    kept = keep(CXML.encode(), XML, ["cXML.a", "cXML.note", "cXML.mail.#text"]).decode()
    note = "<note>Do <b>not</b> ship &amp; <![CDATA[<wait>]]></note>"
    assert kept.partition('.dtd">')[2] == f"<cXML><a>1</a>{note}<a>é</a><mail>ann@example.com</mail></cXML>"


def test_texts_that_keep_brings_together_are_still_xml():
    assert parse(keep(b"<a>]]<b>1</b>></a>", XML, ["a.#text"]), XML) == {"a": "]]>"}


@pytest.mark.parametrize("label", [JSON, "", "text/plain"])
def test_json_lines_are_read_under_a_wrong_label(label):
    body = b'{"a": 1} \r\n\r\n{"a": 2}\r\n'
    assert parse(body, label) == [{"a": 1}, {"a": 2}]
    assert parse(mask(body, label, ["*"]), label) == [None, None]
    assert parse(b'[{"a": 1}\n,\n{"a": 2}]', label) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("body", "kind", "blank"),
    [
        (b"a=x%20y~&to=ann&b=%e9&flag\r\n", FORM + "; charset=latin1", b""),
        (b'\xef\xbb\xbf {"to": "ann"} \r\n\r\n{"a": 1}', LINES, b"null"),
        (b'{"to": "ann", "a": "\xe9"}', JSON + "; charset=latin1", b"null"),
    ],
)
def test_mask_changes_no_other_byte(body, kind, blank):
    assert mask(body, kind, ["to"]) == body.replace(b'"ann"' if blank else b"ann", blank)


def test_mask_leaves_the_other_parts_as_they_were_written():
    rest = form({}, (b'name="a"\r\ncontent-TYPE:text/plain', b"1")) + b"The end"
    body = b"A preamble\r\n" + form({"to": b"ann"}).removesuffix(b"--xYzZY--\r\n") + rest
    masked = mask(body, MULTIPART, ["to"])
    assert (masked.startswith(b"A preamble\r\n"), masked.endswith(rest), b"ann" in masked) == (True, True, False)


def test_what_is_left_of_a_form_in_another_charset_is_not_taken_for_utf8():
    kind = FORM + "; charset=gbk"
    assert parse(mask(b"to=%D6%EC&a=%C2%A1", kind, ["to"]), kind) == {"to": "", "a": "隆"}


@seeded
@given(DOCUMENTS, PATHS)
def test_mask_reaches_into_a_string_as_into_the_json_that_it_holds(data, paths):
    inner = json.dumps(data)
    body = json.dumps({"list": [1, "[", inner], "twice": json.dumps({"in": inner}), "other": inner}).encode()
    masked = json.loads(mask(body, JSON, [f"{start}.{path}" for path in paths for start in ("list.2", "twice.in")]))
    expected = mask(inner.encode(), JSON, paths).decode()
    assert masked == {"list": [1, "[", expected], "twice": json.dumps({"in": expected}), "other": inner}


def test_mask_reaches_into_each_string_of_a_list_however_deep():
    text = '{"to": "ann"}'
    for _ in range(8):
        text = json.dumps([1, "plain", text])
        assert b"ann" not in mask(text.encode(), JSON, ["to"])


def test_mask_reaches_into_a_file_that_holds_json_and_removes_one_that_is_broken():
    head = b'name="meta"; filename="blob"\r\nContent-Type: application/json'
    body = form({}, (head, b'{"to": "ann", "n": 1.50}'), (head, b'{"to": "ann'), (b"name=meta; filename=a", b"text"))
    left = [(file.filename, file.body) for file in files(mask(body, MULTIPART, ["meta.to"]), MULTIPART)]
    assert left == [("blob", b'{"to": null, "n": 1.50}'), ("a", b"text")]
    assert files(mask(form({}, (head, b'{"to": "ann"}')), MULTIPART, ["meta.*"]), MULTIPART) == []


ANN = json.dumps({"email": "ann@example.com", "city": "Oslo"})
MARKED = "\ufeff" + ANN


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (json.dumps({"r": [1, MARKED]}), JSON),
        (json.dumps({"r": MARKED}, ensure_ascii=False), JSON),
        (json.dumps({"r": MARKED}).replace("feff", "FEFF"), JSON),
        (json.dumps({"r": json.dumps(MARKED)}), JSON),
        (json.dumps({"r": json.dumps(MARKED, ensure_ascii=False)}), JSON),
        (urlencode({"r": MARKED}), FORM),
        (form({"r": MARKED.encode()}).decode(), MULTIPART),
        (f"<r>{MARKED}</r>", XML),
        (f"<r>&#xFEFF;{ANN}</r>", XML),
        (f"<r>&#65279;{ANN}</r>", XML),
    ],
)
def test_a_byte_order_mark_does_not_hide_the_json_in_a_text_from_mask(body, kind):
    assert b"ann" not in mask(body.encode(), kind, ["r.email"])
    assert mask(body.encode(), kind, ["other.email"]) == body.encode()


@pytest.mark.parametrize("text", [json.dumps(ANN), f"{ANN}\n{ANN}", ANN[:-3], f"[{ANN}"])
def test_a_text_that_only_resembles_json_is_masked_whole_if_a_path_leads_into_it(text):
    fields = {"meta": text, "note": text, "title": "[urgent] {now}"}
    paths = ["meta.email", "title.email"]
    assert parse(mask(json.dumps(fields).encode(), JSON, paths), JSON) == fields | {"meta": None}
    assert parse(mask(urlencode(fields).encode(), FORM, paths), FORM) == fields | {"meta": ""}
    uploads = form({}, *[(f"name={name}; filename=a".encode(), value.encode()) for name, value in fields.items()])
    assert [file.name for file in files(mask(uploads, MULTIPART, paths), MULTIPART)] == ["note", "title"]


@pytest.mark.parametrize("text", [ANN, f" <![CDATA[{ANN}]]> ", ANN.replace('"', "&quot;")])
def test_json_in_an_xml_element_is_masked_whole_if_a_path_leads_into_it(text):
    body = f"<order><meta>{text}</meta><note>{text}</note></order>".encode()
    assert parse(mask(body, XML, ["order.meta.email"]), XML) == {"order": {"meta": None, "note": ANN}}


@pytest.mark.parametrize("text", [ANN, MARKED, ANN[:-3], json.dumps(ANN)])
def test_json_in_an_xml_attribute_is_masked_whole_if_a_path_leads_into_it(text):
    body = f"<order meta='{text}' note='{text}'/>".encode()
    assert parse(mask(body, XML, ["order.@meta.email"]), XML) == {"order": {"@meta": "", "@note": text}}


def test_the_name_that_sendgrid_gives_a_masked_file_goes_with_it():
    names = json.dumps({"attachment1": {"filename": "ann.pdf"}, "attachment2": {"filename": "terms.pdf"}})
    body = multipart(("attachment-info", names), ("attachment1", ("a", b"1")), ("attachment2", ("b", b"2")))
    masked = mask(body, test_formats.MULTIPART, ["attachment1"])
    assert b"ann" not in masked
    assert [file.filename for file in files(masked, test_formats.MULTIPART)] == ["terms.pdf"]
