"""Finding the stack, through the real SDK, with a stand-in for CloudFormation."""

from urllib.parse import parse_qs

import pytest
from werkzeug import Request, Response

from tests.support import SHOP, send
from tests.tools.cli.conftest import invoke
from webhook_inbox.tools.http_server import serve

TOML = SHOP


@pytest.fixture
def cloudformation(inbox, inbox_project, monkeypatch):
    """Describes the fixture's engine as a stack, or answers with its `error`."""
    stack = inbox.engine.stack
    outputs = {
        "Environment": "staging",
        "TableName": stack.table,
        "BucketName": stack.bucket,
        "KeysSecret": stack.keys,
        **dict.fromkeys(
            ("RunQueue", "AlertsSecret", "CanarySecret", "HandlerSecrets", "AlarmTopic", "BaseUrl", "ReceiverLog"),
            "unused",
        ),
    }

    @Request.application
    def answer(request):
        server.asked.append(
            (parse_qs(request.get_data(as_text=True))["StackName"][0], request.headers["Authorization"])
        )
        if server.error:
            return Response(f"<ErrorResponse><Error><Code>{server.error}</Code></Error></ErrorResponse>", 400)
        members = "".join(
            f"<member><OutputKey>{name}</OutputKey><OutputValue>{value}</OutputValue></member>"
            for name, value in outputs.items()
        )
        return Response(
            "<DescribeStacksResponse><DescribeStacksResult><Stacks><member>"
            "<StackId>arn:aws:cloudformation:us-east-1:111122223333:stack/name/1</StackId>"
            "<StackStatus>CREATE_COMPLETE</StackStatus><CreationTime>2027-01-01T00:00:00Z</CreationTime>"
            f"<Outputs>{members}</Outputs></member></Stacks></DescribeStacksResult></DescribeStacksResponse>"
        )

    server = serve(answer)
    server.asked, server.error, server.outputs = [], None, outputs
    monkeypatch.setenv("AWS_ENDPOINT_URL_CLOUDFORMATION", f"http://127.0.0.1:{server.port}")
    monkeypatch.chdir(inbox_project.root)
    yield server
    server.shutdown()


def one_line(*arguments, code=1):
    [line] = invoke("list", *arguments, code=code).output.splitlines()
    return line


def test_the_environment_names_the_stack_and_commands_suggest_it_again(inbox, cloudformation, shop):
    result = invoke("pause", "shop", "--config-env", "staging")

    assert result.stderr == "Stack webhook-inbox-staging in account 111122223333, us-east-1\n"
    assert "`inbox resume shop --config-env staging`" in result.stdout
    assert send(inbox, "e1").status == "waiting"


@pytest.mark.parametrize("given", ["app-Inbox-1", "arn:aws:cloudformation:us-east-1:111122223333:stack/app-Inbox-1/1"])
@pytest.mark.parametrize(
    ("environment", "option"),
    [("default", "--stack"), ("staging", "--config-env staging --stack"), ("unknown-to-samconfig", "--stack")],
)
def test_a_stack_can_be_named_and_commands_suggest_it_again(cloudformation, shop, given, environment, option):
    cloudformation.outputs["Environment"] = environment

    result = invoke("pause", "shop", "--stack", given)

    assert [name for name, _ in cloudformation.asked] == [given]
    assert result.stderr.startswith("Stack app-Inbox-1 in")
    assert f"`inbox resume shop {option} app-Inbox-1`" in result.stdout


def test_a_wrong_stack_never_leads_to_another_stack(cloudformation):
    assert "--stack is empty" in invoke("list", "--stack", "", code=2).stderr
    assert "reaches no AWS account" in invoke("list", "--stack", "app", "--local", code=2).stderr
    assert not cloudformation.asked
    cloudformation.outputs.clear()
    parent = one_line("--stack", "app")
    cloudformation.error = "ValidationError"
    missing = one_line("--stack", "app")
    assert ("not its parent" in parent, "Check --stack" in missing) == (True, True)
    assert "sam deploy" not in parent + missing


def test_options_beat_samconfig_which_beats_the_environment(cloudformation, tmp_path, monkeypatch):
    profiles = (f"[{name}]\naws_access_key_id = {name}\naws_secret_access_key = test\n" for name in ("one", "two"))
    (tmp_path / "credentials").write_text("".join(profiles))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    (tmp_path / "samconfig.toml").write_text(
        '[default.global.parameters]\nstack_name = "mine"\nprofile = "one"\nregion = "eu-west-1"\n'
    )
    cloudformation.error = "ValidationError"

    assert 'No stack "mine" in eu-west-1' in one_line()
    assert "in eu-central-1" in one_line("--profile", "two", "--region", "eu-central-1")
    assert ["Credential=one/" in signed for _, signed in cloudformation.asked] == [True, False]


@pytest.mark.parametrize(
    ("error", "fix"), [("AccessDenied", "OperatorPolicy"), ("ExpiredToken", "Sign in again"), ("Unheard", "Try again")]
)
def test_an_error_from_aws_is_one_line_with_the_fix(cloudformation, error, fix):
    cloudformation.error = error

    assert fix in one_line()


def test_what_is_missing_is_one_line_with_the_fix(cloudformation, monkeypatch):
    assert 'Did you mean "staging"' in one_line("--config-env", "stagin", code=2)
    assert "list-profiles" in one_line("--profile", "nobody")
    assert "not a region" in one_line("--region", "EU West", code=2)
    assert "`inbox dev` is not running" in one_line("--local")
    cloudformation.outputs.clear()
    assert "lacks the outputs" in one_line()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "No AWS credentials" in one_line()
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.delenv("AWS_REGION")
    assert "No AWS region" in one_line()
