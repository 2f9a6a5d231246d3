"""The command `explain`. It has a module of its own so that it starts without the AWS libraries."""

import click

from webhook_inbox.alerts import catalogue
from webhook_inbox.alerts.catalogue import CATALOGUE
from webhook_inbox.tools.cli import output


@click.command()
@click.argument("alert", required=False)
def explain(alert: str | None) -> None:
    """ALERT is the name that a message or `inbox status` gives, or the name of a CloudWatch alarm. Without it, the
    command lists every alert. It needs no project and no stack.
    """
    if alert is None:
        rows = [[cause, entry.alarm or "-", catalogue.in_general(entry.headline)] for cause, entry in CATALOGUE.items()]
        output.table(("Alert", "Alarm", "Headline"), rows)
        return
    for number, cause in enumerate(catalogue.find(alert)):
        if number:
            output.say()
        output.say((f"{cause}:", "bold"), catalogue.in_general(CATALOGUE[cause].headline))
        output.block(f"\n{catalogue.explanation(cause)}")
