"""Prints the figures of docs/speed-and-cost.md, and the measurements behind them."""

import os
import platform
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks import backlog, commands, cost, forgeries, processor, receiver, report, wide
from benchmarks.rig import Rig, set_up

Part = Callable[[Rig], list[report.Target] | None]

_TARGETS: dict[str, Part] = {
    "cold": receiver.cold,
    "warm": receiver.warm,
    "forgeries": forgeries.flood,
    "processor": processor.throughput,
    "processor-cold": processor.cold,
    "backlog": backlog.drain,
    "start": commands.starting,
    "cost": cost.model,
}
_WIDE: dict[str, Part] = {
    "senders": wide.senders,
    "bodies": wide.bodies,
    "formats": wide.formats,
    "batches": wide.batches,
    "handlers": wide.handlers,
    "watchdog": wide.watchdog,
    "commands": commands.on_many_events,
    "fixture": wide.fixture,
}
_PARTS = _TARGETS | _WIDE


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*_PARTS, "wide"]))
def main(parts: tuple[str, ...]) -> None:
    """Run the benchmarks of the targets; with `wide`, all the others; or only those named."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise click.ClickException("The bundles are built for Lambda, so they run only on Linux on x86_64.")
    names = _WIDE if "wide" in parts else parts or _TARGETS
    with set_up() as rig:
        print(_machine(rig), end="\n\n")
        targets = [target for name in names for target in _PARTS[name](rig) or ()]
    if targets:
        rows = ((name, wanted, found, "met" if met else "**missed**") for name, wanted, found, met in targets)
        report.table("Targets", ("", "Target", "Found", ""), rows)


def _machine(rig: Rig) -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    python = subprocess.check_output([rig.python, "--version"], text=True).strip()
    return (
        f"Machine: {os.cpu_count()} cores of an {model}, with a load of {os.getloadavg()[0]:.1f} at the start. "
        f"Functions ran on {python}, and commands on Python {platform.python_version()}."
    )


if __name__ == "__main__":
    main()
