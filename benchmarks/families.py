"""Time calls drawn at random beside their fastest peers: python -m benchmarks.families

A family draws calls of one kind from a seed. A draw's ratio is the fastest peer's time over
ours, and a family's score is the geometric mean of its ratios, and the worst of them.
"""

import json
import sys
import time
import warnings
import zlib
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from . import draws_arrays, draws_frames, draws_penalties, instruments, robust
from .measure import describe_machine, settle
from .report import Report, command_line, duration, figure, times

FAMILIES = {
    "one": ("one problem", draws_arrays.one_problem),
    "errors": ("HC, clustered or HAC errors", draws_arrays.robust_errors),
    "stacks": ("stacks", draws_arrays.stacks),
    "targets": ("many targets", draws_arrays.many_targets),
    "groups": ("groups", draws_frames.groups),
    "rolling": ("rolling", draws_arrays.rolling),
    "xarray": ("xarray cubes", draws_arrays.cubes),
    "descent": ("gradient descent", draws_arrays.descent),
    "cv": ("cross-validated lasso", draws_penalties.cross_validated),
    "lasso": ("lasso and elastic net", draws_penalties.lasso),
    "polars": ("Polars residuals by key", draws_frames.polars_residuals),
    "formulas": ("formulas", draws_frames.formulas),
    "sparse": ("sparse ridge and lasso", draws_penalties.sparse),
    "huber": ("Huber fits of many targets", robust.draw),
    "instruments": ("instruments", instruments.draw),
}
TOO_QUICK = 0.003  # seconds. A draw is skipped if both sides take less.
# A call is repeated while its calls so far have taken less than these seconds. All but the
# slowest calls are made twice, since a first call may pay for imports.
SECONDS_BEFORE_REPEAT = [1.0, 0.1, 0.05, 0.05]
TARGET = 2  # the mean that each family should reach


@dataclass(frozen=True)
class Timing:
    number: int  # of the draw, within its family and seed
    description: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds

    def __str__(self):
        sides = f"{duration(self.seconds)}, {self.peer} {duration(self.peer_seconds)}"
        return f"#{self.number}: {self.description} ({sides})"


def make_draw(family, seed, number):
    """Each draw has its own generator, so that any one can be made again by itself."""
    entropy = [seed, zlib.crc32(family.encode()), number]
    return FAMILIES[family][1](np.random.Generator(np.random.SFC64(entropy)))


def answer_and_time(run):
    """The figures that a run gives, and its least time. Only quick calls are repeated."""
    settle()
    spent = []
    for allowed in [*SECONDS_BEFORE_REPEAT, 0]:
        answer = None  # free the last answer outside the timing
        start = time.perf_counter()
        answer = run.call()
        spent.append(time.perf_counter() - start)
        if sum(spent) >= allowed:
            break
    return np.atleast_1d(np.asarray(run.read(answer), float)), min(spent)


def compare_answers(draw, peer, ours, theirs):
    """Raise, rather than compare the times of different answers."""
    what = f"{peer.name} on {draw.description}"
    if draw.minimises:
        np.testing.assert_array_less(ours, theirs * (1 + 1e-9), err_msg=what)
        return
    # A figure near zero is judged beside the typical one.
    floor = peer.tolerance * np.nanmean(np.abs(ours))
    np.testing.assert_allclose(theirs, ours, peer.tolerance, floor, err_msg=what, strict=True)


def measure_draw(family, seed, number):
    draw = make_draw(family, seed, number)
    ours, seconds = answer_and_time(draw.ours)
    timed = []
    for peer in draw.peers:
        theirs, peer_seconds = answer_and_time(peer)
        compare_answers(draw, peer, ours[: peer.sample], theirs)
        timed.append((peer_seconds * (len(ours) / peer.sample if peer.sample else 1), peer.name))
    peer_seconds, name = min(timed)
    return Timing(number, draw.description, seconds, name, peer_seconds)


