"""A template that its user has extended."""

import os
import shutil

import boto3
import pytest

from tests.conftest import ROOT
from tests.support import SHOP
from webhook_inbox.tools.local.resources import TemplateVariables
from webhook_inbox.tools.project import Project

PARAMETERS = """
  Greeting: {Type: String, Default: hello}
  Plan: {Type: String, Default: free}
  Required: {Type: String}
"""
RESOURCES = """
  Orders: {Type: AWS::Serverless::SimpleTable}
  Ledger:
    Type: AWS::DynamoDB::Table
    Properties:
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
  Mail: {Type: AWS::SQS::Queue}
"""
GLOBALS = """
        LEVEL: info
        VERBOSE: true
"""
PROCESSORS = """
          LEVEL: debug
          GREETING: !Sub ${Greeting} from ${AWS::StackName}
          PLAN: !If [IsRest, !Ref Plan, none]
          ORDERS: !Ref Orders
          LEDGER: !Ref Ledger
          MAIL: !Ref Mail
          REQUIRED: !Ref Required
          ARN: !GetAtt Orders.Arn
          PASSWORD: "{{resolve:secretsmanager:database}}"
          ABSENT: !Ref AWS::NoValue
"""


@pytest.fixture
def inbox_project(tmp_path):
    text = (ROOT / "template.yaml").read_text()
    for line, added in {
        "\nParameters:": PARAMETERS,
        "\nResources:": RESOURCES,
        "INBOX_BUCKET: !Ref Bucket": GLOBALS,
        "INBOX_HANDLER_SECRETS: !Ref HandlerSecrets": PROCESSORS,
    }.items():
        text = text.replace(line, line + added, 1)
    (tmp_path / "template.yaml").write_text(text)
    (tmp_path / "inbox.toml").write_text(SHOP)
    shutil.copy(ROOT / "samconfig.toml", tmp_path)
    return Project(tmp_path)


def test_handlers_get_the_variables_and_can_use_the_resources_that_they_name(inbox, app):
    @app.on("shop")
    def handle(event):
        for table in ("ORDERS", "LEDGER"):
            boto3.client("dynamodb").put_item(TableName=os.environ[table], Item={"id": {"S": event.id}})
        boto3.client("sqs").send_message(QueueUrl=os.environ["MAIL"], MessageBody=event.id)

    assert inbox.send("shop").status == "done"
    names = ("LEVEL", "VERBOSE", "GREETING", "PLAN")
    assert [os.environ[name] for name in names] == ["debug", "true", "hello from local", "free"]


def test_what_only_aws_knows_stays_unset(inbox_project):
    variables = TemplateVariables(inbox_project, "default", "")
    assert {"REQUIRED", "ARN", "PASSWORD"} <= set(variables.unknown)
    assert variables.values.keys().isdisjoint({"REQUIRED", "ARN", "PASSWORD", "ABSENT"})


@pytest.mark.parametrize(
    "overrides",
    [
        """['Greeting="good day"', "Plan=a=b"]""",
        """'Greeting="good day" Plan="a=b"'""",
        r"""'ParameterKey=Greeting,ParameterValue=good\ day ParameterKey=Plan,ParameterValue=a=b'""",
    ],
)
def test_samconfig_overrides_a_parameter(inbox_project, overrides):
    (inbox_project.root / "samconfig.toml").write_text(f"[qa.deploy.parameters]\nparameter_overrides = {overrides}")
    values = TemplateVariables(inbox_project, "qa", "").values
    assert (values["GREETING"], values["PLAN"]) == ("good day from local", "a=b")
