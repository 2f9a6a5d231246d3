"""Stands in for what `sam deploy` makes of template.yaml: the resources, and the handlers' environment variables."""

import re
import secrets
import shlex
from collections.abc import Iterable
from typing import Any

from webhook_inbox.aws.clients import Clients
from webhook_inbox.errors import ConfigError
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.isolation import REGION
from webhook_inbox.tools.local.environment import dotenv
from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.inspection import Variables

ACCOUNT = "123456789012"  # This is moto's default account.
TABLE = "local.events"

# The names of all the inbox's own tables start with this, as they start with the stack's name and a dot in AWS.
OWN_TABLES = "local."
# Only local mode has this secret, which says what each key and handler secret was made from.
ORIGINS = "local-origins"
# Only local mode has this secret, which holds the keys of the receiver under `sam local invoke`.
CONTAINER_KEYS = "local-container-keys"
_TABLE_SHAPE = ("AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes", "LocalSecondaryIndexes")
_INDEX_SHAPE = ("IndexName", "KeySchema", "Projection")
_SIMPLE_KEY = {"Name": "id", "Type": "String"}
# The user's resources of these types get a stand-in. Each value is the form of what `!Ref` gives for that type.
_REFS = {
    "AWS::DynamoDB::Table": "{name}",
    "AWS::Serverless::SimpleTable": "{name}",
    "AWS::S3::Bucket": "{name}",
    "AWS::SQS::Queue": "{endpoint}/{account}/{name}",
    "AWS::SNS::Topic": "arn:aws:sns:{region}:{account}:{name}",
}
_NOWHERE = "http://127.0.0.1:0"


def local_stack(environment: str, base_url: str) -> Stack:
    return Stack(
        name="local",
        environment=environment,
        table=TABLE,
        bucket="local-bodies",
        keys="local-keys",
        canary_key="local-canary",
        handler_secrets="local-handler-secrets",
        topic=f"arn:aws:sns:{REGION}:{ACCOUNT}:local-alarms",
        base_url=base_url,
        queue=f"http://127.0.0.1/{ACCOUNT}/local-run-queue",
    )


def properties(template: dict[str, Any], logical_id: str) -> dict[str, Any]:
    try:
        return dict(template["Resources"][logical_id]["Properties"])
    except KeyError:
        raise ConfigError(
            f"template.yaml has no resource {logical_id}, which the inbox needs. Run `inbox upgrade`, or put it back."
        ) from None


def provision(clients: Clients, template: dict[str, Any], environment: str, base_url: str) -> Stack:
    stack, table = local_stack(environment, base_url), properties(template, "Table")
    clients("dynamodb").create_table(TableName=stack.table, **shape(table))
    clients("sns").create_topic(Name=stack.topic.rpartition(":")[2])
    clients("s3").create_bucket(Bucket=stack.bucket)
    for name in (stack.keys, stack.handler_secrets, ORIGINS, CONTAINER_KEYS):
        clients("secretsmanager").create_secret(Name=name)
    clients("secretsmanager").create_secret(Name=stack.canary_key, SecretString=secrets.token_hex())
    return stack


def stand_in_name(logical_id: str, resource: dict[str, Any]) -> str:
    """Return the local name of one of the user's resources. It differs from the deployed one, to prevent a mix-up."""
    declared = resource.get("Properties", {})
    is_fifo = str(declared.get("FifoQueue", declared.get("FifoTopic"))).lower() == "true"
    name = f"local-own-{logical_id.lower()}"
    return f"{name}.fifo" if is_fifo else name


def create_stand_ins(clients: Clients, template: dict[str, Any], logical_ids: Iterable[str]) -> None:
    """Create an empty table, bucket, queue or topic for each of the user's resources that has no stand-in yet."""
    for logical_id in logical_ids:
        resource = template["Resources"][logical_id]
        name, declared = stand_in_name(logical_id, resource), resource.get("Properties", {})
        fifo = name.endswith(".fifo")
        match resource["Type"]:
            case "AWS::S3::Bucket":
                clients("s3").create_bucket(Bucket=name)
            case "AWS::SQS::Queue":
                clients("sqs").create_queue(QueueName=name, Attributes={"FifoQueue": "true"} if fifo else {})
            case "AWS::SNS::Topic":
                clients("sns").create_topic(Name=name, Attributes={"FifoTopic": "true"} if fifo else {})
            case _ if name not in clients("dynamodb").list_tables()["TableNames"]:
                clients("dynamodb").create_table(TableName=name, **shape(declared))


def shape(table: dict[str, Any]) -> dict[str, Any]:
    """Return CreateTable's parameters for a table in the template: keys and indexes, but no capacity or encryption."""
    if "KeySchema" not in table:  # SAM's SimpleTable declares only a primary key.
        key = table.get("PrimaryKey", _SIMPLE_KEY)
        table = {
            "KeySchema": [{"AttributeName": key["Name"], "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": key["Name"], "AttributeType": key["Type"][0]}],
        }
    kept = {name: table[name] for name in _TABLE_SHAPE if name in table}
    if indexes := kept.get("GlobalSecondaryIndexes"):
        kept["GlobalSecondaryIndexes"] = [{name: index[name] for name in _INDEX_SHAPE} for index in indexes]
    return kept | {"BillingMode": "PAY_PER_REQUEST"}


class _OnlyInAws(Exception):
    """Only AWS can work out the value. The variable then stays unset, which is plainer than a made-up value."""


