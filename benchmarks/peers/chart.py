"""The charts: a panel of bars for each workload and storage, and for the README those of a warm cache alone."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.peers.report import GOOD_SHUFFLE, Results, absence
from benchmarks.peers.roster import CHUNKSTORE, PEERS
from benchmarks.workloads import WORKLOADS, Workload

TITLES = {"warm": "warm page cache", "cold": "cold page cache", "s3": "S3 with 30 ms of delay"}
OURS, MIXED, POORLY_MIXED = "#0b62d6", "#6b7480", "#c9ced6"
ORDER = sorted(PEERS, key=lambda peer: peer is not CHUNKSTORE)
NOTE = (
    f"Pale bars mix classes less than {GOOD_SHUFFLE:.0%} as well as a perfect shuffle. "
    "~ is projected from part of an epoch. Each panel has its own scale."
)


def _panel(axes: Axes, results: Results, workload: Workload, stage: str) -> None:
    rates, short = results.rates(workload, stage), EngFormatter(sep="")
    for place, peer in enumerate(ORDER):
        rate, label = rates.get(peer, 0), absence(peer, stage)
        mixes = results.of(peer, workload, "warm").get("shuffle", 1) >= GOOD_SHUFFLE
        if rate:
            label = "~" * bool(results.of(peer, workload, stage)["is_projected"]) + short(float(f"{rate:.3g}"))
        bars = axes.barh(place, rate, color=OURS if peer is CHUNKSTORE else MIXED if mixes else POORLY_MIXED)
        axes.bar_label(bars, [label], padding=3, fontsize=8, color="black" if rate else MIXED)
    axes.set_title(f"{workload.name}, {TITLES[stage]}", loc="left", fontsize=10, fontweight="bold")
    axes.set(xlim=(0, 1.22 * max(rates.values(), default=1)), xticks=[], ylim=(len(ORDER) - 0.4, -0.6))
    axes.set_yticks(range(len(ORDER)), [peer.name for peer in ORDER], fontsize=9)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10.5, 8.5), layout="constrained")
    for row, stage in zip(figure.subplots(len(TITLES), len(WORKLOADS), sharey=True), TITLES, strict=True):
        for axes, workload in zip(row, WORKLOADS, strict=True):
            _panel(axes, results, workload, stage)
    figure.suptitle("Rows per second in a shuffled epoch", fontweight="bold")
    figure.supxlabel(NOTE, fontsize=9)
    _save(figure, path)


def draw_headline(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10.5, 3.4), layout="constrained")
    for axes, workload in zip(figure.subplots(1, len(WORKLOADS), sharey=True), WORKLOADS, strict=True):
        _panel(axes, results, workload, "warm")
        axes.set_title(f"Rows of {'x'.join(map(str, workload.row_shape))} {workload.dtype}", loc="left", fontsize=10)
    figure.suptitle("Rows per second in a shuffled epoch, from a warm page cache", fontweight="bold")
    figure.supxlabel(NOTE, fontsize=9)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with matplotlib.rc_context({"svg.hashsalt": "peers", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
