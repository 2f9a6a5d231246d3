"""What the sweep strikes. Each flow sets the scene, acts inside `struck(role)`, and checks what is its own to check.

The ledger checks the promises.
"""

from functools import partial

from tests.proof.ledger import CARD
from tests.proof.shop import ATTEMPTS, Shop
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import keys
from webhook_inbox.units import MINUTE

FLOWS = {}
PERSON = "person@example.com"


def flow(function):
    FLOWS[function.__name__] = function
    return function


def _stored(shop, *facts):
    for fact in facts:
        assert shop.deliver(fact) == 200
    return facts


def _processed(shop, *facts):
    _stored(shop, *facts)
    shop.world.clock.sleep(5)
    return facts


def _spooled(shop, *facts):
    shop.world.network.faults = lambda call: ["refuse"] if call.service == "dynamodb" else ()
    assert shop.deliver(*facts) == 200
    shop.world.network.faults = lambda call: ()
    return facts


def _statuses(shop, *facts):
    assert shop.world.minutes(30, until=shop.ledger.is_settled)
    return [shop.ledger.status(fact) for fact in facts]


# The receiver


def _receive(shop, struck, source, count=1, large=False, table_down=False):
    """A delivery and its duplicate."""
    facts = [shop.fact(source, large=large) for _ in range(count)]
    with struck("receiver", down="dynamodb" if table_down else None):
        replies = [shop.deliver(*facts), shop.deliver(*facts)]
    assert 200 in replies
    assert _statuses(shop, *facts) == ["done"] * count
    assert [len(fact.started_at) for fact in facts] == [1] * count


FLOWS["receive"] = partial(_receive, source="shop")
FLOWS["receive_large"] = partial(_receive, source="shop", large=True)
FLOWS["receive_unsigned_id"] = partial(_receive, source="projects")
FLOWS["receive_batch"] = partial(_receive, source="bulk", count=3)
FLOWS["receive_into_spool"] = partial(_receive, source="shop", table_down=True)


@flow
def receive_forgery(shop, struck):
    with struck("receiver"):
        shop.forge("shop")
    assert not shop.ledger.records


# The processor


def _process(shop, struck, *facts, seconds=5):
    shop.world.stream.enable(False)
    _stored(shop, *facts)
    with struck("processor"):
        shop.world.stream.enable(True)
        shop.world.clock.sleep(seconds)
    return _statuses(shop, *facts)


@flow
def process(shop, struck):
    assert _process(shop, struck, shop.fact(), shop.fact(), shop.fact(type="unknown")) == ["done", "done", "unhandled"]


@flow
def process_failures(shop, struck):
    plans = (["error"], ["later"], ["permanent"] * ATTEMPTS, ["hang"])
    facts = [shop.fact(plan=plan) for plan in plans]
    assert _process(shop, struck, *facts, seconds=40) == ["done", "done", "failed", "done"]


def _overrun(shop, struck, threads, async_sources=()):
    """One handler has steps, one overruns, and one blocks in a call that only a signal can interrupt."""
    shop.async_sources = async_sources
    shop.deploy(threads)
    facts = [shop.fact(type="receipt", order=2), *(shop.fact(plan=[plan], order=2) for plan in ("spin", "hang"))]
    assert _process(shop, struck, *facts, seconds=40) == ["done"] * 3


FLOWS["process_overruns_on_threads"] = partial(_overrun, threads=4)
FLOWS["process_async"] = partial(_overrun, threads=1, async_sources=["shop"])
FLOWS["process_async_on_threads"] = partial(_overrun, threads=4, async_sources=["shop"])


@flow
def process_a_task_that_was_left(shop, struck):
    shop.async_sources = ["shop"]
    shop.deploy()
    assert _process(shop, struck, shop.fact(type="receipt", order=1)) == ["done"]


@flow
def process_large_and_masked(shop, struck):
    facts = shop.fact(large=True), shop.fact("private", large=True), shop.fact("private")
    assert _process(shop, struck, *facts) == ["done"] * 3


def _contend(shop, struck, type):
    shop.deploy(threads=2)
    assert _process(shop, struck, shop.fact(type=type, seconds=1), shop.fact(type=type, seconds=1)) == ["done"] * 2


