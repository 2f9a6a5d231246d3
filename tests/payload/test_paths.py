"""`mask`, `keep`, `entity` and the check for unmatched paths agree on what a path names, in every format."""

import itertools
import json
import re
from urllib.parse import urlencode
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.payload.test_formats import LINES, MULTIPART, multipart
from tests.payload.test_payload import seeded
from tests.senders.endpoint import NOW, Endpoint
from webhook_inbox import payload
from webhook_inbox.payload import keep, mask, matched_paths, parse
from webhook_inbox.payload.content_types import FORM, JSON, XML

# Each VALUE in a body is given a number of its own, so that it can be told which ones an edit removed.
VALUE = st.just("VALUE")
NAMES = st.sampled_from(["a", "b", "a", "b", "0", "a.b", "a[b]", "a[0][b]", "b[]"])
TAGS = st.sampled_from(["a", "b", "a.b"])
STEPS = st.sampled_from(["a", "b", "a", "b", "*", "0", "1"])
PATHS = st.lists(STEPS, min_size=1, max_size=4).map(".".join)
XML_PATHS = st.lists(STEPS | st.sampled_from(["@a", "#text"]), max_size=4).map(lambda steps: ".".join(["a", *steps]))


def containers(inside):
    return st.lists(inside, min_size=1, max_size=2) | st.dictionaries(NAMES, inside, min_size=1, max_size=3)


def values(depth):
    if not depth:
        return VALUE
    inside = containers(values(depth - 1))
    return VALUE | inside | inside.map(json.dumps)


DOCUMENTS = containers(values(2))
TEXTS = VALUE | containers(values(1)).map(json.dumps)
FIELDS = st.lists(st.tuples(NAMES, TEXTS), min_size=1, max_size=4)
FILES = st.lists(st.tuples(NAMES, st.just(("scan.png", b"VALUE", "image/png"))), max_size=2)


def element(tag, attribute, content):
    attributes = f" a={quoteattr(attribute)}" if attribute else ""
    return f"<{tag}{attributes}>{content}</{tag}>"


def xml(texts, depth=2, tags=st.just("a")):  # noqa: B008
    content = texts.map(escape)
    if depth:
        content |= st.lists(xml(texts, depth - 1, TAGS), min_size=1, max_size=3).map("".join)
    return st.builds(element, tags, st.none() | texts, content)


def numbered(body):
    numbers = itertools.count()
    body = body if isinstance(body, bytes) else body.encode()
    return re.sub(b"VALUE", lambda _: b"VALUE%d" % next(numbers), body)


def cases(bodies, content_type, paths=PATHS):
    return st.tuples(bodies.map(numbered), st.just(content_type), paths)


CASES = {
    "JSON": cases(DOCUMENTS.map(json.dumps), JSON),
    "JSON Lines": cases(st.lists(DOCUMENTS.map(json.dumps), min_size=1, max_size=3).map("\n".join), LINES),
    "form": cases(FIELDS.map(urlencode), FORM),
    "JSON as a form": cases(DOCUMENTS.map(lambda data: urlencode({"payload": json.dumps(data)})), FORM),
    "multipart": cases(st.builds(lambda fields, files: multipart(*fields, *files), FIELDS, FILES), MULTIPART),
    "XML": cases(xml(VALUE), XML, XML_PATHS),
}
XML_WITH_JSON = cases(xml(TEXTS, depth=1), XML, XML_PATHS)


def values_in(body):
    return set(re.findall(r"VALUE\d+", str(body)))


def entity(body, content_type, path):
    return payload.find_id(parse(body, content_type), path, payload.syntax_of(body, content_type))


@pytest.mark.parametrize("name", CASES)
@settings(seeded, max_examples=200)
@given(st.data())
def test_every_reader_of_a_path_names_the_same_values(name, data):
    body, content_type, path = data.draw(CASES[name])
    masked = values_in(body) - values_in(mask(body, content_type, [path]))
    assert values_in(keep(body, content_type, [path])) == masked
    assert matched_paths(body, content_type, [path]) == ({path} if masked else set())
    found = values_in(entity(body, content_type, path))
    assert found <= masked
    if len(masked) == 1 and not payload.files(body, content_type):
        assert found == masked


@seeded
@given(XML_WITH_JSON)
def test_json_in_xml_is_masked_wherever_a_path_names_a_value_in_it(case):
    body, content_type, path = case
    masked = values_in(body) - values_in(mask(body, content_type, [path]))
    assert values_in(entity(*case)) | values_in(keep(body, content_type, [path])) <= masked
    assert masked or not matched_paths(body, content_type, [path])


@pytest.mark.parametrize(
    ("body", "content_type", "path"),
    [
        (b'{"lines": [{"id": "it"}]}', JSON, "lines.id"),
        (b'{"lines": {"x": {"id": "it"}}}', JSON, "lines.*.id"),
        (b'{"data": {"meta": "{\\"id\\": \\"it\\"}"}}', JSON, "data.meta.id"),
        (b'{"order[id]": "it"}', JSON, "order.id"),
        (b"lines[0][id]=it", FORM, "lines.id"),
        (b"tag=it", FORM, "tag.0"),
        (b"<order><line><id>it</id></line></order>", XML, "order.line.0.id"),
        (b"<order><id>it</id></order>", XML, "order.id.#text"),
    ],
)
def test_a_path_that_one_reader_follows_is_followed_by_all(body, content_type, path):
    assert entity(keep(body, content_type, [path]), content_type, path) == "it"
    assert b"it" not in mask(body, content_type, [path])
    assert matched_paths(body, content_type, [path, "absent"]) == {path}


def test_a_path_that_names_several_values_gives_an_id_only_if_they_are_equal_or_it_spells_one_out():
    assert entity(b'{"lines": [{"id": 1}, {"id": 2}]}', JSON, "lines.id") is None
    assert entity(b'{"lines": [{"id": 1}, {"id": null}, {"id": 1}]}', JSON, "lines.id") == 1
    assert entity(b"order[0][id]=1&order[id]=2", FORM, "order.id") == "2"


def test_a_group_of_fields_is_no_id():
    assert entity(b"order[id]=4", FORM, "order") == {"order[id]": "4"}


def test_an_object_in_json_is_not_a_list_of_one():
    assert matched_paths(b'{"line": {"id": 1}}', JSON, ["line.0.id", "line.*.id"]) == set()


def test_keep_stores_no_json_member_whose_name_only_starts_as_the_path_does():
    assert keep(b'{"user": 1, "user.mail": 2, "user[mail]": 3}', JSON, ["user"]) == b'{"user":1}'


def test_keep_drops_a_string_of_json_in_which_a_path_names_nothing():
    body = json.dumps({"a": '{"mail": 1}', "b": ["[x", '{"id": 2, "mail": 3}', "y"]}).encode()
    assert parse(keep(body, JSON, ["a.id", "b.id"]), JSON) == {"b": [None, '{"id":2}', None]}


def test_a_field_with_brackets_is_not_decoded_since_that_would_change_the_id_in_it():
    body = urlencode({"order[meta]": '{"id": 1}'}).encode()
    assert payload.unwrap(body, FORM, {"order.meta": "json"}) == (body, FORM)


def test_a_type_and_a_time_get_the_full_reach_of_a_path_but_an_id_does_not():
    body = [{"id": "e1", "type": "paid", "created": NOW}]
    (event,) = Endpoint("stripe").events(body)
    assert (event.type, event.occurred_at) == ("paid", NOW)
    assert event.id != "e1"
