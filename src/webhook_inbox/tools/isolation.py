"""Keeps local mode away from any real AWS account."""

import os
from collections.abc import Mapping

from botocore.config import Config
from botocore.session import Session

REGION = "us-east-1"
DUMMY_KEY = "test"


def isolated(environment: Mapping[str, str], endpoint: str) -> dict[str, str]:
    """Return `environment` with dummy AWS settings, so that the handlers' own clients reach only the emulator."""
    unproxied = (environment.get("no_proxy") or environment.get("NO_PROXY") or "127.0.0.1").split(",")
    return {name: value for name, value in environment.items() if not name.startswith("AWS_")} | {
        "AWS_ACCESS_KEY_ID": DUMMY_KEY,
        "AWS_SECRET_ACCESS_KEY": DUMMY_KEY,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": ",".join(dict.fromkeys([*unproxied, "127.0.0.1"])),
    }


def dummy_session() -> Session:
    """Return a session that reads none of the user's profiles, credentials or proxies."""
    unset = dict.fromkeys(("profile", "config_file", "credentials_file"), (None, None, None, None))
    session = Session(session_vars=unset)
    session.set_credentials(DUMMY_KEY, DUMMY_KEY)
    session.set_config_variable("region", REGION)
    session.set_default_client_config(Config(proxies={}))
    return session
