"""The costliest bodies that fit `max_body`, in a receiver that may use 256 MB."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support import SHOP, send, signed
from webhook_inbox.config.inbox_toml import DEFAULT_MAX_BODY
from webhook_inbox.tools.local.invocation import event_for

TOML = f'{SHOP}[sources.kept]\nsender = "timestamped"\nkeep = ["id"]\n[sources.mail]\nsender = "sendgrid"\n'
CAPPED_RECEIVER = """
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
from webhook_inbox import wiring
from webhook_inbox.aws import clients
clients.RECEIVER.clear()  # The emulator is slower than AWS.
receiver = wiring.receiver(pathlib.Path.cwd())
for line in sys.stdin:
    print(receiver(json.loads(line))["statusCode"], file=sys.stderr)
"""


def filled(item, start=b"[", end=b"]"):
    return start + b",".join([item] * ((DEFAULT_MAX_BODY - len(start + end)) // (len(item) + 1))) + end


def labelled(delivery, header, value):
    return replace(delivery, headers=delivery.headers | {header: value})


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
@pytest.mark.soak
def test_at_and_past_each_limit_the_outcome_is_clear(inbox, inbox_project):
    (inbox_project.root / "inbox.json").write_bytes(inbox_project.compiled())
    entities = b'<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a>&c;</a>'
    parts = b"--b\r\nContent-Disposition:form-data;name=a\r\n\r\n\r\n" * 80_000 + b"--b--"
    cases = [
        (413, labelled(signed(inbox, gzip.compress(bytes(10_000_000)) * 100), "content-encoding", "gzip")),
        (413, labelled(signed(inbox, entities), "content-type", "text/xml")),
        (200, labelled(signed(inbox, filled(b"<b/>", b"<a>", b"</a>")), "content-type", "text/xml")),
        (200, labelled(signed(inbox, parts), "content-type", "multipart/form-data; boundary=b")),
        (200, signed(inbox, filled(b"{}", b'{"id":"tiny objects","a":[', b"]}"))),
        (200, signed(inbox, filled(b"[[]]", b'{"id":"tiny lists","a":[', b"]}"), "kept")),
        (200, signed(inbox, b"[" * DEFAULT_MAX_BODY)),
        (413, signed(inbox, b" " * (DEFAULT_MAX_BODY + 1))),
        (413, inbox.sign("mail", body=filled(b"{}"))),
        (200, inbox.sign("mail", body=[{"sg_event_id": f"{n}", "note": "x" * 350} for n in range(10_000)])),
    ]
    result = subprocess.run(
        [sys.executable, "-c", CAPPED_RECEIVER],
        input="".join(json.dumps(event_for(delivery)) + "\n" for _, delivery in cases),
        cwd=inbox_project.root,
        env=os.environ | inbox.engine.stack.variables(),
        capture_output=True,
        text=True,
    )
    assert result.stderr.split() == [str(status) for status, _ in cases], result.stdout
    assert [(each.status, each.reason) for each in inbox.events("shop")] == [("received", "")] * 4


def test_long_ids_are_hashed_and_stay_apart(inbox, ran):
    for ending in "aba":
        inbox.post(signed(inbox, {"id": "x" * 100_000 + ending}))
    send(inbox, "y" * 256)
    assert [len(event.id) for event in ran] == [64, 64, 256]
