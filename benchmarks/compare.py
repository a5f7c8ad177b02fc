"""Time every workload beside its peers and the machine's limit: python -m benchmarks.compare"""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from . import peers, penalty_peers
from .extras import EXTRAS
from .measure import Limits, best_time, describe_machine, peak_allocation, require_agreement
from .report import Report, command_line, duration, megabytes, times
from .workloads import WORKLOADS, expect_singular_problems

PEERS = peers.PEERS | penalty_peers.PEERS
COLUMNS = {
    "workload": 15,
    "size": 32,
    "fastlinreg": 8,
    "peers": 52,
    "ratio": 6,
    "limit": 20,
    "over limit": 6,
    "peak memory": 8,
}


def measure_peer(prepare, arguments, ours, calls, at_least):
    """Check one peer's answer and time it. A sample's time is scaled up to the whole."""
    run = prepare(**arguments)
    require_agreement(run.name, ours[: run.sample], run.read(run.call()), run.tolerance)
    seconds = best_time(run.call, 0.3 * at_least, at_least, calls)
    whole = len(ours) / run.sample if run.sample else 1
    return {"name": run.name, "seconds": seconds * whole, "sample": run.sample}


def measure_peers(preparers, *how, at_least):
    timed = []
    for prepare in preparers:
        try:
            timed.append(measure_peer(prepare, *how, at_least))
        except ModuleNotFoundError as error:  # scikit-learn-intelex is for x86 only
            print(f"(left out a peer: {error})")
    return timed


def measure_row(workload, limits, rivals, usual):
    arguments = workload.make()
    call = partial(workload.run, arguments)
    ours = getattr(call(), workload.answer)
    how = arguments, ours, workload.calls

    # Ours comes both before and after the peers, in case the machine's speed drifts.
    before = best_time(call, 0.4, calls=workload.calls)
    fastest = measure_peers(rivals, *how, at_least=3)
    seconds = min(before, best_time(call, 0.4, calls=workload.calls))

    read = sum(value.nbytes for value in arguments.values() if isinstance(value, np.ndarray))
    written = 2 * ours.nbytes + ours[..., 0].nbytes  # params, stderr and rss
    limit, bound_by = limits.least_time(read, written, workload.flops)
    return {
        "name": workload.name,
        "size": workload.size,
        "seconds": seconds,
        "peers": fastest,
        "ratio": min(peer["seconds"] for peer in fastest) / seconds if fastest else None,
        "limit": limit,
        "bound_by": bound_by,
        "peak_bytes": peak_allocation(call),
        "usual": measure_peers(usual, *how, at_least=1),
    }


def cells(row):
    ratio = row["ratio"]
    return (
        row["name"],
        row["size"],
        duration(row["seconds"]),
        "; ".join(f"{peer['name']} {duration(peer['seconds'])}" for peer in row["peers"]),
        times(ratio) if ratio else "",
        f"{duration(row['limit'])} ({row['bound_by']})",
        times(row["seconds"] / row["limit"]),
        megabytes(row["peak_bytes"]),
    )


def report_usual(report, rows):
    columns = {"workload": 15, "way": 18, "timed on": 18, "time for all": 8, "over ours": 8}
    report.table("What most people run", columns)
    for row in rows:
        for way in row["usual"]:
            sample = f"the first {way['sample']:,}" if way["sample"] else "all"
            ratio = times(way["seconds"] / row["seconds"])
            report.row(row["name"], way["name"], sample, duration(way["seconds"]), ratio)


def main():
    parser = command_line(__doc__, [*WORKLOADS, *EXTRAS])
    parser.add_argument("--no-peers", action="store_true", help="time only fastlinreg")
    parser.add_argument("--no-usual", action="store_true", help="skip what most people run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures")
    options = parser.parse_args()
    expect_singular_problems()

    report, limits = Report(options.markdown), Limits.measure()
    machine = describe_machine() | {"Limits": str(limits)}
    report.facts(machine)

    rows, checks = [], []
    if names := [name for name in options.names if name in WORKLOADS]:
        report.table("Beside the fastest peers", COLUMNS)
        for name in names:
            rivals, usual = ([], []) if options.no_peers else PEERS[name]
            usual = [] if options.no_usual else usual
            rows.append(measure_row(WORKLOADS[name], limits, rivals, usual))
            report.row(*cells(rows[-1]))
    if any(row["usual"] for row in rows):
        report_usual(report, rows)
    if extras := [EXTRAS[name] for name in options.names if name in EXTRAS]:
        title = "Later steps, small calls, robust errors, pieces and other libraries"
        checks = report.checks(title, (check for extra in extras for check in extra()))

    if options.json:
        figures = {"machine": machine, "workloads": rows, "checks": list(map(asdict, checks))}
        options.json.write_text(json.dumps(figures, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
