"""Our receiver beside the usual one, cold and warm."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks import report, samples, tls
from benchmarks.report import Target, spread
from benchmarks.rig import Function, Invoked, Rig

OURS, SHIPPED, COMPILED = "Webhook Inbox", "Usual, as `sam build` ships it", "Usual, with bytecode"
_COLD_ROUNDS = 15
_WARM_ROUNDS = 300


def cold(rig: Rig) -> list[Target]:
    _cold_starts(rig, 1)  # This untimed round builds the bundles.
    bundles = [*rig.folder.glob("*-Receiver"), *rig.folder.glob("usual-receiver-*")]
    runs, megabytes = _cold_starts(rig, _COLD_ROUNDS, **tls.variables(rig, bundles))
    cpu = {name: [run.total_cpu for run in runs[name]] for name in runs}
    rows = (
        (
            name,
            spread(cpu[name], 1000),
            spread((run.total_wall for run in runs[name]), 1000),
            f"{median(megabytes[name]):.0f}",
        )
        for name in runs
    )
    report.table("Cold start", ("Receiver", "CPU, ms", "Elapsed, ms", "Peak memory, MB"), rows)
    return [
        report.ratio("Cold start, times as fast as the usual receiver as shipped", cpu[SHIPPED], cpu[OURS], 4),
        report.ratio("Cold start, times as fast as it is with bytecode", cpu[COMPILED], cpu[OURS], 2),
        report.limit("Receiver's memory, MB", [max(megabytes[OURS])], 80),
    ]


def _cold_starts(rig: Rig, rounds: int, **variables: str) -> tuple[dict[str, list[Invoked]], dict[str, list[float]]]:
    starters: dict[str, Callable[..., Function]] = {
        OURS: partial(rig.ours, "Receiver"),
        SHIPPED: partial(rig.usual, "receiver", bytecode=False),
        COMPILED: partial(rig.usual, "receiver"),
    }
    runs, megabytes = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for name, start in starters.items():
            event = rig.signed("stripe", samples.stripe_event())
            with start(**variables) as function:
                runs[name].append(function.deliver(event))
                megabytes[name].append(function.peak_megabytes())
    return runs, megabytes


def warm(rig: Rig) -> list[Target]:
    runs = defaultdict(list)
    with rig.ours("Receiver") as ours, rig.usual("receiver") as usual:
        for _ in range(_WARM_ROUNDS):
            event = rig.signed("stripe", samples.stripe_event())
            forged = event | {"body": rig.signed("stripe", samples.stripe_event())["body"]}
            runs["ours"].append(ours.deliver(event))
            runs["usual"].append(usual.deliver(event))
            runs["yapl"].append(ours.deliver(rig.signed("yapl", samples.stripe_event())))
            runs["refused"].append(ours.deliver(forged, expect=401))
    names = {
        "ours": OURS,
        "usual": "Usual",
        "yapl": f"{OURS}, from YAPL",
        "refused": f"{OURS}, refused and quarantined",
    }
    cpu = {kind: [run.cpu for run in runs[kind]] for kind in runs}
    calls = {kind: [median(len(run.calls) for run in runs[kind])] for kind in runs}
    rows = (
        (name, spread(cpu[kind], 1000, 2), spread((run.wall for run in runs[kind]), 1000, 1))
        for kind, name in names.items()
    )
    report.table("Warm delivery", ("Receiver", "CPU, ms", "Elapsed, ms"), rows)
    return [
        report.ratio("Warm delivery, times as fast as the usual receiver", cpu["usual"], cpu["ours"], 1),
        report.limit("AWS calls for a delivery", calls["ours"], 1),
        report.limit("AWS calls for one from YAPL", calls["yapl"], 2),
    ]
