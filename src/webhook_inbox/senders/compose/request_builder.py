"""Build a delivery by putting each value where the sender's declaration would read it."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlencode

from webhook_inbox.payload import json_body, multipart_form
from webhook_inbox.payload.content_types import FORM, JSON, MULTIPART, media_type
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.formats import is_form
from webhook_inbox.payload.paths import find, is_index
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import Field, Template, Texts, each, parse_templates
from webhook_inbox.senders.extract.content import content_of, unwrapped
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.types import Delivery, Key
from webhook_inbox.senders.verify.algorithms import encode


@dataclass
class RequestBuilder:
    sender: Sender
    key: Key
    url: str
    query: str
    body: bytes
    content_type: str
    editable: bool  # A body that the caller gave is not rewritten until `unlock` is called.
    headers: dict[str, str] = field(default_factory=dict)
    given: dict[str, str] = field(default_factory=dict)  # The caller's headers outrank all others.
    path: str = ""
    claims: dict[str, Any] = field(default_factory=dict)  # These claims go in a JWT that is sent in a header.
    is_draft: bool = False  # A draft body is plain JSON, whose inner fields are still to be encoded.
    sample_format: str = ""  # The finished draft is converted to this media type, if one is given.

    @property
    def media_type(self) -> str:
        return media_type(self.given.get("content-type", self.content_type))

    def reader(self) -> FieldReader:
        headers = {"content-type": self.content_type, **self.headers, **self.given}
        url = f"{self.url}/{self.path}" if self.path else self.url
        delivery = Delivery(self.sender.methods[0], headers, self.body, url, self.query, path=self.path)
        return FieldReader(self.sender, delivery, self.key, content_of(self.sender, delivery))

    def label(self, texts: Texts, value: str, *, spread: bool = True) -> None:
        """Put an id or a type in the fields of the first template that could give it.

        With `spread`, a value that went in the body also goes in a header, if a later template reads it there.
        """
        placed: set[str] = set()
        for template in parse_templates(texts):
            values = _take_apart(template, value)
            kinds = {place.kind for place in values}
            repeats_the_body = spread and placed == {"body"} and kinds == {"header"}
            if values and (not placed or repeats_the_body):
                placed |= kinds
                for place, text in values.items():
                    self.put(place, text)

    def put(self, place: Field, value: Any, *others: Any) -> None:
        """Set a header, a query parameter or a field of the body. `others` go to a batch's later items."""
        if place.kind == "header":
            text = f"{place.element}={value}" if place.element and not place.element.isdecimal() else str(value)
            name = place.names[0]
            if self.sender.separator and self.headers.get(name):
                text = f"{self.headers[name]}{self.sender.separator}{text}"
            self.headers[name] = text
        elif place.kind == "query":
            self.query = "&".join(filter(None, [self.query, urlencode({place.name: value})]))
        elif place.kind == "route":
            self.path = self.sender.path_for(value)
        elif place.kind == "claim" and self.sender.body_is_jwt:
            data = self.reader().content.data
            has_parent = (name for name in place.names if find(data, name.partition(".")[0]) is not None)
            self.write(_set(data, next(has_parent, place.names[0]).split("."), value))
        elif place.kind == "claim":
            self.claims = _set(self.claims, place.names[0].split("."), value)
        elif place.kind == "body" and place.name and self.editable:
            self._put_in_body(place.name, value, *others)

    def _put_in_body(self, path: str, *values: Any) -> None:
        if self.media_type == MULTIPART and not self.is_draft:
            label = self.given.get("content-type", self.content_type)
            self.body = multipart_form.with_field(self.body, label, path, str(values[0]))
            return
        batch = "" if self.sender.envelope else next(iter(each(self.sender.batch)), "")
        data = self.reader().content.data
        for item, value in enumerate(values):
            steps = [*filter(None, batch.replace("*", str(item)).split(".")), *path.split(".")]
            data = _set(data, steps, value)
        self.write(data)

    def write(self, data: Any) -> None:
        if self.media_type != FORM and not self.media_type.endswith("json"):
            raise ValueError(f"a field would have to be written into {self.media_type}. Give JSON or a form.")
        as_form = self.media_type == FORM and not self.is_draft
        if as_form and not isinstance(data, dict):
            raise ValueError(f"{self.sender.name} sends a form, whose fields have names. Give a JSON object.")
        self.body = (urlencode(data, doseq=True) if as_form else json.dumps(data, separators=(",", ":"))).encode()

    def unlock(self) -> None:
        """Allow the caller's body to be rewritten. Raises Unreadable if it cannot be parsed."""
        if problem := self.reader().content.unreadable:
            raise Unreadable(problem)
        self.editable = True

    def open_inner_fields(self) -> None:
        """Decode the fields that hold documents of their own, so that a value can be put inside one."""
        documents = {path: encoding for path, encoding in self.sender.inner if encoding != "base64"}
        if documents and not self.is_draft:
            self.is_draft = True
            self.write(unwrapped(self.reader().content, documents).data)

    def close_inner_fields(self) -> None:
        """Encode a draft's inner fields again, and convert a sample to the format in which it is sent."""
        if self.is_draft:
            self.is_draft = False
            self.write(json.loads(_wrapped(self.body.decode(), dict(self.sender.inner))))
        if self.sample_format:
            self.body, self.content_type = _in_format(self.body, self.sample_format)


