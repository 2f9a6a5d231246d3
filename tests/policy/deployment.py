"""The policies and outputs that CloudFormation would make of the template, for resources with local mode's names."""

import re
from collections import defaultdict

from tests.proof.world import STACK, TEMPLATE
from webhook_inbox.tools.isolation import REGION
from webhook_inbox.tools.local.resources import ACCOUNT

ALERTS_SECRET = "local-alerts"
FOR_PEOPLE = ["ReaderPolicy", "OperatorPolicy"]


def arn(service, name):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{name}"


def secret_arn(name):
    return arn("secretsmanager", f"secret:{name}-AbCdEf")


def queue_arn(url):
    return arn("sqs", url.rpartition("/")[2])


KMS_KEY = arn("kms", "key/1234abcd-12ab-34cd-56ef-1234567890ab")
_SECRETS = {
    "KeysSecret": STACK.keys,
    "CanarySecret": STACK.canary_key,
    "HandlerSecrets": STACK.handler_secrets,
    "AlertsSecret": ALERTS_SECRET,
}
# These are the values of `!Ref` and `!GetAtt`. The `!Ref` of any other resource is its logical id.
_NAMES = {
    "AWS::StackName": STACK.name,
    "AWS::Region": REGION,
    "AWS::AccountId": ACCOUNT,
    "AWS::Partition": "aws",
    "AWS::URLSuffix": "amazonaws.com",
    "AWS::NoValue": None,
    "Table": STACK.table,
    "Bucket": STACK.bucket,
    "Bucket.Arn": f"arn:aws:s3:::{STACK.bucket}",
    "RunQueue": STACK.queue,
    "RunQueue.Arn": queue_arn(STACK.queue),
    "AlarmTopic": STACK.topic,
    "RestApi.Stage": "hooks",
    **_SECRETS,
    **{f"{logical_id}.Id": secret_arn(name) for logical_id, name in _SECRETS.items()},
}


class Deployment:
    def __init__(self, template=TEMPLATE, **parameters):
        self._template = template
        self._names = {name: name for name in template["Resources"]} | _NAMES
        for name, declared in template["Parameters"].items():
            value = str(parameters.get(name, declared.get("Default", STACK.environment)))
            self._names[name] = value.split(",") if declared["Type"] == "CommaDelimitedList" else value
        self.has_key = bool(self._names["KmsKeyArn"])
        self.functions = list(self._of_type("AWS::Serverless::Function"))
        self.offered = [name for name in self._of_type("AWS::IAM::ManagedPolicy") if name in template["Outputs"]]
        self.identity_policies = {name: self._policies_of_function(name) for name in self.functions}
        self.identity_policies |= {name: [self._named(name, self._properties(name))] for name in self.offered}
        self._resource_statements = self._statements_by_resource()

    def principal(self, who):
        """Anyone who is neither a function nor a policy's holder is named in full, as an ARN or a service."""
        return f"arn:aws:iam::{ACCOUNT}:role/{who}" if who in self.identity_policies else who

    def resource_policy(self, resource):
        statements = self._resource_statements.get(resource.partition("/")[0])
        return {"Version": "2012-10-17", "Statement": statements} if statements else None

    def outputs(self):
        declared = self._template["Outputs"]
        return {name: self.value(output["Value"]) for name, output in declared.items() if self._exists(output)}

    def _of_type(self, kind):
        resources = self._template["Resources"].items()
        return {name: each.get("Properties") for name, each in resources if each["Type"] == kind and self._exists(each)}

    def _exists(self, entry):
        return "Condition" not in entry or self._holds({"Condition": entry["Condition"]})

    def _properties(self, logical_id):
        return self._template["Resources"][logical_id]["Properties"]

    def _named(self, name, properties):
        return {"name": name, "policy": self.value(properties["PolicyDocument"])}

    def _policies_of_function(self, function):
        role = self._properties(function)["Role"]["Fn::GetAtt"].removesuffix(".Arn")
        policies = [self._named(each["PolicyName"], each) for each in self._properties(role)["Policies"]]
        for name, managed in self._of_type("AWS::IAM::ManagedPolicy").items():
            if role in (self.value(managed.get("Roles")) or ()):
                policies.append(self._named(name, managed))
        return policies

    def _statements_by_resource(self):
        statements = defaultdict(list)
        # A key's default policy leaves the decision to the account's IAM policies.
        account = {"AWS": f"arn:aws:iam::{ACCOUNT}:root"}
        statements[arn("kms", "key")] = [{"Effect": "Allow", "Principal": account, "Action": "kms:*", "Resource": "*"}]
        for policy in map(self.value, self._of_type("AWS::S3::BucketPolicy").values()):
            statements[f"arn:aws:s3:::{policy['Bucket']}"] += policy["PolicyDocument"]["Statement"]
        for permission in map(self.value, self._of_type("AWS::Lambda::Permission").values()):
            function = arn("lambda", f"function:{permission['FunctionName']}")
            statements[function].append(
                {
                    "Effect": "Allow",
                    "Principal": {"Service": permission["Principal"]},
                    "Action": permission["Action"],
                    "Resource": function,
                    "Condition": {"ArnLike": {"aws:SourceArn": permission["SourceArn"]}},
                }
            )
        return statements

    def value(self, expression):
        match expression:
            case {"Ref": name} | {"Fn::GetAtt": name}:
                return self._names[name] if name in self._names else self._arn_of(name.removesuffix(".Arn"))
            case {"Fn::Sub": str(text)}:
                return self.value({"Fn::Sub": [text, {}]})
            case {"Fn::Sub": [text, names]}:
                return re.sub(r"\$\{(.+?)\}", lambda found: self.value(names.get(found[1], {"Ref": found[1]})), text)
            case {"Fn::If": [condition, then, otherwise]}:
                return self.value(then if self._holds({"Condition": condition}) else otherwise)
            case {"Fn::Select": [position, parts]}:
                return self.value(parts)[position]
            case {"Fn::Split": [separator, text]}:
                return self.value(text).split(separator)
            case dict():
                return {name: self.value(each) for name, each in expression.items()}
            case list():
                return [each for each in map(self.value, expression) if each is not None]
        return expression

    def _arn_of(self, logical_id):
        match self._template["Resources"][logical_id]:
            case {"Type": "AWS::Serverless::Function"}:
                return arn("lambda", f"function:{logical_id}")
            case {"Type": "AWS::Logs::LogGroup", "Properties": {"LogGroupName": name}}:
                return arn("logs", f"log-group:{self.value(name)}:*")
            case {"Type": "AWS::IAM::Role"}:
                return f"arn:aws:iam::{ACCOUNT}:role/{logical_id}"
        raise NotImplementedError(f"Add the ARN of {logical_id} to _NAMES.")

    def _holds(self, condition):
        match condition:
            case {"Condition": name}:
                return self._holds(self._template["Conditions"][name])
            case {"Fn::Equals": [left, right]}:
                return self.value(left) == self.value(right)
            case {"Fn::Not": [inner]}:
                return not self._holds(inner)
            case {"Fn::And": parts}:
                return all(map(self._holds, parts))
            case {"Fn::Or": parts}:
                return any(map(self._holds, parts))
        raise NotImplementedError(condition)


# The owner's own KMS key only adds to the rights that each call needs.
DEPLOYMENT = Deployment(KmsKeyArn=KMS_KEY)
