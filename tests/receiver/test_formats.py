import base64
import gzip
import hmac
import json
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace

from tests.support import SHOP, everything_stored, rows, signed, stored
from webhook_inbox import payload
from webhook_inbox.senders import Delivery

TOML = f"""{SHOP}
[sources.mail]
sender = "mailgun"
[sources.bank]
sender = "paytr"
[sources.chat]
sender = "slack"
[sources.queue]
sender = "timestamped"
inner = {{ "message.data" = "base64-json" }}
id = "body:message.data.id"
keep = ["message.data.id"]
"""
FORM = "application/x-www-form-urlencoded"


def labelled(delivery, content_type="application/json", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return replace(delivery, headers=delivery.headers | named | {"content-type": content_type})


def multipart(boundary, file=b"%PDF", **fields):
    parts = {f'name="{name}"': data if isinstance(data, bytes) else data.encode() for name, data in fields.items()}
    parts['name="attachment-1"; filename="a.pdf"'] = file
    start = f"--{boundary}\r\nContent-Disposition: form-data; "
    body = b"".join(f"{start}{head}\r\n\r\n".encode() + data + b"\r\n" for head, data in parts.items())
    return body + f"--{boundary}--\r\n".encode(), f"multipart/form-data; boundary={boundary}"


def post(inbox, body, content_type="application/json", source="shop", **headers):
    return inbox.post(labelled(signed(inbox, body, source), content_type, **headers)).status


def only_payload(inbox, source):
    (event,) = inbox.events(source)
    record = stored(inbox, source, event.id)
    return inbox.engine.operator.store.body(record), record.content_type


def test_gzip_is_stored_inflated_whichever_bytes_were_signed(inbox):
    body = b'{"id":"e1"}'
    before = labelled(signed(inbox, body), content_encoding="gzip")
    assert post(inbox, gzip.compress(body), content_encoding="gzip") == 200
    assert inbox.post(replace(before, body=gzip.compress(body))).status == 200
    assert inbox.post(before).status == 200  # A gateway has inflated it, and left the header.
    assert inbox.post(replace(before, body=gzip.compress(b'{"id":"e2"}'))).status == 401
    assert only_payload(inbox, "shop")[0] == body


def test_a_new_boundary_makes_no_new_event_but_another_file_does(inbox, monkeypatch):
    # An event with no id is known by its signed time too, so all three deliveries are signed for one second.
    now = inbox.clock()
    monkeypatch.setattr(inbox, "clock", lambda: now)
    for boundary, file in (("first", b"a"), ("second", b"a"), ("first", b"b")):
        assert post(inbox, *multipart(boundary, file, note="hello")) == 200
    assert len(rows(inbox)) == 2


@pytest.mark.parametrize("text", [b"Hello", b"not UTF-8: \xe9"])
def test_mailguns_post_with_an_attachment_is_stored_without_its_signature(inbox, text):
    time, secret = str(round(inbox.clock())), inbox.engine.keys("mail")[0].secret
    signature = hmac.new(secret.encode(), f"{time}t1".encode(), "sha256").hexdigest()
    body, content_type = multipart("b", timestamp=time, token="t1", signature=signature, text=text)
    assert inbox.post(Delivery("POST", {"content-type": content_type}, body, "http://127.0.0.1/mail")).status == 200
    assert payload.files(*only_payload(inbox, "mail"))[0].body == b"%PDF"
    assert signature not in everything_stored(inbox)


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-9"])
def test_paytr_may_send_a_turkish_letter(inbox, charset):
    delivery = labelled(inbox.sign("bank"), FORM)
    reason = urlencode({"failed_reason_msg": "Yetersiz bakiye, şimdi"}, encoding=charset)
    assert inbox.post(replace(delivery, body=delivery.body + b"&" + reason.encode())).body == "OK"
    assert payload.parse(*only_payload(inbox, "bank"))["failed_reason_msg"] == "Yetersiz bakiye, şimdi"


def test_paths_reach_into_a_field_that_holds_a_document(inbox):
    data = base64.b64encode(b'{"id":"e1","email":"ada@example.com"}').decode()
    assert post(inbox, {"message": {"data": data}}, source="queue") == 200
    assert [event.id for event in inbox.events("queue")] == ["e1"]
    assert json.loads(only_payload(inbox, "queue")[0]) == {"message": {"data": {"id": "e1"}}}


def test_a_credential_that_cannot_be_found_is_not_stored(inbox):
    assert inbox.post(inbox.sign("chat", body=b'{"token": "planted", ')).status == 415
    assert inbox.post(inbox.sign("chat", body=b'{"text": "cut short", ')).status == 200
    assert "planted" not in everything_stored(inbox)