FLOWS["process_one_object"] = partial(_contend, type="order")
FLOWS["process_steps"] = partial(_contend, type="receipt")


@flow
def process_backlog(shop, struck):
    """The second event goes to the run queue for lack of time, and the third for its long timeout."""
    facts = shop.fact(seconds=3), shop.fact(), shop.fact(type="long")
    assert _process(shop, struck, *facts, seconds=10) == ["done"] * 3


@flow
def process_a_named_handler(shop, struck):
    """Each job stays in its event's item. One fails once, and the other has its payload in S3 and masked."""
    facts = shop.fact(type="named", plan=["error"]), shop.fact("private", "named", large=True)
    assert _process(shop, struck, *facts, seconds=40) == [{"mail": "done"}] * 2
    assert not any(record.job_items for record in shop.ledger.records.values())


def _packed(shop, struck, type, threads, ending):
    """The jobs share messages, and are so slow that some are handed back."""
    shop.deploy(threads)
    facts = [shop.fact(type=type, seconds=2.5) for _ in range(5 * threads + 1)]
    assert _process(shop, struck, *facts, seconds=15) == [ending] * len(facts)
    assert shop.ledger.counts["jobs handed back"] or shop.world.network.injected


FLOWS["process_packed"] = partial(_packed, type="long", threads=1, ending="done")
FLOWS["process_packed_and_named"] = partial(_packed, type="named-long", threads=2, ending={"mail": "done"})


def _shared(status, **others):
    return dict.fromkeys(("default", "mail", "crm"), status) | others


@flow
def process_named_handlers(shop, struck):
    """One of the three fails once. The payload is masked after the last."""
    assert _process(shop, struck, shop.fact("private", "shared", plan=["error"]), seconds=40) == [_shared("done")]


def _together(shop, struck, threads):
    """The invocation that creates the three jobs runs them, and only the last writes the event."""
    shop.deploy(threads)
    assert _process(shop, struck, shop.fact("private", "shared")) == [_shared("done")]
    assert CARD not in shop.ledger.everything_stored()


FLOWS["process_named_handlers_in_turn"] = partial(_together, threads=1)
FLOWS["process_named_handlers_at_once"] = partial(_together, threads=4)


def _controlled(shop, struck, type, handler, count, seconds):
    facts = [shop.fact(type=type, seconds=1) for _ in range(count)]
    assert _process(shop, struck, *facts, seconds=seconds) == [{handler: "done"}] * count


FLOWS["process_rate"] = partial(_controlled, type="rated", handler="api", count=2, seconds=10)
FLOWS["process_concurrency"] = partial(_controlled, type="limited", handler="export", count=3, seconds=10)
FLOWS["process_delay"] = partial(_controlled, type="delayed", handler="default", count=1, seconds=100)


@flow
def process_limits_of_the_unnamed_handler(shop, struck):
    shop.unnamed_limits = {"rate": "2/s", "concurrency": 1}
    shop.deploy()
    facts = [shop.fact("projects", seconds=1) for _ in range(2)]
    assert _process(shop, struck, *facts, seconds=10) == [{"default": "done"}] * 2


def _debounced(shop, struck, type, handler):
    """The latest arrives in the middle. A fault may keep another out of its window, and that one then runs too."""
    facts = [shop.fact(type=type, created=int(shop.world.clock.now) - age) for age in (1, 0, 2)]
    older, latest, oldest = (each[handler] for each in _process(shop, struck, *facts, seconds=40))
    assert latest == "done"
    assert older == oldest == "superseded" or shop.world.network.injected


FLOWS["process_debounce"] = partial(_debounced, type="update", handler="sync")
FLOWS["process_every_control"] = partial(_debounced, type="mirrored", handler="mirror")


@flow
def process_debounce_under_a_mask(shop, struck):
    """The superseded event stays whole until the latest has run, and is masked then."""
    facts = [shop.fact("private", "update") for _ in range(2)]
    assert _process(shop, struck, *facts, seconds=40)[1] == {"sync": "done"} or shop.world.network.injected
    assert CARD not in shop.ledger.everything_stored() or shop.world.network.injected


