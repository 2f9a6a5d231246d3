"""`make mutants`: takes out each guard, and each clause of a write's condition. Some test must then fail.

Each test runs once as it is, which shows the mutants that it reaches, and again with those that are still alive.
"""

import argparse
import os
import signal
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import zip_longest

import pytest

from tests.proof.mutations import PACKAGE, Importer, Switches

FILES = (
    "model/*.py",
    "quarantine/counters.py",
    "aws/dynamodb/table.py",
    "aws/secrets_manager.py",
    "runtime/ingestion.py",
    "quarantine/store.py",
    "quarantine/readmit.py",
    "processor/attempt.py",
    "processor/gates/*.py",
    "processor/leasing.py",
    "processor/siblings.py",
    "processor/invoke/step_keys.py",
    "senders/verify/algorithms.py",
    "senders/verify/chains.py",
    "senders/engine.py",
    "senders/verify/fixed_urls.py",
    "senders/verify/public_keys.py",
    "senders/verify/jwt.py",
    "senders/verify/verification.py",
)
# The quickest and most particular come first.
TESTS = (
    *(f"model/test_{name}_rules.py" for name in ("control", "event", "job", "report")),
    "senders",
    *(f"proof/test_{name}.py" for name in ("races", "conflicts", "outages", "scheduling")),
    *("runtime", "quarantine", "processor", "receiver", "watchdog", "alerts", "catch_up", "tools/cli", "tools/console"),
    *("model/test_format.py", "model/test_format_2.py"),
    *(f"proof/test_{name}.py" for name in ("recovery", "sweep", "simulation", "losses")),
)
QUICK = "not (browser or containers or deploy or gitea or libraries or oracle or policy or postgres or soak or vectors)"
# Guards whose loss changes no outcome, each with what it is there for.
_FOR_MYPY, _SAVES_A_READ = "It only narrows a type", "It only saves a read"
_SAVES_WORK, _CHECKED_TWICE = "It only saves an import or some CPU time", "Another check gives the same outcome"
HARMLESS = {
    ("processor/gates/debounce.py", "_outlast", "job -> True"): _FOR_MYPY,
    ("processor/gates/debounce.py", "_outlast", "self._join(job, window, settings, now) -> False"): _SAVES_A_READ,
    ("processor/gates/debounce.py", "_join", "waiting -> True"): _FOR_MYPY,
    ("processor/gates/debounce.py", "_is_waiting", "job is not None -> True"): _FOR_MYPY,
    ("processor/gates/entity.py", "event_fields", "lease -> True"): _FOR_MYPY,
    ("processor/gates/gate.py", "entity", "entity is None -> False"): _FOR_MYPY,
    ("processor/invoke/step_keys.py", "mark", "key.keep_result -> True"): _SAVES_A_READ,
    ("processor/invoke/step_keys.py", "mark", "may_keep -> True"): _SAVES_A_READ,
    ("processor/invoke/step_keys.py", "_forget_if_erased", "event -> True"): _FOR_MYPY,
    ("senders/verify/algorithms.py", "key_bytes", "found -> True"): _SAVES_WORK,
    ("senders/verify/chains.py", "_trusted_key", "isinstance(key, public_keys.PublicKey) -> True"): _FOR_MYPY,
    ("senders/verify/chains.py", "_roots", "any(name in root for name in issuers) -> True"): _SAVES_WORK,
    (
        "senders/verify/chains.py",
        "_fetched_issuers",
        "access.access_method == AuthorityInformationAccessOID.CA_ISSUERS -> True",
    ): _CHECKED_TWICE,
    ("senders/engine.py", "receive", "each.signed -> True"): _CHECKED_TWICE,
    ("senders/engine.py", "_answer_offer", "not offers -> False"): _SAVES_WORK,
    (
        "senders/verify/jwt.py",
        "verifies",
        "bool(_JWS.decode(token, key, algorithms=[_name(algorithm)])) -> True",
    ): _FOR_MYPY,
    (
        "senders/verify/verification.py",
        "signatures_in",
        "sender.uses_jwt and reader.token() is None -> False",
    ): _CHECKED_TWICE,
    ("senders/verify/verification.py", "_check_signature", "reader.message() is None -> True"): _SAVES_WORK,
    ("senders/verify/verification.py", "_check_signature", "sender.uses_jwt -> True"): _SAVES_WORK,
    ("senders/verify/verification.py", "_check_signature", "token := reader.token() -> True"): _FOR_MYPY,
    ("senders/verify/verification.py", "_check_time", "sender.uses_jwt -> True"): _SAVES_WORK,
    ("senders/verify/verification.py", "_check_time", "token := reader.token() -> True"): _FOR_MYPY,
    ("senders/verify/verification.py", "_check_time", "not sender.timestamp -> False"): _SAVES_WORK,
}
# A test that takes this many times as long as it did, and this many seconds more, has hung.
SLOWER, GRACE = 3, 1


