import json
import tomllib

import pytest
from botocore.awsrequest import AWSResponse
from msgspec.structs import replace

from tests.support import SHOP, failing, instead_of_emulator, minutes, send
from webhook_inbox import PermanentError
from webhook_inbox.config import inbox_toml
from webhook_inbox.senders import Reply
from webhook_inbox.tools.admin.account import subnets_without_sqs
from webhook_inbox.tools.project import distribution, inspection

TOML = SHOP + '[sources.spare]\nsender = "github"\n'


def reply(status, body):
    def answer(request):
        response = AWSResponse(request.url, status, {}, None)
        response._content = json.dumps(body).encode()
        return response

    return answer


@pytest.fixture
def outputs():
    mappings = {"ProcessorMapping": "m-1", "QueueMapping": "m-2"}
    return mappings | {"QueueConcurrency": "2", "LibraryVersion": distribution.version()}


@pytest.fixture
def account(inbox):
    """What Lambda says of the mapping and the account, which the emulator does not model."""
    answers = {"State": "Enabled", "AccountLimit": {"UnreservedConcurrentExecutions": 1000}}

    client = inbox.engine.clients["operator"]("lambda")
    with instead_of_emulator(inbox, client, "before-send.lambda", reply(200, answers)):
        yield answers


@pytest.fixture
def doctor(inbox, run, shop, naps, account, monkeypatch):
    """Runs it on a stack that starts out sound, and returns all that is not ok."""
    no_flows = {"entity": None, "cancel_on": [], "wait_for": None, "wait_max": None}
    routes = [{"source": "shop", "pattern": "order.paid", "name": "default", "ignored": False, **no_flows}]
    monkeypatch.setattr(inspection, "routes", lambda *_: routes)
    sns = inbox.engine.clients["operator"]("sns")
    subscription = sns.subscribe(TopicArn=inbox.engine.stack.topic, Protocol="email", Endpoint="alarms@example.com")
    inbox.advance("1m")
    inbox.advance("1m")

    def examine(code, processing=True):
        naps.meanwhile[:] = [inbox.process] * processing
        lines = run("doctor", "--json", code=code).lines
        return [(line["check"], line["verdict"], line["detail"]) for line in lines if line["verdict"] != "ok"]

    examine.unsubscribe = lambda: sns.unsubscribe(SubscriptionArn=subscription["SubscriptionArn"])
    examine.routes = routes
    return examine


def verdicts(findings):
    return {check: verdict for check, verdict, _ in findings}


def test_a_sound_stack_passes_and_its_canary_is_not_listed(doctor, run):
    assert doctor(0) == []
    assert run("list").stdout == ""


def test_each_fault_of_the_account_is_named(inbox, doctor, account):
    inbox.advance("10m")  # The mappings are no longer new.
    doctor.unsubscribe()
    account |= {"State": "Disabled", "AccountLimit": {"UnreservedConcurrentExecutions": 10}}
    inbox.engine.set_keys({"spare": []})

    assert verdicts(doctor(1, processing=False)) == {
        "alarm subscription": "problem",
        "stream mapping": "problem",
        "queue mapping": "problem",
        "concurrency": "warning",
        "secrets": "problem",
        "canary": "problem",
    }


def test_an_endpoint_that_refuses_the_canary_is_a_problem(inbox, doctor, monkeypatch):
    monkeypatch.setattr(inbox.engine, "post", lambda delivery: Reply(403))

    [(check, _, detail)] = doctor(1)

    assert (check, "status 403" in detail) == ("canary", True)


def test_a_canary_that_goes_through_the_spool_is_a_problem_even_if_it_soon_runs(inbox, doctor, run, naps):
    naps.meanwhile.append(inbox.engine.tick)

    with failing(inbox, "receiver", "dynamodb", "PutItem"):
        lines = run("doctor", "--json", code=1).lines

    [problem] = (line for line in lines if line["verdict"] != "ok")
    assert (problem["check"], "went to the spool" in problem["detail"]) == ("canary", True)


def test_a_reader_is_told_that_the_watchdogs_canary_went_through_the_spool(inbox, doctor):
    inbox.advance("10m")
    with failing(inbox, "receiver", "dynamodb", "PutItem"):
        minutes(inbox, 7)

    with failing(inbox, "operator", "secretsmanager"):
        details = {check: detail for check, _, detail in doctor(1)}

    assert "waited in the spool" in details["canary"]


def test_it_does_not_advise_running_itself(inbox, doctor):
    inbox.clock.offset += 3600  # The watchdog has not run.
    [detail] = (detail for _, _, detail in doctor(1) if "problems go unreported" in detail)
    assert "inbox doctor" not in detail