def _in_both_orders(shop, struck, first, second, ending):
    """For one order the job comes first, and for another the event that it is about. They are in separate batches."""
    now = int(shop.world.clock.now)
    jobs, others = ([shop.fact(*kind, order=order, created=now) for order in (1, 2)] for kind in (first, second))
    with struck("processor"):
        _processed(shop, jobs[0], others[1])
        _processed(shop, jobs[1], others[0])
    statuses = _statuses(shop, *jobs, *others)
    assert statuses[2:] == ["done"] * 2
    # A fault can keep a cancelling event from being routed until after the delay. The ledger checks that it did.
    assert statuses[:2] == [ending] * 2 or (shop.world.network.injected and "cancelled" in ending.values())


FLOWS["process_cancel"] = partial(
    _in_both_orders, first=("shop", "reminder"), second=("shop", "paid"), ending={"follow-up": "cancelled"}
)
FLOWS["process_wait"] = partial(
    _in_both_orders, first=("shop", "parcel"), second=("private", "stock"), ending={"default": "done"}
)
FLOWS["process_wait_beside_another_job"] = partial(
    _in_both_orders, first=("shop", "kit"), second=("private", "stock"), ending={"default": "done", "mail": "done"}
)


@flow
def process_a_wait_that_runs_out(shop, struck):
    [fact] = _processed(shop, shop.fact(type="parcel"))
    with struck("processor"):
        shop.world.minutes(6)
    assert _statuses(shop, fact) == [{"default": "failed"}]


@flow
def process_paused(shop, struck):
    shop.pause("shop")
    with struck("processor"):
        [fact] = _processed(shop, shop.fact())
    assert not fact.started_at
    shop.resume("shop")
    assert _statuses(shop, fact) == ["done"]


# The watchdog


@flow
def watch(shop, struck):
    """One run with every task to do: a retry, a lapsed lease, a spool, an expired body, an orphan and a message."""
    shop.world.queue.enable(False)
    retried, failed = shop.fact(plan=["error"]), shop.fact(plan=["permanent"])
    expired, crashed = shop.fact("private", large=True), shop.fact(plan=["crash"])
    _processed(shop, retried, failed, expired, expired, crashed)
    spooled = _spooled(shop, shop.fact("projects", large=True)) + _spooled(shop, shop.fact("bulk"), shop.fact("bulk"))
    shop.world.clock.sleep(11 * MINUTE)
    with struck("watchdog"):
        shop.world.tick()
    shop.world.queue.enable(True)
    assert _statuses(shop, retried, crashed, *spooled, failed) == [*["done"] * 5, "failed"]


@flow
def watch_jobs(shop, struck):
    """One run finds a lost message, a long wait that nears its end, and a line whose turns nobody holds."""
    shop.world.queue.delays = lambda: ()
    lost, postponed = _processed(shop, shop.fact(type="rated"), shop.fact(type="postponed"))
    shop.world.queue.delays = lambda: (0,)
    line = _processed(shop, *(shop.fact(type="limited", seconds=1, plan=plan) for plan in (["crash"], ["crash"], [])))
    shop.world.clock.sleep(11 * MINUTE)
    with struck("watchdog"):
        shop.world.tick()
    assert _statuses(shop, lost, postponed, *line) == [
        {"api": "done"},
        {"follow-up": "done"},
        *[{"export": "done"}] * 3,
    ]


# The operator, who repeats a command that was cut short


@flow
def replay(shop, struck):
    [fact] = _processed(shop, shop.fact(plan=["permanent"], large=True))
    with struck("operator"):
        shop.replay(fact)
    assert _statuses(shop, fact) == ["done"]


@flow
def replay_in_bulk(shop, struck):
    facts = _processed(shop, *(shop.fact(plan=["permanent"]) for _ in range(3)))
    with struck("operator"):
        shop.replay_all(source="shop", status="failed")
    assert _statuses(shop, *facts) == ["done"] * 3
    assert [len(fact.started_at) for fact in facts] == [2] * 3


@flow
def replay_a_failed_job(shop, struck):
    [fact] = _processed(shop, shop.fact(type="shared", plan=["permanent"]))
    with struck("operator"):
        shop.replay(fact)
    assert _statuses(shop, fact) == [_shared("done")]
    assert len(fact.started_at) in (4, 7)  # A command that is repeated after all has finished replays them all.


