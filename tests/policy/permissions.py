"""What IAM is asked when a call is made: an action, a resource and the request's condition keys.

https://docs.aws.amazon.com/service-authorization/latest/reference/
"""

import re
from typing import NamedTuple

from tests.policy.deployment import KMS_KEY, arn, queue_arn, secret_arn
from webhook_inbox.tools.isolation import REGION

# For these operations, the IAM action has another name.
_ACTIONS = {"ListObjectsV2": "ListBucket", "HeadObject": "GetObject", "SendMessageBatch": "SendMessage"}
# These parameters are also condition keys.
_KEYS = {
    "Prefix": "s3:prefix",
    "Delimiter": "s3:delimiter",
    "MaxKeys": "s3:max-keys",
    "VersionStage": "secretsmanager:VersionStage",
    "VersionId": "secretsmanager:VersionId",
}
CONDITION_KEYS = {
    *_KEYS.values(),
    *(f"dynamodb:{name}" for name in ("LeadingKeys", "Attributes", "EnclosingOperation", "ReturnValues", "Select")),
    *("kms:ViaService", "aws:SecureTransport", "aws:SourceIp"),
}
_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem")
# In an expression, a top-level attribute is a name that is not a value, a nested field, a function or a keyword.
_ATTRIBUTE = re.compile(r"(?<![:.#\w])(?!(?:AND|OR|NOT|IN|BETWEEN|SET|REMOVE|ADD|DELETE)\b)#?\w+\b(?!\s*\()")


class Call(NamedTuple):
    service: str
    operation: str
    """The operation's name as AWS spells it, such as PutItem."""
    parameters: dict


class Permission(NamedTuple):
    action: str
    resource: str
    context: dict


def permissions_for(call, *, has_key=False):
    if call.operation == "GetCallerIdentity":  # Anyone may call it.
        return []
    needed = _for_dynamodb(call.operation, call.parameters) if call.service == "dynamodb" else [_for_other(call)]
    if call.operation == "GetObject":  # Without ListBucket, S3 reports a missing object as a denial.
        needed.append(Permission("s3:ListBucket", f"arn:aws:s3:::{call.parameters['Bucket']}", {}))
    if has_key:
        via = {"kms:ViaService": f"{call.service}.{REGION}.amazonaws.com"}
        via |= _encryption_context(needed[0].resource)
        needed += [Permission(action, KMS_KEY, via) for action in _kms_actions(call)]
    return needed


def _encryption_context(resource):
    """DynamoDB names the table when it decrypts the table's key for a caller."""
    table = re.search(r":table/([^/]+)", resource)
    return {"kms:EncryptionContext:aws:dynamodb:tableName": table[1]} if table else {}


def _kms_actions(call):
    """Return what the service does with the stack's key on its caller's behalf."""
    if call.service == "dynamodb" or call.operation in ("GetObject", "GetSecretValue"):
        return ["kms:Decrypt"]
    if call.operation in ("PutObject", "PutSecretValue"):
        return ["kms:GenerateDataKey", "kms:Decrypt"]
    return []


def _for_other(call):
    context = {key: str(call.parameters[name]) for name, key in _KEYS.items() if name in call.parameters}
    action = _ACTIONS.get(call.operation, call.operation)
    return Permission(f"{call.service}:{action}", _resource(call.parameters), context)


def _resource(parameters):
    """The evaluator refuses "*" for an action that has a resource, so one that is missing here cannot pass."""
    match parameters:
        case {"Bucket": bucket, "Key": key}:
            return f"arn:aws:s3:::{bucket}/{key}"
        case {"Bucket": bucket}:
            return f"arn:aws:s3:::{bucket}"
        case {"SecretId": name}:
            return secret_arn(name)
        case {"QueueUrl": url}:
            return queue_arn(url)
        case {"TopicArn": topic}:
            return topic
        case {"StackName": name}:
            return arn("cloudformation", f"stack/{name}/id")
        case {"FunctionName": name}:
            return arn("lambda", f"function:{name}")
        case {"UUID": mapping}:
            return arn("lambda", f"event-source-mapping:{mapping}")
        case {"AlarmNamePrefix": _}:  # A search by prefix needs the right to every alarm.
            return arn("cloudwatch", "alarm:of-another-stack")
    return "*"


def _for_dynamodb(operation, parameters):
    """IAM judges each part of a transaction as an action of its own, and each table of a batch."""
    if "TransactItems" in parameters:
        parts = [part for item in parameters["TransactItems"] for part in item.items()]
        return [_for_table(f"{verb}Item", request, enclosed_in=operation) for verb, request in parts]
    if "RequestItems" in parameters:
        tables = parameters["RequestItems"].items()
        return [_for_table(operation, request | {"TableName": name}) for name, request in tables]
    if "TableName" in parameters:
        return [_for_table(operation, parameters)]
    return [Permission(f"dynamodb:{operation}", "*", {})]


def _for_table(action, request, enclosed_in=None):
    resource = arn("dynamodb", f"table/{request['TableName']}")
    if "IndexName" in request:
        resource += f"/index/{request['IndexName']}"
    context = {
        "dynamodb:LeadingKeys": _leading_keys(request),
        "dynamodb:Attributes": _attributes(request),
        "dynamodb:EnclosingOperation": enclosed_in,
    }
    if action in _WRITES:
        context["dynamodb:ReturnValues"] = _return_values(request)
    elif action in ("GetItem", "BatchGetItem", "Query", "Scan"):
        context["dynamodb:Select"] = _select(request)
    return Permission(f"dynamodb:{action}", resource, {key: value for key, value in context.items() if value})


def _items(request):
    return [request[name] for name in ("Item", "Key") if name in request] + request.get("Keys", [])


def _leading_keys(request):
    if "KeyConditionExpression" in request:
        placeholder = re.match(r"#?\w+ = (:\w+)", request["KeyConditionExpression"])[1]
        return [request["ExpressionAttributeValues"][placeholder]["S"]]
    return sorted({item["pk"]["S"] for item in _items(request)})


def _attributes(request):
    expressions = " ".join(text for name, text in request.items() if name.endswith("Expression"))
    aliases = request.get("ExpressionAttributeNames", {})
    named = {aliases.get(name, name) for name in _ATTRIBUTE.findall(expressions)}
    return sorted(named.union(*_items(request)))


def _return_values(request):
    """AWS's guide uses this key to forbid ReturnValuesOnConditionCheckFailure too, so the key covers both.

    https://docs.aws.amazon.com/amazondynamodb/latest/developerguide/transaction-apis-iam.html
    """
    asked = [request.get(name, "NONE") for name in ("ReturnValues", "ReturnValuesOnConditionCheckFailure")]
    return next((each for each in asked if each != "NONE"), "NONE")


def _select(request):
    if "Select" in request:
        return request["Select"]
    if "ProjectionExpression" in request:
        return "SPECIFIC_ATTRIBUTES"
    return "ALL_PROJECTED_ATTRIBUTES" if "IndexName" in request else "ALL_ATTRIBUTES"
