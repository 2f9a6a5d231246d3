"""Inbound mail as SendGrid and Mailgun post it, and forms as HTTP and mail libraries write them."""

import base64
import hmac
import json
import subprocess
import sys
from email import policy
from email.message import EmailMessage
from urllib.parse import urlencode

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from tests.payload.test_payload import seeded
from tests.support import everything_stored
from webhook_inbox import Event, forward
from webhook_inbox.payload import File, files, keep, mask, parse
from webhook_inbox.payload.content_types import FORM, JSON
from webhook_inbox.payload.search import matches
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.cli import privacy
from webhook_inbox.tools.console.detail import preview

TOML = """
[sources.sendgrid]
sender = "sendgrid-inbound"
keep = ["from", "text"]
[sources.mailgun]
sender = "mailgun"
mask = ["body-mime"]
"""
MULTIPART = "multipart/form-data; boundary=xYzZY"
RAW_MAIL = b"From: ann@example.com\r\n\r\ncaf\xe9"


def form(fields, *parts):
    """`parts` are further ones, each with what follows `form-data; ` in its headers, and its content."""
    named = [(f'name="{name}"'.encode(), value) for name, value in fields.items()]
    start = b"--xYzZY\r\nContent-Disposition: form-data; "
    return b"".join(start + head + b"\r\n\r\n" + value + b"\r\n" for head, value in [*named, *parts]) + b"--xYzZY--\r\n"


def sendgrid(text, label):
    charsets = json.dumps({"from": "UTF-8", "text": label, "html": None}).encode()
    return form({"from": "Zoë".encode(), "text": text, "envelope": b"{}", "charsets": charsets})


@pytest.mark.parametrize(
    ("label", "written", "text"),
    [
        ("windows-874", "สวัสดี".encode("cp874"), "สวัสดี"),
        ("gb2312", "朱镕基".encode("gbk"), "朱镕基"),
        ("GBK", "€😀".encode("gb18030"), "€😀"),
        ("iso-8859-1", b"\x93caf\xe9\x94 \x80\x81", "“café” €\x81"),
        ("latin-1", b"\x80", "€"),
        ("us-ascii", "café".encode(), "café"),
        ("us-ascii", b"caf\xe9", "café"),
        ("ks_c_5601-1987", "똠".encode("cp949"), "똠"),
        ("Shift_JIS", "①髙".encode("cp932"), "①髙"),
        ("iso-2022-jp", "日本語ｶﾅ".encode("iso2022_jp_ext"), "日本語ｶﾅ"),
        ("iso-2022-kr", "안녕".encode("iso2022_kr"), "안녕"),
        ("hz-gb-2312", "你好".encode("hz"), "你好"),
        ("iso-8859-8-i", "שלום".encode("iso8859_8"), "שלום"),
        ("unicode-1-1-utf-7", b"caf+AOk-", "café"),
        ("cp850", b"pidi\xa2", "pidió"),
        ("unicode", b"\xfe\xff\x00\xe9", "é"),
        ("unknown-8bit", "café".encode(), "café"),
        ("unknown-8bit", b"caf\xe9", None),
        ("iso-2022-cn", b"\x1b$)A\x0eDc\x0f", None),
        ("x-user-defined", b"\xe9", None),
        ("utf-7", b"+2D0-", None),
        ("base64", b"\xe9", None),
        ("gb2312", b"\xd6", None),
        ("utf-8", b"caf\xe9", None),
    ],
)
def test_a_field_is_the_right_text_or_none_with_or_without_the_charsets_field(label, written, text):
    body = sendgrid(written, label)
    for each in (body, keep(body, MULTIPART, ["from", "text"]), mask(body, MULTIPART, ["charsets"])):
        data = parse(each, MULTIPART)
        assert (data["from"], data["text"]) == ("Zoë", text)
        assert files(each, MULTIPART) == ([] if text else [File("text", "", f"text/plain; charset={label}", written)])


