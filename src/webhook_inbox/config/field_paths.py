"""Check the paths of `keep` and `mask`."""

from webhook_inbox import payload
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.declare.templates import each


def read_path(sender: Sender, value: str) -> str:
    """Raises ValueError, naming the fix, for a path that is ill-formed or can match nothing that is stored."""
    path = value.strip()
    payload.check_path(path)
    for batch in () if sender.envelope else each(sender.batch):
        if _starts_at_the_batch(sender, batch, path):
            steps = path.split(".")
            while steps and (steps[0] in batch.split(".") or steps[0].isdigit()):
                steps.pop(0)
            fix = f'Write "{".".join(steps)}".' if steps else "Name the item's own fields."
            raise ValueError(f'"{path}" never matches, since each item of "{batch}" is stored as its own event. {fix}')
    return path


def _starts_at_the_batch(sender: Sender, batch: str, path: str) -> bool:
    """An item may have a field that is named as its batch is, unless the sender's sample shows that it has none."""
    name = batch.partition(".")[0]
    if name == "*" or path.partition(".")[0] != name:
        return False
    is_known = catalogue.is_builtin(sender.name) and catalogue.entry(sender.name).sample.count(f'"{name}"') == 1
    return is_known or path.startswith(f"{batch}.")