def test_a_source_that_has_left_the_file_is_reported_with_its_events_and_key(inbox, doctor, shop):
    shop.error = PermanentError()
    send(inbox, "e1")
    config = inbox.engine.config
    inbox.engine.operator.config = replace(config, sources={"spare": config.sources["spare"]})

    details = "\n".join(detail for *_, detail in doctor(1))

    for words in ("inbox.toml, or its library, differs", "inbox discard --source shop", "inbox secret retire shop"):
        assert words in details


def test_a_source_that_was_switched_to_own_keys_is_reported_until_its_old_key_is_retired(inbox, doctor, run):
    switched = TOML + 'tenants = "own-keys"\n[sources.new]\nsender = "github"\ntenants = "own-keys"\n'
    inbox.engine.configure(inbox_toml.read(tomllib.loads(switched))["default"])
    run("secret", "set", "spare", "--tenant", "acme", input="acmes-secret")
    minutes(inbox, 1)

    [(check, verdict, detail)] = doctor(0)

    assert (check, verdict) == ("secrets", "warning")
    for words in ("spare still has a key", "answers 404", "Switch it back", "`inbox secret retire spare --force"):
        assert words in detail

    run("secret", "retire", "spare", "--force")

    assert doctor(0) == []
    assert inbox.client.tenants("spare").names() == ["acme"]


def test_an_operator_who_may_not_read_secrets_gets_the_other_checks(inbox, doctor):
    client = inbox.engine.clients["operator"]("secretsmanager")
    denial = reply(400, {"__type": "AccessDeniedException"})

    with instead_of_emulator(inbox, client, "before-send.secrets-manager", denial):
        assert verdicts(doctor(0)) == {"secrets": "could not check"}


def test_any_other_error_from_aws_is_a_problem(inbox, doctor):
    with failing(inbox, "operator", "secretsmanager"):
        assert verdicts(doctor(1)) == {"secrets": "problem"}


def test_the_advice_on_versions_and_workers_follows_the_stack_and_the_account(inbox, doctor, run, outputs, naps):
    naps.meanwhile.append(inbox.process)
    assert "set QueueConcurrency=50" in run("doctor").stdout
    outputs |= {"QueueConcurrency": "900", "LibraryVersion": "99.0"}
    newer, workers = (detail for *_, detail in doctor(0))
    assert ("refuse to change" in newer, "could throttle" in workers) == (True, True)
    outputs |= {"QueueConcurrency": "2", "LibraryVersion": "0.2.0"}
    assert verdicts(doctor(0)) == {"library": "warning"}


@pytest.mark.parametrize(
    ("limit", "workers", "factor", "words"),
    [
        (10, "2", "1", "leaves about 3 for the receiver"),
        (100, "25", "1", "set QueueConcurrency=21"),
        (100, "2", "10", "Lower ParallelizationFactor"),
    ],
)
def test_the_streams_processors_count_against_the_accounts_limit(
    doctor, account, outputs, limit, workers, factor, words
):
    account["AccountLimit"] = {"UnreservedConcurrentExecutions": limit}
    outputs |= {"QueueConcurrency": workers, "ParallelizationFactor": factor}
    [(check, verdict, detail)] = doctor(0)
    assert (check, verdict) == ("concurrency", "warning")
    assert words in detail


@pytest.mark.parametrize(("age", "waits"), [(0, True), (3600, False)])
def test_only_a_new_mapping_gets_minutes_for_the_canary(inbox, doctor, naps, age, waits):
    inbox.advance(age)
    doctor(1, processing=False)
    assert (sum(naps) > 120) == waits


def test_a_subnet_reaches_sqs_through_a_nat_gateway_or_an_endpoint_and_not_an_internet_gateway(inbox):
    clients = inbox.engine.operator.clients
    ec2 = clients("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnets = closed, public, private = tuple(
        ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{number}.0/24")["Subnet"]["SubnetId"] for number in range(3)
    )
    for subnet, way_out in {
        public: {"GatewayId": ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]},
        private: {"NatGatewayId": ec2.create_nat_gateway(SubnetId=public)["NatGateway"]["NatGatewayId"]},
    }.items():
        table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **way_out)
    assert subnets_without_sqs(clients, subnets) == [closed, public]

    service = "com.amazonaws.us-east-1.sqs"
    ec2.create_vpc_endpoint(VpcId=vpc, ServiceName=service, VpcEndpointType="Interface", PrivateDnsEnabled=True)
    assert subnets_without_sqs(clients, subnets) == []
