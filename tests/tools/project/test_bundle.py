"""The bundler's refusals and its cut of botocore. tests/deploy builds and runs whole bundles."""

import shutil
import ssl
from pathlib import Path

import botocore
import pytest
from botocore.loaders import Loader
from botocore.session import Session

from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import bundle, scaffold
from webhook_inbox.tools.project.bundle import dependencies


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("inbox.toml", '"stripe"', '"strpe"', 'Did you mean "stripe"'),
        (
            "template.yaml",
            "    Version: 0",
            "    Version: 99",
            r"written by Webhook Inbox 99.*`inbox upgrade`",
        ),
        ("template.yaml", "python3.13", "python3.99", "needs it too.*uv python install 3.99"),
        (
            "template.yaml",
            "      Timeout: 10\n",
            "      Policies: [AmazonSQSFullAccess]\n",
            "statements of ReceiverRole",
        ),
        ("template.yaml", "[x86_64]", "[arm64]", "Globals: the build makes functions only for x86_64"),
        ("template.yaml", "      Timeout: 300\n", "      Architectures: [arm64]\n", "Processor: .* only for x86_64"),
        ("template.yaml", "      Timeout: 300\n", "      Runtime: python3.12\n", "Processor: .* Runtime under Globals"),
        ("samconfig.toml", '"Environment=default"', '"Gateway=http"', 'Add "Environment=default"'),
        ("samconfig.toml", '"Environment=staging"', '"Gateway=http"', 'Add "Environment=staging"'),
        ("samconfig.toml", '"Environment=staging"', '"Environment=production"', 'Add "Environment=staging"'),
    ],
)
def test_a_mistake_stops_the_build_and_names_the_fix(tmp_path, file, old, new, message):
    scaffold.init(tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    with pytest.raises(ConfigError, match=message):
        bundle.build(tmp_path, "Receiver", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def trimmed(tmp_path_factory):
    whole, data = Path(botocore.__file__).with_name("data"), tmp_path_factory.mktemp("botocore")
    for service in (*dependencies.RECEIVER_CALLS, "sqs"):
        shutil.copytree(whole / service, data / service)
    for file in whole.glob("*.json"):
        shutil.copy(file, data)
    dependencies.trim(data)
    return data


class Stopped(BaseException):
    pass


def request_made(session, region, service, operation, arguments):
    def stop(request, **_):
        raise Stopped(request.url, request.body, sorted(request.headers))

    client = session.create_client(service, region)
    client.meta.events.register("before-send", stop)
    with pytest.raises(Stopped) as stopped:
        getattr(client, operation)(**arguments)
    url, body, headers = stopped.value.args
    return url, body if isinstance(body, bytes) else None, headers


@pytest.mark.parametrize("region", ["us-east-1", "eu-central-1", "cn-north-1"])
@pytest.mark.parametrize(
    "call",
    [
        ("dynamodb", "put_item", {"TableName": "shop", "Item": {"a": {"L": [{"B": b"\xe9"}]}}}),
        ("dynamodb", "update_item", {"TableName": "shop", "Key": {"pk": {"S": "a"}}}),
        ("s3", "put_object", {"Bucket": "shop", "Key": "bodies/a", "Body": b"\xe9"}),
        ("secretsmanager", "get_secret_value", {"SecretId": "keys"}),
    ],
    ids=lambda call: call[1],
)
def test_the_cut_botocore_makes_the_same_requests_as_the_whole(trimmed, whole, monkeypatch, region, call):
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")  # Each request is stopped before it is sent.
    cut = Session()
    cut.register_component("data_loader", Loader([str(trimmed)], include_default_search_paths=False))
    assert request_made(cut, region, *call) == request_made(whole, region, *call)


@pytest.fixture(scope="module")
def whole():
    return Session()


def test_the_cut_is_small(trimmed):
    assert not (trimmed / "sqs").exists()
    assert sum(path.stat().st_size for path in trimmed.rglob("*.json")) < 400_000


def test_the_receivers_roots_are_amazons_five():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=dependencies.amazon_roots(Path(botocore.__file__).parent))
    names = sorted(each["subject"][-1][0][1] for each in context.get_ca_certs())
    assert names == [*(f"Amazon Root CA {n}" for n in "1234"), "Starfield Services Root Certificate Authority - G2"]
