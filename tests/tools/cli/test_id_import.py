"""import, and the files that it reads."""

import io
import json

import pytest
from botocore.awsrequest import AWSResponse

from tests.support import SHOP, counting, deliver, failing, instead_of_emulator, send, stored
from webhook_inbox import App
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.admin import id_import, input_files

TOML = SHOP + "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in ("dropbox", "woocommerce", "adyen"))


def read(text, column=None):
    return input_files.ids_in(text if isinstance(text, bytes) else text.encode(), column)


@pytest.mark.parametrize(
    "text",
    [
        "evt_1\nevt_2",
        "\ufeffevt_1\r\n\r\n  evt_2\t\r\nevt_1\r\n",
        "evt_1\revt_2\r",
        '"evt_1",\n"evt_2",\n',
        "# exported today\nstripe_event_id\nevt_1\nevt_2\n",
        "Handled events\n\nEvent ID\nevt_1\nNULL\nevt_2\n",
    ],
)
def test_files_as_people_save_them_give_the_same_ids(text):
    assert read(text) == ["evt_1", "evt_2"]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("id,stripe_event_id\n17,evt_1\n950,evt_2\n", "stripe_event_id"),
        ("```csv\nid,amount\nevt_1,1\nNULL,0\nevt_2,2\nTotal,3\n```\n", "id"),
        ('Event ID,Note\n="evt_1","a, b\nc"\n,\n\'evt_2,d\n', "1"),
        ("sep=;\nHandled events, March\n\ncustomer_id;ID;amount\ncus_1;evt_1;1,50\ncus_2;evt_2;2,50\n", "id"),
        ("Export 2027-03-25\n\ntype\tMERCHANT_OID\na\tevt_1\ntype\tMERCHANT_OID\nb\tevt_2\n", "merchant_oid"),
        (" event_id | type\n----------+------\n evt_1    | a\n evt_2    | b\n(2 rows)\n", "event_id"),
        ("name,eventId\nAyşe,evt_1\nTuğçe,evt_2\n".encode("cp1254"), "2"),
        ("evt_1,paid\nevt_2,paid\n", "1"),
    ],
)
def test_a_table_is_read_only_once_its_column_is_named(text, column):
    assert read(text, column) == ["evt_1", "evt_2"]
    with pytest.raises(ConfigError, match=r"columns \(line \d.*--column"):
        read(text)


def test_an_id_that_looks_like_a_heading_hides_no_ids_above_it():
    assert read("a1,x\nqzId,y\nb2,z\n", "1") == ["a1", "qzId", "b2"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id\n820982911946154508\n1.2E+17\n", "Line 3: a spreadsheet"),
        ('id\n"8,20983E+17"\n', "Line 2: a spreadsheet"),
        ("1234.0\n", "a spreadsheet"),
        ("820982911946154000\n", "rounded"),
        ("evt_1\nevt_2 evt_3\n", "Line 2"),
        ("evt_1\n".encode("utf-16"), "CSV UTF-8"),
        ("\n\n", "no ids"),
        ("id\n", "no ids"),
        ('{"id":"evt_1"}\n', "is JSON"),
    ],
)
def test_a_file_that_is_ambiguous_or_mangled_is_refused(text, said):
    with pytest.raises(ConfigError, match=said):
        read(text)


@pytest.mark.parametrize("column", ["event_id", "Event ID", "2"])
def test_a_column_is_chosen_by_heading_or_number(column):
    assert read("id,event_id\n1,evt_1\n", column) == ["evt_1"]


def test_an_unhandled_event_is_closed_so_that_replaying_the_unhandled_ones_leaves_it_out(inbox, run):
    inbox.use(App())
    assert send(inbox, "e1").status == "unhandled"
    [counts] = run("import", "shop", "-", "--yes", "--json", input="e1\n").lines
    assert (counts["closed"], inbox.event("shop", "e1").status) == (1, "done")


def test_an_import_that_is_cut_short_is_in_the_audit_trail(inbox, run, shop):
    send(inbox, "e1")
    run("pause", "shop")
    send(inbox, "held")
    with failing(inbox, "operator", "dynamodb", "PutItem", when=lambda request: b'"held"' in request.body):
        stopped = run("import", "shop", "-", "--yes", input="e1\nheld\nnew_1\nnew_2\n", code=1)
    assert "Run the command again" in stopped.stderr
    assert [each["count"] for each in run("audit", "--json").lines if each["command"] == "import"] == [2]


