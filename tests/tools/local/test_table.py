"""Sends the same requests to the emulated table and to moto, and compares their answers.

tests/proof/test_model.py does the same with the requests of whole flows. Where moto differs from what AWS documents,
the table follows AWS:

- A page that reaches its limit names a next page, even if that is empty. moto looks ahead.
- An item may have 400 KB. moto's limit is a few kilobytes lower.
- Writing an equal item puts nothing on the stream, and an update that creates an item puts one record there.

The table and moto both differ from AWS in these ways, on which the inbox does not depend:

- A number is returned as it was written, where AWS trims its zeros.
- A transaction that is repeated with the same ClientRequestToken is judged again.
- A scan has a fixed order, and a page of 1 MB ends at a slightly different item.
"""

import pytest
from botocore.exceptions import ClientError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.conftest import ROOT
from webhook_inbox.aws.clients import error_code
from webhook_inbox.aws.dynamodb.attributes import key
from webhook_inbox.tools.local import emulator
from webhook_inbox.tools.local.resources import TABLE, properties, shape
from webhook_inbox.tools.project import Project

SHAPE = shape(properties(Project(ROOT).template(), "Table"))
MOTOS_TABLE = "in-moto"
KEY = key("a")
SCAN = "scan", {"ConsistentRead": True}


def typed(tag, *values):
    return st.sampled_from([{tag: value} for value in values])


def values(**strategies):
    return st.fixed_dictionaries({f":{name}": each for name, each in strategies.items()})


def request(**parameters):
    """Each parameter is a strategy or a constant."""
    return st.fixed_dictionaries(
        {name: each if isinstance(each, st.SearchStrategy) else st.just(each) for name, each in parameters.items()}
    )