@flow
def replay_with_an_added_handler(shop, struck):
    [fact] = _processed(shop, shop.fact())
    shop.deploy(added=True)
    with struck("operator"):
        shop.replay(fact, handler="added")
    assert _statuses(shop, fact) == [{"default": "done", "added": "done"}]
    assert len(fact.handled_by["default"]) == 1


@flow
def replay_beside_a_folded_job_that_waits(shop, struck):
    [fact] = _processed(shop, shop.fact(type="postponed"))
    shop.on("shop", "postponed", name="added")
    with struck("operator"):
        shop.replay(fact, handler="added")
    assert _statuses(shop, fact) == [{"follow-up": "done", "added": "done"}]


@flow
def replay_beside_a_folded_job_that_runs(shop, struck):
    shop.deliver(fact := shop.fact("private", "named-long", seconds=20))
    shop.world.clock.sleep(5)
    shop.on("private", "named-long", name="added")
    with struck("operator"):
        shop.replay(fact, handler="added")
    assert _statuses(shop, fact) == [{"mail": "done", "added": "done"}] or shop.world.network.injected
    assert len(fact.handled_by["mail"]) == 1


@flow
def replay_a_keyed_step(shop, struck):
    [fact] = _processed(shop, shop.fact(type="receipt"))
    with struck("operator"):
        shop.replay(fact, step="receipt")
    assert _statuses(shop, fact) == ["done"]
    assert shop.ledger.counts["runs of the step note"] == 1
    assert shop.ledger.counts["runs of the step receipt"] >= 2


@flow
def retime(shop, struck):
    """A deploy has raised a rate, and the jobs that hold slots under the old one do not wait for them."""
    shop.unnamed_limits = {"rate": "1/h"}
    shop.deploy()
    facts = _processed(shop, *(shop.fact("projects") for _ in range(3)))
    shop.unnamed_limits = {"rate": "1/s"}
    shop.deploy()
    with struck("operator"):
        shop.retime()
    assert _statuses(shop, *facts) == [{"default": "done"}] * 3


def _end_jobs(shop, struck, command, ending):
    """One event's jobs are done and failed, and another's is scheduled."""
    failed = shop.fact("private", "shared", customer=PERSON, plan=["permanent"] * 2)
    facts = _processed(shop, failed, shop.fact("private", "postponed", customer=PERSON))
    with struck("operator"):
        command(shop, *facts)
    shared, postponed = _statuses(shop, *facts)
    assert sorted(shared.values()) == sorted([ending, ending, "erased" if ending == "erased" else "done"])
    assert postponed == {"follow-up": ending}
    assert ending != "erased" or PERSON not in shop.ledger.everything_stored()


FLOWS["discard_jobs"] = partial(_end_jobs, command=lambda shop, *it: list(map(shop.discard, it)), ending="discarded")
FLOWS["import_jobs"] = partial(_end_jobs, command=Shop.import_ids, ending="done")
FLOWS["erase_jobs"] = partial(_end_jobs, command=lambda shop, *_: shop.erase(PERSON), ending="erased")


@flow
def pause_and_resume_jobs(shop, struck):
    with struck("operator"):
        shop.pause("shop")
        facts = _processed(shop, shop.fact(type="shared"), shop.fact(type="rated"))
        assert not any(fact.started_at for fact in facts)
        shop.resume("shop")
    assert _statuses(shop, *facts) == [_shared("done"), {"api": "done"}]


@flow
def pause_and_resume_one_handler(shop, struck):
    with struck("operator"):
        shop.pause("shop", "crm")
        [fact] = _processed(shop, shop.fact(type="shared"))
        assert shop.ledger.status(fact) == _shared("done", crm="waiting")
        shop.resume("shop", "crm")
    assert _statuses(shop, fact) == [_shared("done")]


@flow
def discard(shop, struck):
    [fact] = _processed(shop, shop.fact("private", plan=["permanent"], large=True))
    with struck("operator"):
        shop.discard(fact)
    assert _statuses(shop, fact) == ["discarded"]


@flow
def pause_and_resume(shop, struck):
    with struck("operator"):
        shop.pause("shop")
        facts = _processed(shop, shop.fact(), shop.fact())
        assert not any(fact.started_at for fact in facts)
        shop.resume("shop")
    assert _statuses(shop, *facts) == ["done"] * 2


