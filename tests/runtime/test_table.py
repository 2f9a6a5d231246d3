"""Which tables and items the table's readers pass over."""

from unittest.mock import Mock

import pytest

from tests.support import SHOP, rows, send
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model.job import Job
from webhook_inbox.model.versions import LaterVersion

TOML = SHOP


def test_a_tables_siblings_are_the_other_tables_of_its_own_stack():
    client, names = Mock(), ["shop.events", "shop.events-2", "shop-staging.events", "orders"]
    client.get_paginator().paginate.return_value = [{"TableNames": names}]
    assert [table.name for table in Table(lambda service: client, "shop.events-2").siblings("shop")] == ["shop.events"]


def test_an_event_whose_jobs_have_items_is_not_itself_a_job(inbox, app):
    app.on("shop", name="mail")(print)
    app.on("shop", name="crm")(print)
    event = send(inbox, "e1")
    assert [job.handler for job in inbox.engine.operator.table.jobs([event.pk, f"{event.pk}/mail"])] == ["mail"]


def test_an_event_of_a_later_version_is_not_taken_for_one_whose_job_has_moved(inbox, ran):
    event, table = send(inbox, "e1"), inbox.engine.operator.table
    [item] = rows(inbox)
    table.client.put_item(TableName=table.name, Item=item | {"v": {"N": "99"}, "kind": {"S": "later"}})
    with pytest.raises(LaterVersion):
        table.get(Job, event.pk)