def test_sendgrids_mail_reaches_the_handler_through_keep(inbox, app):
    seen = []
    app.on("sendgrid", "email.received")(lambda event: seen.append(event.data))
    query = f"token={inbox.engine.keys('sendgrid')[0].secret}"
    for text, label in (("café", "iso-8859-1"), ("日本語", "iso-2022-jp")):
        body = sendgrid(text.encode(label), label)
        inbox.post(Delivery("POST", {"content-type": MULTIPART}, body, "http://127.0.0.1/sendgrid", query))
        inbox.process()
    assert seen == [{"from": "Zoë", "text": "café"}, {"from": "Zoë", "text": "日本語"}]


class Mail(BaseModel):
    subject: str


def test_mailguns_raw_mail_reaches_the_handler_as_bytes_and_is_then_masked(inbox, app):
    seen = []

    @app.on("mailgun")
    def read(event: Event[Mail]):
        seen.append((event.data.subject, event.files))

    time, secret = str(round(inbox.clock())), inbox.engine.keys("mailgun")[0].secret
    signature = hmac.new(secret.encode(), f"{time}t1".encode(), "sha256").hexdigest()
    fields = {"timestamp": time, "token": "t1", "signature": signature, "subject": "Olá", "body-mime": RAW_MAIL}
    inbox.post(Delivery("POST", {"content-type": FORM}, urlencode(fields).encode(), "http://127.0.0.1/mailgun"))
    inbox.process()
    assert seen == [("Olá", [File("body-mime", "", "text/plain", RAW_MAIL)])]
    assert "Ol%C3%A1" in (stored := everything_stored(inbox))
    assert "example.com" not in stored


@pytest.mark.parametrize("attached", [None, {"scan": ("a.pdf", b"%PDF")}])
def test_a_field_that_cannot_be_decoded_keeps_its_bytes_and_hides_nothing(attached):
    fields = {"subject": "Olá", "body-mime": RAW_MAIL}
    request = requests.Request("POST", "http://127.0.0.1/", data=fields, files=attached).prepare()
    body, kind = request.body if attached else request.body.encode(), request.headers["Content-Type"]
    assert parse(body, kind) == json.loads(preview(body, kind)["data"]["text"]) == {"subject": "Olá", "body-mime": None}
    for each in (body, keep(body, kind, ["body-mime"]), mask(body, kind, ["subject"])):
        assert files(each, kind)[-1].body == RAW_MAIL
    assert [match.field for match in matches(body, kind, "ann@example.com")] == ["body-mime"]
    for passed_on in (privacy._contents(kind, body), forward._contents(body, kind)[1]):
        assert base64.b64decode(passed_on["files"][-1]["body_base64"]) == RAW_MAIL
    for path in ("body-mime", "body-mime.inside"):
        assert parse(mask(body, kind, [path]), kind) == {"subject": "Olá", "body-mime": ""}


def test_a_name_is_found_in_a_field_that_decodes_only_in_part():
    body = sendgrid("朱镕基 ".encode("gbk") + b"\xff", "gb2312")
    assert [match.field for match in matches(body, MULTIPART, "朱镕基")] == ["text"]


def test_one_latin1_field_does_not_garble_those_in_utf8():
    assert parse(b"a=%C3%A9&b=%E9", FORM + "; charset=ISO-8859-1") == {"a": "é", "b": "é"}


def test_a_form_in_iso_2022_is_not_taken_for_ascii():
    assert parse(urlencode({"a": "日本"}, encoding="iso2022_jp").encode(), FORM + "; charset=iso-2022-jp") == {
        "a": "日本"
    }


def test_the_console_shows_utf8_as_that_under_another_label():
    assert preview('"é"'.encode(), JSON + "; charset=iso-8859-1")["as_sent"]["text"] == '"é"'


def test_a_field_whose_name_cannot_be_decoded_is_masked_if_it_may_be_the_one():
    assert mask(b"pr%E9nom=Ann&id=1", FORM, ["prénom"]) == b"pr%E9nom=&id=1"


