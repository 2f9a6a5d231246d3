"""Credits a customer truly once: the idempotency key and the credit are one transaction, in a table keyed by `pk`."""

import boto3

from webhook_inbox import App, Event

app = App()
dynamodb = boto3.client("dynamodb")


@app.on("payments", "invoice.paid")
def credit(event: Event) -> None:
    invoice = event.data["data"]["object"]
    mark = {
        "TableName": "accounts",
        "Item": {"pk": {"S": f"handled#{event.idempotency_key}"}},
        "ConditionExpression": "attribute_not_exists(pk)",
    }
    add = {
        "TableName": "accounts",
        "Key": {"pk": {"S": f"customer#{invoice['customer']}"}},
        "UpdateExpression": "ADD cents :cents",
        "ExpressionAttributeValues": {":cents": {"N": str(invoice["amount_paid"])}},
    }
    try:
        dynamodb.transact_write_items(TransactItems=[{"Put": mark}, {"Update": add}])
    except dynamodb.exceptions.TransactionCanceledException as error:
        if error.response["CancellationReasons"][0]["Code"] != "ConditionalCheckFailed":
            raise  # Not a repeat, but a conflict or a throttle: the event must run again.
