"""Five pages end in what the code knows. `python -m tests.test_reference_pages` writes it again."""

import ast
import inspect
import re
from itertools import pairwise
from typing import get_args

import pytest

import webhook_inbox
from tests.conftest import ROOT
from webhook_inbox import client, forward
from webhook_inbox.alerts import catalogue
from webhook_inbox.model.job import Outcome
from webhook_inbox.model.statuses import TRANSITIONS, Status
from webhook_inbox.senders.declare.catalogue import builtin
from webhook_inbox.tools.project.cloudformation import parse_template

DOCS = ROOT / "docs"
MARK = "<!-- The rest is generated: python -m tests.test_reference_pages -->\n"
# Only the processor and the commands use these.
INTERNAL = {"App.route", "App.routes_for", "App.cued_by", "App.handlers_of", "App.limits_of", "App.registration_of"}
INTERNAL |= {"Retry.wait", "Event.__init__", "Tenants.__init__", "Tenants.check_own_keys"}
INDEPENDENT = {"live server", "published vector", "official SDK"}
SUBJECTS = {"problem": "Problem: ", "notice": "Notice: ", "reminder": "Notice: ", "status": "", "alarm": ""}


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def signature(name, function):
    """As a caller writes it, with the types that the source gives."""
    tree = ast.parse(inspect.cleandoc("\n" + inspect.getsource(function))).body[0]
    types = {node.arg: node.annotation for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    written = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(text.startswith("*") for text in written):
            written.append("*")
        if each.name != "self":
            shown = "..." if type(each.default) is object else repr(each.default).replace("'", '"')
            default = "" if each.default is each.empty else f" = {shown}"
            star = "*" * (each.kind is each.VAR_POSITIONAL)
            written.append(f"{star}{each.name}: {ast.unparse(types[each.name])}{default}")
    inside = ", ".join(written) if len(written) < 4 else "".join(f"\n    {text}," for text in written) + "\n"
    result = ast.unparse(tree.returns)
    returns = "" if result == "None" or "Callable" in result or len(result) == 1 else f" -> {result}"
    return f"```text\n{name}({inside}){returns}\n```"


def function_section(level, name, function):
    return [f"{level} {name}", signature(name, function), inspect.getdoc(function)]


def is_property(node):
    return any("property" in ast.unparse(each) for each in getattr(node, "decorator_list", ()))


def attribute_rows(cls):
    for node, following in pairwise([*ast.parse(inspect.getsource(cls)).body[0].body, None]):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            yield [f"`{node.target.id}`", f"`{ast.unparse(node.annotation)}`", " ".join(text.split())]
        elif is_property(node) and not node.name.startswith("_"):
            kind = ast.unparse(node.returns).strip("'")
            yield [f"`{node.name}`", f"`{kind}`", " ".join(ast.get_docstring(node).split())]


def class_section(name, cls):
    members = {key: value for key, value in vars(cls).items() if f"{name}.{key}" not in INTERNAL}
    parts = [f"## {name}", *([signature(name, cls.__init__)] if "__init__" in members else []), inspect.getdoc(cls)]
    if rows := list(attribute_rows(cls)):
        parts.append(table(["Attribute", "Type", "Meaning"], rows))
    for key, value in members.items():
        if inspect.isfunction(value) and not key.startswith("_"):
            parts += function_section("###", f"{name}.{key}", value)
    return parts


def python_api():
    parts = []
    for name in webhook_inbox.__all__:
        value = getattr(webhook_inbox, name)
        parts += class_section(name, value) if inspect.isclass(value) else function_section("##", name, value)
    for name, value in vars(forward).items():
        if name.startswith("to_"):
            parts += function_section("##", f"forward.{name}", value)
    parts += class_section("Client", client.Client) + function_section("###", "Client.local", client.Client.local)
    return parts + class_section("Tenants", client.Tenants) + class_section("InvalidInput", client.InvalidInput)


def parameter_row(name, parameter):
    values = ", ".join(map(str, parameter.get("AllowedValues", ())))
    if "MinValue" in parameter:
        values = f"{parameter['MinValue']} " + (f"to {top}" if (top := parameter.get("MaxValue")) else "or more")
    return [f"`{name}`", str(parameter.get("Default", "Required")), values, parameter["Description"]]


def stack():
    template = parse_template((ROOT / "template.yaml").read_text("utf-8"))
    outputs = {name: output.get("Description") for name, output in template["Outputs"].items()}
    parameters = [parameter_row(*item) for item in template["Parameters"].items()]
    return [
        "## Parameters",
        table(["Parameter", "Default", "Values", "Meaning"], parameters),
        "## Outputs",
        table(["Output", "Meaning"], [[f"`{name}`", text] for name, text in outputs.items() if text]),
        "The other outputs name the stack's parts: " + ", ".join(f"`{n}`" for n in outputs if not outputs[n]) + ".",
    ]


def transitions():
    def names(*statuses):
        return ", ".join(f"`{status}`" for status in statuses)

    rows = [[each.cause, names(*each.before), names(each.after)] for each in TRANSITIONS]
    return [table(["Cause", "From", "To"], rows)]


def alerts():
    rows = [
        [f"`{cause}`", SUBJECTS[entry.kind] + catalogue.in_general(entry.headline), entry.alarm]
        for cause, entry in catalogue.CATALOGUE.items()
    ]
    return [table(["Alert", "Headline", "Alarm"], rows)]


def senders():
    rows = [
        [f"`{name}`", entry.title, ", ".join(entry.evidence), "confirmed" if entry.id_confirmed else "unsettled"]
        for name, entry in builtin().items()
    ]
    return [f"## The {len(rows)} built-in senders", table(["`sender`", "Service", "Signature", "Identity"], rows)]


GENERATED = {
    "alerts.md": alerts,
    "reference/python-api.md": python_api,
    "reference/senders.md": senders,
    "reference/stack.md": stack,
    "reference/statuses.md": transitions,
}


def current(name):
    written = (DOCS / name).read_text("utf-8").partition(MARK)[0]
    return written + MARK + "".join(f"\n{part}\n" for part in GENERATED[name]())


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text("utf-8") == current(name), "Run python -m tests.test_reference_pages"


def test_every_status_and_outcome_has_a_row():
    rows = re.findall(r"(?m)^\| `(\w+)` \|", (DOCS / "reference/statuses.md").read_text("utf-8"))
    assert sorted(rows) == sorted([*get_args(Status), *get_args(Outcome)])


def test_the_readme_counts_the_senders_and_their_evidence():
    independent = [entry for entry in builtin().values() if INDEPENDENT & set(entry.evidence)]
    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    assert f"Of the {len(builtin())} built-in senders, {len(independent)} have" in readme


if __name__ == "__main__":
    for page in GENERATED:
        (DOCS / page).write_text(current(page), "utf-8")
