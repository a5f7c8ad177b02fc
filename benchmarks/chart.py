"""The README's chart: how many times faster than the fastest peer."""

from .report import duration, figure


def draw(rows, machine, path):
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: row["ratio"])
    ratios = [row["ratio"] for row in rows]
    chart = Figure(figsize=(9, 1.3 + 0.4 * len(rows)), layout="constrained")
    axes = chart.subplots()
    labels = [f"{row['name']}\n{row['size']}" for row in rows]
    # Bars start at a tie, so that a loss would point left.
    colours = ["#2a6fb0" if ratio >= 1 else "#c4472f" for ratio in ratios]
    axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, height=0.62, color=colours)
    for position, row in enumerate(rows):
        peer = min(row["peers"], key=lambda peer: peer["seconds"])
        note = f"{duration(row['seconds'])}; {peer['name']} {duration(peer['seconds'])}"
        place = {"xy": (max(row["ratio"], 1), position), "textcoords": "offset points"}
        axes.annotate(f"{figure(row['ratio'])}x", xytext=(4, 1), weight="bold", size=9, **place)
        axes.annotate(note, xytext=(4, -8), color="#555555", size=7.5, **place)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(0.9 * ratios[0], 1), 5 * max(ratios[-1], 1)))
    axes.margins(y=0.015)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title("fastlinreg's speed over the fastest other way found", loc="left")
    axes.set_xlabel(f"Log scale. {machine['CPU']}; {machine['fastlinreg']}.", size=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.savefig(path, dpi=120)
