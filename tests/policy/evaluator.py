"""Asks @cloud-copilot/iam-simulate, an independent evaluator, whether IAM would allow a request."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.conftest import ROOT
from tests.policy.permissions import permissions_for
from webhook_inbox.tools.local.resources import ACCOUNT

MODULES = ROOT / ".tools/node-policy/node_modules"
# The evaluator cannot be given an encryption context. So in policies and requests alike, a tag stands in for it.
_CONTEXT_AS_TAG = ("kms:EncryptionContext:aws:dynamodb:tableName", "aws:PrincipalTag/tableName")


class Evaluator:
    def __init__(self, process):
        self._process, self._lock = process, threading.Lock()
        self._verdicts = {}

    def denials(self, deployment, who, call):
        """Return the permissions that the call needs, and that a function or a holder of a managed policy lacks."""
        needed = permissions_for(call, has_key=deployment.has_key)
        return [permission for permission in needed if not self.allows(deployment, who, permission)]

    def allows(self, deployment, who, permission):
        question = deployment, who, repr(permission)
        if question not in self._verdicts:
            self._verdicts[question] = self._simulate(deployment, who, permission)
        return self._verdicts[question]

    def _simulate(self, deployment, who, permission):
        request = {
            "principal": deployment.principal(who),
            "action": permission.action,
            "resource": {"resource": permission.resource, "accountId": ACCOUNT},
            "contextVariables": {"aws:SecureTransport": "true", "aws:SourceIp": "203.0.113.1"} | permission.context,
        }
        simulation = {
            "request": request,
            "identityPolicies": deployment.identity_policies.get(who, []),
            "resourcePolicy": deployment.resource_policy(permission.resource),
            "serviceControlPolicies": [],
            "resourceControlPolicies": [],
        }
        with self._lock:
            print(json.dumps(simulation).replace(*_CONTEXT_AS_TAG), file=self._process.stdin, flush=True)
            answer = json.loads(self._process.stdout.readline())
        # For a resource with a wildcard, "Allowed" would mean only that some resource is allowed.
        assert answer["resultType"] == "single", (permission, answer)
        # The evaluator drops a key that it does not know, and a missing key passes every ForAllValues.
        assert not answer["ignoredContextKeys"], (permission, answer)
        return answer["overallResult"] == "Allowed"


@contextmanager
def start_evaluator():
    assert MODULES.exists(), "The evaluator is not installed. Run `make policy-test`."
    command = ["node", Path(__file__).with_suffix(".js")]
    environment = os.environ | {"NODE_PATH": str(MODULES)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as node:
        yield Evaluator(node)