def timings(family, seed, numbers, disagreements):
    """Yield the draws that count. Those whose answers differ are added to `disagreements`."""
    for number in numbers:
        try:
            timing = measure_draw(family, seed, number)
        except AssertionError as error:
            disagreements.append(f"{family} #{number}: {error}")
            continue
        if max(timing.seconds, timing.peer_seconds) >= TOO_QUICK:
            yield timing


def draw_chart(results, machine, path):
    """A dot for each draw and a bar for each family's mean, on a logarithmic axis."""
    from matplotlib.figure import Figure

    ratios = {FAMILIES[name][0]: [one.ratio for one in timed] for name, timed in results.items()}
    titles = sorted(ratios, key=lambda title: geometric_mean(ratios[title]))
    chart = Figure(figsize=(8, 1.3 + 0.36 * len(titles)), layout="constrained")
    axes = chart.subplots()
    for row, title in enumerate(titles):
        mean = geometric_mean(ratios[title])
        axes.plot(ratios[title], [row] * len(ratios[title]), "o", c="#2a6fb0", ms=4, alpha=0.4)
        axes.plot(mean, row, "|", color="black", markersize=14, markeredgewidth=2)
        place = {"transform": axes.get_yaxis_transform(), "va": "center"}
        axes.text(1.01, row, f"{mean:.1f}x", weight="bold", **place)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(TARGET, color="grey", linewidth=0.8, linestyle=":")
    axes.set(xscale="log", yticks=range(len(titles)), yticklabels=titles)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title("The fastest peer's time over ours: each call, and the mean", loc="left")
    axes.set_xlabel(f"{machine['CPU']}; {machine['fastlinreg']}.", size=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.savefig(path, dpi=120)


def parse_options():
    parser = command_line(__doc__, list(FAMILIES))
    parser.add_argument("--seed", type=int, action="append", help="0 by default; repeat to pool")
    parser.add_argument("--draws", type=int, default=20, help="for each family and seed")
    parser.add_argument("--only", type=int, action="append", metavar="NUMBER", help="this draw")
    parser.add_argument("--each", action="store_true", help="print every draw")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every draw")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="as docs/img/speed.png")
    return parser.parse_args()


def main():
    options = parse_options()
    seeds = options.seed or [0]
    warnings.simplefilter("ignore")  # scikit-learn often stops short, and says so
    report, machine = Report(options.markdown), describe_machine()
    report.facts(machine | {"Seeds": ", ".join(map(str, seeds))})
    columns = {"family": 27, "seed": 4, "peers": 17, "mean": 6, "worst": 6, "worst draw": 60}
    report.table("The fastest peer's time over ours", columns)

    results, saved, disagreements = {}, [], []
    for family in options.names:
        for seed in seeds:
            # Most draws count, so this many attempts run out only if the answers keep differing.
            numbers = options.only or range(10 * options.draws)
            timed = []
            for timing in islice(timings(family, seed, numbers, disagreements), options.draws):
                timed.append(timing)
                saved.append({"family": family, "seed": seed, **asdict(timing)})
                if options.each:
                    print(f"{figure(timing.ratio):>8}x {timing}", flush=True)
            if not timed:
                continue
            results.setdefault(family, []).extend(timed)
            mean = geometric_mean(timing.ratio for timing in timed)
            worst = min(timed, key=lambda timing: timing.ratio)
            peers = ", ".join(sorted({timing.peer for timing in timed}))
            report.row(FAMILIES[family][0], seed, peers, times(mean), times(worst.ratio), worst)

    if options.json:
        figures = {"machine": machine, "draws": saved}
        options.json.write_text(json.dumps(figures, indent=1), encoding="utf-8")
    if options.chart:
        draw_chart(results, machine, options.chart)
    if disagreements:
        sys.exit("\n".join(["These draws were left out, as the answers differ:", *disagreements]))


if __name__ == "__main__":
    main()