@flow
def erase(shop, struck):
    done, failed = shop.fact(customer=PERSON, large=True), shop.fact(customer=PERSON, plan=["permanent"])
    _processed(shop, done, done, failed)
    spooled = _spooled(shop, shop.fact("bulk", customer=PERSON), shop.fact("bulk"))
    marked = _spooled(shop, shop.fact("projects", customer=PERSON))
    with struck("operator"):
        shop.erase(PERSON)
    assert PERSON not in shop.ledger.everything_stored()
    assert _statuses(shop, done, failed, *marked, *spooled) == [*["erased"] * 4, "done"]


@flow
def import_ids(shop, struck):
    shop.pause("shop")
    [stored], new = _processed(shop, shop.fact()), shop.fact()
    with struck("operator"):
        shop.import_ids(stored, new)
    shop.resume("shop")
    assert _statuses(shop, stored, *_processed(shop, new)) == ["done"] * 2
    assert not stored.started_at + new.started_at


@flow
def set_and_retire_keys(shop, struck):
    others = shop.world.operate(Services.signing_keys)
    with struck("operator"):
        shop.add_key("shop")
        shop.retire_old_keys("shop")
    stored = shop.world.operate(Services.signing_keys)
    assert [key.secret for key in stored.pop("shop")] == [shop.secrets["shop"]] != [others.pop("shop")[0].secret]
    assert stored == others


@flow
def set_and_remove_handler_secrets(shop, struck):
    with struck("operator"):
        for name in ("first", "second"):
            shop.insist(partial(keys.set_handler_secret, name=name, value="value"))
        shop.insist(partial(keys.remove_handler_secret, name="first"))
    assert shop.world.operate(keys.handler_secret_names) == ["second"]


# Tenants


@flow
def receive_for_tenants(shop, struck):
    """Two tenants send the same id twice, under their own keys and under a shared one."""
    shop.switch_on_tenants(["a", "b"])
    facts = [shop.fact(source, tenant=tenant, id="1001") for source in ("stores", "shops") for tenant in "ab"]
    with struck("receiver"):
        for fact in facts:
            assert 200 in [shop.deliver(fact), shop.deliver(fact)]
    assert _statuses(shop, *facts) == ["done"] * 4


@flow
def process_tenant_rate(shop, struck):
    shop.switch_on_tenants(["a", "b"])
    with struck("processor"):
        facts = _processed(shop, *(shop.fact("stores", "metered", tenant=tenant) for tenant in "aab"))
    assert _statuses(shop, *facts) == [{"meter": "done"}] * 3


@flow
def pause_and_resume_a_tenant(shop, struck):
    tenants = shop.switch_on_tenants(["a"])
    tenants.pause("stores", "a")
    facts = _processed(shop, shop.fact("stores", tenant="a"), shop.fact("stores", "shared", tenant="a"))
    with struck("operator"):
        tenants.resume("stores", "a")
    assert shop.world.minutes(30, until=shop.ledger.is_settled)
    assert all(fact.started_at for fact in facts)


@flow
def recover_a_tenants_deliveries(shop, struck):
    tenants = shop.switch_on_tenants(["a"])
    tenants.change_secret("a")
    assert shop.deliver(fact := shop.fact("stores", tenant="a")) == 401
    tenants.enter_secret("a")
    with struck("watchdog"):
        shop.world.tick()
    assert shop.world.minutes(10, until=lambda: fact.started_at)


@flow
def remove_and_erase_tenants(shop, struck):
    tenants = shop.switch_on_tenants(["a", "b", "c"])
    facts = _processed(shop, *(shop.fact("stores", "reminder", tenant=tenant, large=True) for tenant in "abc"))
    _processed(shop, shop.fact("stores", "paid", tenant="a", order=2))
    tenants.erase("stores", "a")
    tenants.remove("b")
    with struck("watchdog"):
        shop.world.tick()
    assert shop.world.minutes(15, until=lambda: tenants.is_erased("stores", "a"))
    erased, discarded, done = (each["follow-up"] for each in _statuses(shop, *facts))
    assert (erased, done) == ("erased", "done")
    assert discarded == "discarded" or shop.world.network.injected