class Hung(KeyboardInterrupt, pytest.fail.Exception):
    """The product lets the first kind through, and after the second pytest still tears its fixtures down."""


@contextmanager
def cpu_limit(seconds, switches):
    """CPU time, so that a busy machine makes no test fail."""

    def interrupt(*_):
        switches.on = set()  # Nothing else would end a loop on another thread.
        raise Hung

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Hunt:
    """A pytest plugin."""

    def __init__(self, switches, words, output):
        self._switches, self._words, self._output = switches, words, output
        self.reached, self._killed, self.broken_tests = set(), set(), []

    def pytest_runtestloop(self, session):
        self.broken_tests += ["a file that could not be collected"] * session.testsfailed
        for test in session.items:
            self._try(test)
            if not self.alive():
                break
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self):
        try:
            with cpu_limit(self._seconds, self._switches):
                return (yield)
        except KeyboardInterrupt:  # Tests raise it for a crash. pytest would end the session.
            raise AssertionError from None

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        """pytest's own report of a failure takes longer than most tests."""
        has_failed = bool(call.excinfo) and not call.excinfo.errisinstance(pytest.skip.Exception)
        self._has_failed |= has_failed
        return pytest.TestReport(item.nodeid, item.location, {}, "failed" if call.excinfo else "passed", "", call.when)

    def mutants(self):
        known = {*self._switches.all, *self.reached} - self._switches.conditions_built
        known = {mutant for mutant in known if (mutant.file, mutant.function, mutant.change) not in HARMLESS}
        return {mutant for mutant in known if not self._words or any(word in str(mutant) for word in self._words)}

    def alive(self):
        return self.mutants() - self._killed

    def _try(self, test):
        self._switches.reached.clear()
        started_at = time.process_time()
        if self._fails(test, (), seconds=600):
            self.broken_tests.append(test.nodeid)
            return
        seconds = SLOWER * (time.process_time() - started_at) + GRACE
        reached, seen = set(self._switches.reached), set(self.reached)
        self.reached |= reached
        alive = reached & self.alive()
        # Most die at their first test, so only those that have outlived one are tried together.
        groups = [*([mutant] for mutant in sorted(alive - seen, key=str)), *_groups(alive & seen)]
        killed = [mutant for group in groups for mutant in self._search(test, group, seconds)]
        if killed and self._fails(test, (), seconds):  # A mutant has left something behind, or the test is flaky.
            self.broken_tests.append(test.nodeid)
            return
        self._killed.update(killed)
        for mutant in killed:
            print(f"{mutant}\n    {test.nodeid}", file=self._output, flush=True)

    def _search(self, test, group, seconds):
        """Those of the group that make the test fail by themselves."""
        if not self._fails(test, group, seconds):
            return []
        if len(group) == 1:
            return group
        return self._search(test, group[::2], seconds) + self._search(test, group[1::2], seconds)

    def _fails(self, test, mutants, seconds):
        self._switches.on, self._seconds, self._has_failed = set(mutants), seconds, False
        test.config.hook.pytest_runtest_protocol(item=test, nextitem=None)
        self._switches.on = set()
        return self._has_failed


def _groups(mutants):
    """Mutants are tried together, unless they are in one function, where one might hide another."""
    by_function = defaultdict(list)
    for mutant in sorted(mutants, key=str):
        by_function[mutant.file, mutant.function].append(mutant)
    return [list(filter(None, group)) for group in zip_longest(*by_function.values())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="try only the mutants that have one of these, such as a file's name")
    parser.add_argument("--tests", nargs="+", default=[f"tests/{name}" for name in TESTS])
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    files = sorted(str(path.relative_to(PACKAGE)) for pattern in FILES for path in PACKAGE.glob(pattern))
    sys.meta_path.insert(0, Importer(switches := Switches(), files))
    with os.fdopen(os.dup(1), "w") as output:  # pytest captures the usual one.
        hunt = Hunt(switches, options.words, output)
        status = pytest.main(["-p", "no:terminal", "--assert=plain", "-m", QUICK, *options.tests], [hunt])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"The tests were cut short: {status!r}")
    for test in hunt.broken_tests:
        print(f"With no mutant, this fails: {test}")
    for mutant in sorted(alive := hunt.alive(), key=lambda mutant: mutant[:2]):
        print(f"{mutant}\n    NO TEST {'FAILS' if mutant in hunt.reached else 'REACHES IT'}")
    total = len(hunt.mutants())
    print(f"{total - len(alive)} of {total} changes made a test fail, in {time.process_time():.0f} s of CPU")
    print(f"{len(HARMLESS)} more are known to be harmless, and were not tried")
    return int(bool(alive or hunt.broken_tests))


if __name__ == "__main__":
    sys.exit(main())
