"""The command `explain`. It has a module of its own so that it starts without the AWS libraries."""

import click

from webhook_inbox.alerts import catalogue
from webhook_inbox.alerts.catalogue import CATALOGUE
from webhook_inbox.tools.cli import options, output


@click.command()
@click.argument("alert", required=False)
@options.json_option
def explain(alert: str | None, as_json: bool) -> None:
    """ALERT is the name that an alert or `inbox status` gives, or the name of a CloudWatch alarm. Without it, the
    command lists every alert. It needs no project and no stack.
    """
    if as_json:
        for cause in CATALOGUE if alert is None else catalogue.find(alert):
            output.emit(_as_json(cause))
        return
    if alert is None:
        rows = [[cause, entry.alarm or "-", catalogue.in_general(entry.headline)] for cause, entry in CATALOGUE.items()]
        output.table(("Alert", "Alarm", "Headline"), rows)
        return
    for number, cause in enumerate(catalogue.find(alert)):
        if number:
            output.say()
        output.say((f"{cause}:", "bold"), catalogue.in_general(CATALOGUE[cause].headline))
        output.block(f"\n{catalogue.explanation(cause)}")


def _as_json(cause: str) -> dict[str, str | None]:
    entry = CATALOGUE[cause]
    return {
        "alert": cause,
        "alarm": entry.alarm or None,
        "headline": catalogue.in_general(entry.headline),
        "explanation": catalogue.explanation(cause),
    }