def test_a_part_in_broken_base64_hides_no_other():
    encoded = b"\r\nContent-Transfer-Encoding: base64"
    body = form({}, (b"name=a" + encoded, b"w6k"), (b"name=b" + encoded, b"x"), (b"name=c; filename=c" + encoded, b"y"))
    assert parse(body, MULTIPART) == {"a": "é", "b": None}
    assert files(body, MULTIPART) == [File("c", "c", "application/base64", b"y"), File("b", "", "text/plain", b"x")]


@pytest.mark.parametrize(
    ("written", "filename"),
    [
        (b'"a\r\nb.txt"', "a\r\nb.txt"),
        (b'"a\r\n\r\nb.txt"', "a\r\n\r\nb.txt"),
        (b'"Re\r\nFwd: b.txt"', "Re\r\nFwd: b.txt"),
        (b'"a\nb.txt"', "a\nb.txt"),
        (b'"a\r\n b\r\n\tc.txt"', "a b c.txt"),
        (b'"a \\"b\\"\r\nc.txt"', 'a "b"\r\nc.txt'),
        (b'"folder\\"', "folder\\"),
        ("é.txt".encode(), ""),
    ],
)
def test_no_file_name_makes_an_attachment_vanish(written, filename):
    attachment = (b'name="attachment1"; filename=' + written + b"\r\nContent-Type: text/plain", b'"quoted"\r\n')
    body = form({"subject": b"Hello"}, attachment)
    assert parse(body, MULTIPART) == {"subject": "Hello"}
    for each in (body, keep(body, MULTIPART, ["attachment1"]), mask(body, MULTIPART, ["subject"])):
        assert files(each, MULTIPART) == [File("attachment1", filename, "text/plain", b'"quoted"\r\n')]


def test_sendgrids_files_have_their_true_names_even_after_keep():
    info = json.dumps({"attachment1": {"filename": 'Résumé "final".pdf'}, "attachment2": 7}).encode()
    attached = [(b'name="attachment1"; filename="R?sum?.pdf"', b"1"), (b'name="attachment2"; filename="\xe9"', b"2")]
    body = form({"attachment-info": info, "charsets": b'{"filename": "iso-8859-1"}'}, *attached)
    for each in (body, keep(body, MULTIPART, ["attachment1", "attachment2"])):
        assert [file.filename for file in files(each, MULTIPART)] == ['Résumé "final".pdf', "é"]


@settings(seeded, max_examples=20)
@given(
    st.text("aé語 ;=%'", min_size=1, max_size=90).map("a{}.txt".format),
    st.sampled_from([policy.default, policy.SMTP]),
    st.sampled_from(["8bit", "base64", "quoted-printable"]),
    st.binary(max_size=20),
)
def test_a_form_written_by_the_email_package_is_read(filename, rules, encoding, content):
    message = EmailMessage(policy=rules)
    message.add_attachment("café", disposition="form-data", charset="iso-8859-1", cte=encoding)
    message.add_attachment(content, "text", "csv", disposition="form-data", filename=filename)
    for part, name in zip(message.iter_parts(), ("text", "doc"), strict=True):
        part.set_param("name", name, header="Content-Disposition")
    message.set_boundary("xYzZY")
    body = message.as_bytes().partition(rules.linesep.encode() * 2)[2]
    assert parse(body, MULTIPART)["text"].rstrip() == "café"
    assert files(body, MULTIPART) == [File("doc", filename, "text/csv", content)]


def test_a_body_in_utf8_does_not_load_the_table_of_charsets():
    script = f"""
import sys
from webhook_inbox.payload import parse
parse({sendgrid(b"a", "UTF-8")!r}, {MULTIPART!r})
parse(b"a=%C3%A9", "{FORM}; charset=ISO-8859-1")
parse(b"[]", "{JSON}; charset=ISO-8859-1")
parse(b"<a/>", "text/xml; charset=utf-8")
sys.exit("webencodings" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