def test_moving_from_another_endpoint_runs_nothing_twice(inbox, run, shop):
    send(inbox, "ran_1")
    run("pause", "shop")
    send(inbox, "held_1")
    send(inbox, "held_2")
    deliver(inbox, "unseen_1")
    handled = "ran_1\nheld_1\nunseen_1\nlater_1\n"
    run("import", "shop", "-", input=handled, code=2)

    [first] = run("import", "shop", "-", "--yes", "--json", input=handled).lines
    [again] = run("import", "shop", "-", "--yes", "--json", input=handled).lines
    run("resume", "shop")
    for event_id in ("later_1", "later_2"):
        send(inbox, event_id)
    inbox.advance("1h")

    assert first == {"recorded": 1, "closed": 2, "ran": 1, "known": 0, "ran_ids": ["ran_1"]}
    assert again == {"recorded": 0, "closed": 0, "ran": 1, "known": 3, "ran_ids": ["ran_1"]}
    assert shop.ran == ["ran_1", "held_2", "later_2"]


def test_an_event_that_is_retrying_is_not_tried_again_once_imported(inbox, run, shop):
    shop.error = ValueError()
    send(inbox, "e1")

    result = run("import", "shop", "-", "--yes", input="e1")
    inbox.advance("1h")

    assert "is not paused" in result.stderr
    assert "1 event had run here already" in result.stdout
    assert shop.ran == ["e1"]


@pytest.mark.parametrize(
    ("source", "said"), [("dropbox", "no id"), ("woocommerce", "by a hash"), ("adyen", "{body:pspReference}:")]
)
def test_ids_that_could_match_no_event_are_refused(run, source, said):
    assert said in run("import", source, "-", "--yes", input="8815", code=2).stderr


def test_a_composite_id_is_imported_in_its_own_form(inbox, run, shop):
    event = inbox.send("adyen")

    assert run("import", "adyen", "-", "--yes", "--json", input=event.id).lines[0]["closed"] == 1


def test_a_row_that_is_wider_than_its_heading_is_refused():
    with pytest.raises(ConfigError, match="Line 3 has more cells"):
        input_files.ids_in(b"id,note,evt\n1,x,e1\n2,x,y,e2\n", "evt")


def test_new_ids_are_written_a_hundred_at_a_time_and_a_repeat_writes_nothing(inbox):
    ids = [f"e{number}" for number in range(250)]

    with counting(inbox, "operator") as first:
        recorded = id_import.record_handled(inbox.engine.operator, "shop", ids)
    with counting(inbox, "operator") as repeat:
        known = id_import.record_handled(inbox.engine.operator, "shop", ids)

    assert (recorded, first) == (dict.fromkeys(ids, "recorded"), {"BatchGetItem": 3, "TransactWriteItems": 3})
    assert (known, repeat) == (dict.fromkeys(ids, "known"), {"BatchGetItem": 3, "items": 250})


def test_an_event_that_arrives_while_its_id_is_imported_is_not_overwritten(inbox, shop):
    def arrive(_):
        send(inbox, "e2", amount=5)

    client = inbox.engine.operator.table.client
    with instead_of_emulator(inbox, client, "before-send.dynamodb.TransactWriteItems", arrive):
        outcomes = id_import.record_handled(inbox.engine.operator, "shop", ["e1", "e2", "e3"])

    assert outcomes == {"e1": "recorded", "e2": "ran", "e3": "recorded"}
    assert inbox.engine.operator.store.body(stored(inbox, "shop", "e2")) == b'{"id": "e2", "amount": 5}'


def test_ids_are_written_one_by_one_when_the_table_throttles_a_transaction(inbox):
    def throttle(request):
        error = {"__type": "TransactionCanceledException", "CancellationReasons": [{"Code": "ThrottlingError"}]}
        response = AWSResponse(request.url, 400, {}, None)
        response._content = json.dumps(error).encode()
        return response

    client = inbox.engine.operator.table.client
    with instead_of_emulator(inbox, client, "before-send.dynamodb.TransactWriteItems", throttle):
        outcomes = id_import.record_handled(inbox.engine.operator, "shop", ["e1", "e2"])

    assert outcomes == {"e1": "recorded", "e2": "recorded"}
    assert stored(inbox, "shop", "e2").loss == "imported"


def test_a_file_is_read_whole_up_to_its_limit_and_refused_past_it():
    megabyte = b"x" * 1024**2
    assert input_files.read(io.BytesIO(megabyte), 1, "Split it.") == megabyte
    with pytest.raises(ConfigError, match=r"FILE is over 1 MB\. Split it\."):
        input_files.read(io.BytesIO(megabyte + b"x"), 1, "Split it.")