texts, numbers = typed("S", "a", "b", "é"), typed("N", "1", "2", "10", "2.5")
lists = st.builds(lambda entries: {"L": entries}, st.lists(texts, max_size=3))
keys = st.builds(key, st.sampled_from("ab"), st.sampled_from(["-", "job#a"]))
fields = st.fixed_dictionaries(
    {},
    optional={
        "rev": texts,
        "v": numbers | texts,
        "size": numbers,
        "offered": lists,
        "body": typed("B", b"\xff\x00"),
        "since": numbers,
        "type": texts,
    },
)
index_keys = st.fixed_dictionaries({"due_pk": typed("S", "0"), "timeline_pk": typed("S", "0")})
places = st.fixed_dictionaries({}, optional={"due_sk": texts, "timeline_sk": numbers})
items = st.builds(lambda a, b, c, d: a | b | c | d, keys, fields, index_keys, places)
puts = st.one_of(
    request(Item=items),
    request(
        Item=items,
        ConditionExpression="attribute_not_exists(pk) OR rev = :new",
        ExpressionAttributeValues=values(new=texts),
    ),
    request(
        Item=items,
        ConditionExpression="rev = :old OR rev = :new",
        ExpressionAttributeValues=values(old=texts, new=texts),
    ),
)
updates = st.one_of(
    request(
        Key=keys,
        UpdateExpression="SET id = if_not_exists(id, :id), v = :v",
        ConditionExpression="attribute_not_exists(v) OR v = :v",
        ExpressionAttributeValues=values(id=texts, v=numbers),
        ReturnValues="ALL_NEW",
    ),
    request(
        Key=keys,
        UpdateExpression="SET rev = :rev ADD requests :one, #size :size",
        ConditionExpression="(attribute_not_exists(requests) OR requests < :most) "
        "AND (attribute_not_exists(#size) OR #size <= :room)",
        ExpressionAttributeNames={"#size": "size"},
        ExpressionAttributeValues=values(
            rev=texts, one=typed("N", "1"), size=typed("N", "1", "8"), most=numbers, room=numbers
        ),
    ),
    request(
        Key=keys,
        UpdateExpression="SET offered = list_append(if_not_exists(offered, :none), :new)",
        ConditionExpression="since > :now AND "
        "(attribute_not_exists(offered) OR (size(offered) < :most AND NOT contains(offered, :secret)))",
        ExpressionAttributeValues=values(none=typed("L", []), new=lists, now=numbers, most=numbers, secret=texts),
    ),
)
writes = st.one_of(
    st.tuples(st.just("put_item"), puts.map(lambda put: put | {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"})),
    st.tuples(st.just("update_item"), updates),
    st.tuples(st.just("delete_item"), request(Key=keys)),
    st.tuples(st.just("transact_write_items"), st.lists(puts, min_size=1, max_size=3)),
)


def between(index, bounds):
    ordered = st.lists(bounds, min_size=2, max_size=2).map(
        lambda pair: sorted(pair, key=lambda bound: bound.get("S") or float(bound["N"]))
    )
    return request(
        IndexName=index,
        KeyConditionExpression=f"{index}_pk = :pk AND {index}_sk BETWEEN :low AND :high",
        ExpressionAttributeValues=ordered.map(lambda pair: {":pk": {"S": "0"}, ":low": pair[0], ":high": pair[1]}),
        ScanIndexForward=st.booleans(),
        Limit=st.integers(1, 3),
    )


partitions = request(
    KeyConditionExpression="pk = :pk",
    ExpressionAttributeValues=values(pk=texts),
    ScanIndexForward=st.booleans(),
    ConsistentRead=True,
)
batches = st.lists(keys, min_size=1, max_size=3)
projection = {"ProjectionExpression": "pk, sk, #type", "ExpressionAttributeNames": {"#type": "type"}}
reads = st.one_of(
    st.tuples(st.just("get_item"), request(Key=keys, ConsistentRead=True)),
    st.tuples(st.just("batch_get_item"), request(Keys=batches, ConsistentRead=True)),
    st.tuples(st.just("batch_get_item"), request(Keys=batches, ConsistentRead=True, **projection)),
    st.tuples(st.just("query"), partitions | between("due", texts) | between("timeline", numbers)),
)


def new_tables():
    emulator.shared().reset()
    client = emulator.EmulatorClients(emulator.shared())("dynamodb")
    for name in (TABLE, MOTOS_TABLE):
        client.create_table(TableName=name, **SHAPE)
    return client


@pytest.fixture
def client():
    return new_tables()


def in_order(found):
    return sorted(found, key=lambda item: (item["pk"]["S"], item["sk"]["S"]))


def answer(client, table, operation, parameters):
    """Make the request, and return all that the inbox could read of the reply or the error."""
    try:
        match operation:
            case "transact_write_items":
                client.transact_write_items(TransactItems=[{"Put": put | {"TableName": table}} for put in parameters])
                return None
            case "batch_get_item":
                return in_order(client.batch_get_item(RequestItems={table: parameters})["Responses"][table])
            case "query" | "scan":
                pages = client.get_paginator(operation).paginate(TableName=table, **parameters)
                found = [item for page in pages for item in page["Items"]]
                # Items with equal sort keys may come in any order.
                order = f"{parameters['IndexName']}_sk" if "IndexName" in parameters else "sk"
                return in_order(found), [item[order] for item in found if operation == "query"]
        reply = getattr(client, operation)(TableName=table, **parameters)
        return reply.get("Item") or reply.get("Attributes") or None
    except ClientError as error:
        reasons = [each["Code"] for each in error.response.get("CancellationReasons", ())]
        return error_code(error), reasons, error.response.get("Item")


def assert_same_answers(client, steps):
    for step in steps:
        assert answer(client, TABLE, *step) == answer(client, MOTOS_TABLE, *step), step


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(items, min_size=2, max_size=4), st.lists(writes | reads, min_size=6, max_size=12))
def test_any_sequence_of_requests_gets_motos_answers(stored, requests):
    assert_same_answers(new_tables(), [*(("put_item", {"Item": item}) for item in stored), *requests, SCAN])


@pytest.mark.parametrize("condition", ["v = :n", "v < :n", "v <= :n", "v > :n", "size(offered) < :n", "NOT v < :n"])
def test_a_comparison_gets_motos_answers_on_each_side_of_its_bound(client, condition):
    item = KEY | {"v": {"N": "2"}, "offered": {"L": [{"S": "a"}, {"S": "b"}]}}
    put = {"Item": item, "ConditionExpression": condition}
    steps = [("put_item", put | {"ExpressionAttributeValues": {":n": {"N": n}}}) for n in ("1", "2.0", "10")]
    assert_same_answers(client, [("put_item", {"Item": item}), *steps])


def test_repeated_updates_of_one_item_get_motos_answers(client):
    def offer(text):
        operation, parameters = update(
            "SET id = if_not_exists(id, :a), offered = list_append(if_not_exists(offered, :none), :new) ADD v :n",
            a={"S": text},
            none={"L": []},
            new={"L": [{"S": text}]},
            n={"N": "3"},
        )
        return operation, parameters | {"ConditionExpression": "NOT contains(offered, :a)", "ReturnValues": "ALL_NEW"}

    assert_same_answers(client, [*map(offer, "abac"), SCAN])


@pytest.mark.parametrize("is_forward", [True, False])
def test_the_pages_of_an_index_get_motos_answers(client, is_forward):
    places = [{"timeline_pk": {"S": "0"}, "timeline_sk": {"N": n}} for n in ("1", "2", "2", "2.5", "3", "10", "11")]
    stored = [("put_item", {"Item": key(str(9 - number)) | place}) for number, place in enumerate(places)]
    query = {
        "IndexName": "timeline",
        "KeyConditionExpression": "timeline_pk = :pk AND timeline_sk BETWEEN :low AND :high",
        "ExpressionAttributeValues": {":pk": {"S": "0"}, ":low": {"N": "2"}, ":high": {"N": "10"}},
        "ScanIndexForward": is_forward,
    }
    assert_same_answers(client, [*stored, *(("query", query | {"Limit": limit}) for limit in (1, 2, 5))])


def put_if(condition, **given):
    placeholders = {f":{name}": {"S": text} for name, text in given.items()}
    return "put_item", {"Item": KEY, "ConditionExpression": condition, "ExpressionAttributeValues": placeholders}


def update(expression, **given):
    placeholders = {f":{name}": value for name, value in given.items()}
    return "update_item", {"Key": KEY, "UpdateExpression": expression, "ExpressionAttributeValues": placeholders}


INVALID = {
    "an empty key": ("put_item", {"Item": key("")}),
    "a long key": ("put_item", {"Item": key("a" * 2049)}),
    "half a key": ("get_item", {"Key": {"pk": {"S": "a"}}, "ConsistentRead": True}),
    "an empty index key": ("put_item", {"Item": KEY | {"due_pk": {"S": ""}, "due_sk": {"S": "a"}}}),
    "a large item": ("put_item", {"Item": KEY | {"body": {"B": bytes(400 * 1024)}}}),
    "a reserved word": put_if("status = :a", a="a"),
    "an unused value": update("SET rev = :a", a={"S": "a"}, b={"S": "b"}),
    "redundant parentheses": put_if("((rev = :a))", a="a"),
    "an update of the key": update("SET sk = :a", a={"S": "b"}),
    "a key twice in a batch": ("batch_get_item", {"Keys": [KEY, KEY], "ConsistentRead": True}),
    "a large batch": ("batch_get_item", {"Keys": [key(str(n)) for n in range(101)], "ConsistentRead": True}),
    "a key twice in a transaction": ("transact_write_items", [{"Item": KEY}] * 2),
    "a large transaction": ("transact_write_items", [{"Item": key(str(n))} for n in range(101)]),
}


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_request_is_refused_as_moto_refuses_it(client, name):
    assert answer(client, TABLE, *INVALID[name]) == ("ValidationException", [], None)
    assert answer(client, MOTOS_TABLE, *INVALID[name])[0] == "ValidationException"


UNKNOWN = {
    "a function": put_if("begins_with(rev, :a)", a="a"),
    "a comparison": put_if("rev <> :a", a="a"),
    "a nested path": put_if("headers.host = :a", a="a"),
    "a clause": update("SET rev = :a REMOVE id", a={"S": "a"}),
    "arithmetic": update("SET v = v + :a", a={"N": "1"}),
    "a set": ("put_item", {"Item": KEY | {"tags": {"SS": ["a"]}}}),
    "text that is not Unicode": ("put_item", {"Item": KEY | {"id": {"S": "\ud83d"}}}),
    "a parameter": ("put_item", {"Item": KEY, "ReturnValues": "ALL_OLD"}),
    "a filter": ("scan", {"ConsistentRead": True, "FilterExpression": "attribute_not_exists(v)"}),
    "a read that may be stale": ("get_item", {"Key": KEY}),
    "an operation": ("describe_time_to_live", {}),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_a_request_that_the_inbox_never_makes_is_refused_by_name(client, name):
    assert answer(client, TABLE, *UNKNOWN[name]) == ("NotEmulated", [], None)
    assert emulator.shared().tables[TABLE].items == {}


def test_a_transaction_cannot_join_the_inboxs_table_to_another(client):
    with pytest.raises(ClientError, match="NotEmulated"):
        client.transact_write_items(
            TransactItems=[{"Put": {"TableName": name, "Item": KEY}} for name in (TABLE, MOTOS_TABLE)]
        )


def test_a_page_ends_at_its_limit_or_at_one_megabyte_without_looking_ahead(client):
    for number in range(4):
        client.put_item(TableName=TABLE, Item=key("a", str(number)) | {"body": {"B": bytes(300 * 1024)}})
    query = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": "a"}}, "Limit": 2}

    def counts(operation, **parameters):
        pages = client.get_paginator(operation).paginate(TableName=TABLE, ConsistentRead=True, **parameters)
        return [page["Count"] for page in pages]

    assert (counts("query", **query), counts("scan")) == ([2, 2, 0], [3, 1])


def test_only_a_write_that_changes_an_item_is_reported(client):
    emulator.shared().tables[TABLE].listeners.append((changes := []).extend)
    item = KEY | {"rev": {"S": "a"}}

    answer(client, TABLE, *update("SET rev = :a", a={"S": "a"}))
    client.put_item(TableName=TABLE, Item=item)

    assert changes == [(("a", "-"), None, item)]
