"""Coverage-guided fuzzing of every parser that sees a stranger's or a user's text.

    .venv/bin/uv pip install atheris
    .venv/bin/python -m tests.fuzz -max_total_time=600

Each input changes one part of a sender's correctly signed sample, or is a body that is then signed.
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["webhook_inbox"]):
    from msgspec.structs import replace

    from webhook_inbox import payload, senders, units
    from webhook_inbox.config import Source, inbox_toml
    from webhook_inbox.payload import json_lines, multipart_form, url_form, xml_body  # noqa: F401 - they load lazily
    from webhook_inbox.payload.search import matches
    from webhook_inbox.receiver import gateway
    from webhook_inbox.senders.compose.sign import compose
    from webhook_inbox.senders.declare import catalogue
    from webhook_inbox.senders.verify.keys import generate_key, local_certificates
    from webhook_inbox.tools.local.invocation import event_for

NOW, URL = 1_800_000_000, "https://hooks.example.com/in"
SENDERS = [catalogue.resolve(name, {}, {}) for name in catalogue.builtin()]
KEYS = {sender.name: generate_key(sender) for sender in SENDERS}
SAMPLES = {sender.name: compose(sender, KEYS[sender.name], url=URL, now=NOW) for sender in SENDERS}
CERTIFICATES = local_certificates(list(KEYS.values()))
# Each Content-Type, with the start and the end of a body.
FORMATS = [
    ("application/json", b"", b""),
    ("application/x-www-form-urlencoded", b"", b""),
    ("text/xml", b"<a><b>1</b>", b"</a>"),
    ("multipart/form-data; boundary=b", b"--b\r\nContent-Disposition: form-data; name=a", b"\r\n\r\n{}\r\n--b--"),
]


def receive(sender, delivery):
    source = Source(name="in", sender=sender, paths=("in",), retention=0, max_body=1)
    with suppress(senders.Refused):
        arrived = gateway.delivery_of(event_for(delivery, "http"), source)
        for arrival in senders.receive(sender, arrived, [KEYS[sender.name]], NOW, CERTIFICATES).events:
            f"{arrival.id}{arrival.type}{arrival.headers}".encode()
            assert arrival.occurred_at is None or units.iso(arrival.occurred_at)


def change_a_part(data):
    sender = data.PickValueInList(SENDERS)
    sample = SAMPLES[sender.name]
    part = data.PickValueInList([*sample.headers, "body", "query"])
    keep, skip = data.ConsumeIntInRange(0, 255), data.ConsumeIntInRange(0, 255)
    if part == "body":
        changed = replace(sample, body=sample.body[:keep] + data.ConsumeBytes(4096) + sample.body[keep + skip :])
    elif part == "query":
        changed = replace(sample, query=data.ConsumeUnicode(256))
    else:
        value = sample.headers[part]
        changed = replace(
            sample, headers=sample.headers | {part: value[:keep] + data.ConsumeUnicode(256) + value[keep + skip :]}
        )
    receive(sender, changed)


def sign_a_body(data):
    sender = data.PickValueInList(SENDERS)
    sample, cut = SAMPLES[sender.name].body, data.ConsumeIntInRange(0, 255)
    body = sample[:cut] + data.ConsumeBytes(data.ConsumeIntInRange(0, 255)) + sample[cut:]
    try:
        delivery = compose(sender, KEYS[sender.name], url=URL, now=NOW, body=body)
    except ValueError:  # The signature goes in the body, and this one has no place for it.
        return
    receive(sender, delivery)


def filter_a_body(data):
    content_type, start, end = data.PickValueInList(FORMATS)
    content_type += data.PickValueInList(["", "; charset=latin1", "; charset=gbk", "; charset=unicode"])
    path = data.PickValueInList(["a", "a.b", "*", "charsets", data.ConsumeUnicodeNoSurrogates(4)])
    body = start + data.ConsumeBytes(4096) + end
    matches(body, content_type, path)
    try:
        payload.check_path(path)
        payload.find(payload.parse(body, content_type, exact=True), path)
    except ValueError:
        return
    for edit in (payload.keep, payload.mask):
        payload.parse(edit(body, content_type, [path]), content_type)


def read_a_setting(data):
    read = data.PickValueInList([units.seconds, units.size, inbox_toml.read_openings, inbox_toml.read_day_off])
    with suppress(ValueError):
        read(data.ConsumeUnicode(64))


def one_input(raw):
    data = atheris.FuzzedDataProvider(raw)
    data.PickValueInList([change_a_part, sign_a_body, filter_a_body, read_a_setting])(data)


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
