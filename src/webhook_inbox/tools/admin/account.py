"""Asks AWS about a stack and its account, for an operator's tools."""

import os
from typing import Any, NamedTuple

from botocore.exceptions import ClientError, InvalidRegionError, NoRegionError
from botocore.session import Session
from botocore.utils import validate_region_name

from webhook_inbox.aws.clients import Clients, error_code
from webhook_inbox.errors import ConfigError


class StackDescription(NamedTuple):
    account: str
    status: str
    outputs: dict[str, str]
    created_at: float
    updated_at: float
    subnets: tuple[str, ...] = ()
    """The processor's subnets, if it is in a VPC."""


def sign_in(profile: str | None, region: str | None) -> Clients:
    """Choose the credentials and the region as the SAM CLI would, so that both reach the same stack."""
    session = Session(profile=profile)
    region = region or session.get_config_variable("region") or os.environ.get("AWS_REGION")
    try:
        validate_region_name(region or "")
    except InvalidRegionError:
        raise ConfigError(f'"{region}" is not a region. Write one such as "eu-central-1".') from None
    if not region:
        raise NoRegionError
    session.set_config_variable("region", region)
    return Clients(session)


def region_of(clients: Clients) -> str:
    return str(clients.session.get_config_variable("region"))


def describe(clients: Clients, name: str) -> StackDescription | None:
    try:
        [stack] = clients("cloudformation").describe_stacks(StackName=name)["Stacks"]
    except ClientError as error:
        if error_code(error) != "ValidationError":
            raise
        return None
    parameters = {each["ParameterKey"]: each.get("ParameterValue", "") for each in stack.get("Parameters", ())}
    return StackDescription(
        account=stack["StackId"].split(":")[4],
        status=stack["StackStatus"],
        outputs={each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", ())},
        created_at=stack["CreationTime"].timestamp(),
        updated_at=stack.get("LastUpdatedTime", stack["CreationTime"]).timestamp(),
        subnets=tuple(parameters.get("SubnetIds", "").replace(",", " ").split()),
    )


def mapping_state(clients: Clients, mapping: str) -> tuple[str, str]:
    """Return an event source mapping's state, and the result of its last invocation."""
    reply = clients("lambda").get_event_source_mapping(UUID=mapping)
    return reply["State"], reply.get("LastProcessingResult") or ""


def concurrency(clients: Clients) -> int:
    """Return how many functions without reserved concurrency may run at once in the account."""
    return int(clients("lambda").get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"])


def firing_alarms(clients: Clients, stack: str) -> list[str]:
    alarms = clients("cloudwatch").describe_alarms(AlarmNamePrefix=f"{stack}.", StateValue="ALARM")
    return [alarm["AlarmName"].removeprefix(f"{stack}.") for alarm in alarms["MetricAlarms"]]


def subnets_without_sqs(clients: Clients, subnets: tuple[str, ...]) -> list[str]:
    """Return the subnets that have neither an endpoint for SQS nor a default route that a function can use."""
    ec2 = clients("ec2")
    in_vpc = [{"Name": "vpc-id", "Values": [ec2.describe_subnets(SubnetIds=list(subnets))["Subnets"][0]["VpcId"]]}]

    def every(operation: str, key: str) -> list[dict[str, Any]]:
        return list(ec2.get_paginator(operation).paginate(Filters=in_vpc).search(f"{key}[]"))

    if any(map(_serves_sqs, every("describe_vpc_endpoints", "VpcEndpoints"))):
        return []
    tables = every("describe_route_tables", "RouteTables")
    # The main table's association names no subnet, and applies to each subnet that has no table of its own.
    routes = {each.get("SubnetId"): table["Routes"] for table in tables for each in table.get("Associations", ())}
    return [name for name in subnets if not any(map(_leads_out, routes.get(name, routes.get(None, ()))))]


def _serves_sqs(endpoint: dict[str, Any]) -> bool:
    is_usable = endpoint["State"].lower() == "available" and endpoint.get("PrivateDnsEnabled")
    return bool(is_usable and endpoint["ServiceName"].endswith(".sqs"))


def _leads_out(route: dict[str, Any]) -> bool:
    """Return whether this is a usable default route. An internet gateway is not, since a function has no public IP."""
    is_default = route.get("DestinationCidrBlock") == "0.0.0.0/0" and route.get("State") != "blackhole"
    return is_default and not route.get("GatewayId", "").startswith("igw-")