def content_type_of(body: bytes, declared: str) -> str:
    """Guess the Content-Type of a body that the caller gave, from its first bytes."""
    if boundary := re.match(rb"--([\w'()+,./:=?-]+)\r\n", body):
        return f'{MULTIPART}; boundary="{boundary[1].decode()}"'
    if re.match(rb"(\xef\xbb\xbf)?\s*<", body):
        return declared if "xml" in declared else "text/xml"
    return FORM if re.match(rb"[\w%.\[\]-]+=", body) and is_form(body, FORM) else JSON


def _take_apart(template: Template, value: str) -> dict[Field, str]:
    """Return the value of each field that would make `template` give `value`."""
    places = [piece for piece in template if isinstance(piece, Field)]
    pattern = "".join(re.escape(piece) if isinstance(piece, str) else "(.+?)" for piece in template)
    match = re.fullmatch(pattern, value)
    if not match or any(place.filters for place in places):
        return {}
    return dict(zip(places, match.groups(), strict=True))


def _set(node: Any, steps: list[str], value: Any) -> Any:
    """Return `node` with `value` at these steps, making any object or list on the way that is missing."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if is_index(step) and not (isinstance(node, dict) and node):
        items = node if isinstance(node, list) else []
        items += [None] * (int(step) + 1 - len(items))
        items[int(step)] = _set(items[int(step)], rest, value)
        return items
    members = node if isinstance(node, dict) else {}
    return members | {step: _set(members.get(step), rest, value)}


def _wrapped(text: str, inner: dict[str, str]) -> str:
    """Encode the JSON's `inner` fields as the sender would, deepest first. A field that is already text is left."""
    for path in sorted(inner, key=lambda path: -path.count(".")):
        text = json_body.replace_values(text, {path}, partial(_encoded, encoding=inner[path]))
    return text


def _in_format(sample: bytes, media_type: str) -> tuple[bytes, str]:
    """Convert JSON to a form, a multipart form or XML, and return it with its Content-Type.

    A form cannot nest, so nested JSON goes whole in its `payload` field. In a multipart form, a list is a file's name,
    text and type.
    """
    data = json.loads(sample)
    if media_type == FORM:
        is_nested = any(isinstance(value, dict) for value in data.values())
        return urlencode({"payload": sample} if is_nested else data).encode(), FORM
    if media_type != MULTIPART:
        return _as_xml(data).encode(), media_type
    from urllib3 import encode_multipart_formdata

    files = {name: tuple(value) for name, value in data.items() if isinstance(value, list)}
    return encode_multipart_formdata(data | files)


def _encoded(written: str, encoding: str) -> str:
    if written.startswith(('"', "null")):
        return written
    if encoding == "json":
        return json.dumps(written)
    if encoding == "jwt":  # The token can be unsigned, since only the delivery's signature is checked.
        return json.dumps(f"e30.{encode(written.encode(), 'base64url')}.e30")
    if encoding == "base64-xml":
        written = _as_xml(json.loads(written))
    return json.dumps(encode(written.encode(), "base64"))


def _as_xml(document: object) -> str:
    import xmltodict

    if not isinstance(document, dict):
        raise ValueError("a field that holds XML needs one outermost element. Give an object with one member.")
    return xmltodict.unparse(document)