class TemplateVariables:
    """The environment variables that template.yaml gives the handlers, as far as they can be known without AWS.

    Where .env has the same variable, its value is used.
    """

    def __init__(self, project: Project, environment: str, endpoint: str) -> None:
        self.template, self._endpoint = project.template(), endpoint
        self.values: dict[str, str] = {}
        self.unknown: list[str] = []
        self.stand_ins: set[str] = set()
        """The logical ids of the user's resources that these variables refer to. Each gets a local stand-in."""
        stack = local_stack(environment, "")
        self._known = _parameters(self.template, project, environment) | {
            "AWS::StackName": stack.name,
            "AWS::Region": REGION,
            "AWS::AccountId": ACCOUNT,
            "AWS::Partition": "aws",
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::NoValue": None,
            "Table": stack.table,
            "Bucket": stack.bucket,
            "AlarmTopic": stack.topic,
            "HandlerSecrets": stack.handler_secrets,
        }
        overrides = dotenv(project.root / ".env")  # The template's value may be production's.
        for name, expression in self._declared().items():
            if name not in stack.variables() and not name.startswith("AWS_"):
                self._add(name, overrides.get(name, expression))

    def _declared(self) -> dict[str, Any]:
        places = (
            self.template.get("Globals", {}).get("Function", {}),
            properties(self.template, "Processor"),
        )
        return {
            name: value for each in places for name, value in each.get("Environment", {}).get("Variables", {}).items()
        }

    def _add(self, name: str, expression: Any) -> None:
        try:
            if (value := self._value(expression)) is not None:
                self.values[name] = value
        except (_OnlyInAws, LookupError, TypeError):
            self.unknown.append(name)

    def _value(self, expression: Any) -> Any:
        match expression:
            case {"Ref": name}:
                return self._known[name] if name in self._known else self._stand_in(name)
            case {"Fn::Sub": str(text)}:
                return self._substitute(text, {})
            case {"Fn::Sub": [text, names]}:
                return self._substitute(text, names)
            case {"Fn::Join": [separator, parts]}:
                return separator.join(part for part in self._value(parts) if part is not None)
            case {"Fn::Split": [separator, text]}:
                return self._value(text).split(separator)
            case {"Fn::Select": [position, parts]}:
                return self._value(parts)[int(self._value(position))]
            case {"Fn::FindInMap": [name, first, second]}:
                return self._value(
                    self.template["Mappings"][self._value(name)][self._value(first)][self._value(second)]
                )
            case {"Fn::If": [condition, then, otherwise]}:
                return self._value(then if self._holds({"Condition": condition}) else otherwise)
            case list():
                return list(map(self._value, expression))
        if isinstance(expression, dict) or "{{resolve:" in str(expression):
            raise _OnlyInAws
        return _text(expression)

    def _holds(self, condition: Any) -> bool:
        match condition:
            case {"Condition": name}:
                return self._holds(self.template["Conditions"][name])
            case {"Fn::Equals": [left, right]}:
                return bool(self._value(left) == self._value(right))
            case {"Fn::Not": [inner]}:
                return not self._holds(inner)
            case {"Fn::And": inner}:
                return all(map(self._holds, inner))
            case {"Fn::Or": inner}:
                return any(map(self._holds, inner))
        raise _OnlyInAws

    def _substitute(self, text: str, names: dict[str, Any]) -> Any:
        filled = re.sub(r"\$\{([^!}][^}]*)\}", lambda found: self._value(names.get(found[1], {"Ref": found[1]})), text)
        return self._value(filled.replace("${!", "${"))

    def _stand_in(self, logical_id: str) -> str:
        resource = self.template["Resources"][logical_id]
        form, name = _REFS[resource["Type"]], stand_in_name(logical_id, resource)
        self.stand_ins.add(logical_id)
        return form.format(name=name, endpoint=self._endpoint, account=ACCOUNT, region=REGION)


def _parameters(template: dict[str, Any], project: Project, environment: str) -> dict[str, Any]:
    """Return the template's parameters, except those kept in Parameter Store, whose values are unknown here."""
    overrides, values = _overrides(project, environment), dict[str, Any]()
    for name, declared in template.get("Parameters", {}).items():
        value, kind = overrides.get(name, declared.get("Default")), declared["Type"]
        if value is None or kind.startswith("AWS::SSM::Parameter::Value"):
            continue
        if "List" in kind:
            values[name] = [part.strip() for part in _text(value).split(",")]
        else:
            values[name] = _text(value)
    return values


def _overrides(project: Project, environment: str) -> dict[str, str]:
    """Return the `parameter_overrides` of samconfig.toml.

    SAM takes one string or a list of them. Each override is Name=value, or ParameterKey=Name,ParameterValue=value.
    """
    if environment not in project.sam_environments():
        return {}
    given = project.sam(environment).get("parameter_overrides", [])
    text = given if isinstance(given, str) else " ".join(given)
    pairs = re.findall(r"""(?:ParameterKey=)?(\w+)(?:,ParameterValue)?=("(?:\\.|[^"])*"|'[^']*'|(?:\\ |\S)*)""", text)
    return {name: _unquoted(value) for name, value in pairs}


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
        return shlex.split(value)[0]
    return value.replace("\\ ", " ")


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def offline_variables(project: Project, environment: str) -> Variables:
    """Return the variables with which `inbox check` and the build import the handlers, where no emulator runs."""
    declared = TemplateVariables(project, environment, _NOWHERE)
    stack = local_stack(environment, _NOWHERE)
    return {**stack.variables(), **dict.fromkeys(declared.unknown), **declared.values}
