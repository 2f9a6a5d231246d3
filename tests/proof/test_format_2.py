"""The ledger's check that a rollback is safe."""

import pytest

from tests.model import formats
from tests.proof.format_2 import faults_in

ITEMS = list(formats.stored_items(formats.load(2)))


def test_what_the_release_itself_stored_has_no_fault():
    assert [fault for item in ITEMS for fault in faults_in(item)] == []


@pytest.mark.parametrize(
    ("kind", "change", "faults"),
    [
        ("job", {"tenant": {"S": "acme"}}, []),
        ("job", {"status": {"S": "cancelled"}}, ["cancelled"]),
        ("job", {"steps": {"M": {"send": {"M": {"result": {"S": "1"}, "handler": {"S": "mail"}}}}}}, ["handler"]),
        ("lock", {"waiters": {"L": [{"L": [{"N": "1"}, {"S": "key"}, {"S": "acme"}]}]}}, ["acme"]),
        ("job", {"due_pk": {"S": "0"}, "due_sk": {"S": "ready#shop#acme#1"}}, ["ready#shop#acme#1"]),
        ("job", {"v": {"N": "3"}, "due_sk": {"S": "job-retry#shop/mail#1"}}, ["a later version"]),
        ("job", {"v": {"N": "3"}, "due_sk": {"S": "~retry#shop/mail#1"}}, []),
        ("pauses", {"v": {"N": "3"}}, ["a later version"]),
    ],
)
def test_what_the_release_would_misread_is_found(kind, change, faults):
    item = next(item for item in ITEMS if item["kind"]["S"] == kind)
    assert faults_in(item | change) == faults
