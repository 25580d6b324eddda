"""The suite's ratios and tables."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, per_second
from benchmarks.peers.roster import CHUNKSTORE, MEMORY_MAP, PEERS, ZARR, Peer
from benchmarks.workloads import LARGE, SMALL, TABLE, WORKLOADS, Workload

OVER_MEMORY_MAP = {SMALL: 1.2, LARGE: 1.2, TABLE: 1.8}
OVER_FASTEST = {SMALL: 4, LARGE: 1.5, TABLE: 30}
OVER_ZARR = 100
OF_THE_DISK = 70
GOOD_SHUFFLE = 0.9
STORAGES = {"warm": "Warm", "cold": "Cold", "s3": "S3"}


class Results:
    def __init__(self, log: Path) -> None:
        lines = map(json.loads, log.read_text().splitlines())
        self.entries = {(peer, workload, stage): numbers for peer, workload, stage, numbers in lines}

    def of(self, peer: Peer, workload: Workload, stage: str) -> dict[str, Any]:
        """Empty for a stage that failed or does not apply."""
        numbers = self.entries.get((peer.name, workload.name, stage), {})
        return {} if "error" in numbers else numbers

    def rates(self, workload: Workload, stage: str) -> dict[Peer, float]:
        return {peer: numbers["rate"] for peer in PEERS if (numbers := self.of(peer, workload, stage))}

    def version(self, peer: Peer) -> str:
        found = (one["version"] for key, one in self.entries.items() if key[0] == peer.name and "version" in one)
        return next(found, "")


def absence(peer: Peer, stage: str) -> str:
    return "not measured" if stage == "s3" and not peer.reads_s3 else "failed"


def _over_fastest(
    results: Results, workload: Workload, stage: str, what: str, among: list[Peer], goal: float | None = None
) -> Iterator[Figure]:
    rates = results.rates(workload, stage)
    peer = max((peer for peer in among if peer in rates), key=rates.get, default=None)
    if peer and CHUNKSTORE in rates:
        detail = f"{per_second(rates[CHUNKSTORE], 1)} against {per_second(rates[peer], 1)}"
        if len(among) > 1:
            shuffle = results.of(peer, workload, "warm").get("shuffle")
            detail += f" for {peer.name}" + (f", with a shuffle of {shuffle:.0%}" if shuffle else "")
        name = f"{workload.name}, {'S3' if stage == 's3' else stage}: over {what}"
        yield Figure(name, rates[CHUNKSTORE] / rates[peer], at_least=goal, detail=detail)


def figures(results: Results) -> Iterator[Figure]:
    everyone = [peer for peer in PEERS if peer is not CHUNKSTORE]
    others = [peer for peer in everyone if peer is not MEMORY_MAP]
    for workload in WORKLOADS:
        mixing = [peer for peer in others if results.of(peer, workload, "warm").get("shuffle", 0) >= GOOD_SHUFFLE]
        for what, among, goal in (
            ("the memory map", [MEMORY_MAP], OVER_MEMORY_MAP[workload]),
            ("the fastest other peer", others, OVER_FASTEST[workload]),
            (f"the fastest other peer with a shuffle of {GOOD_SHUFFLE:.0%} or more", mixing, None),
            ("zarr", [ZARR], OVER_ZARR),
        ):
            yield from _over_fastest(results, workload, "warm", what, among, goal)
        cold, written = (results.of(CHUNKSTORE, workload, stage) for stage in ("cold", "write"))
        if cold and written:
            rates = (cold["rate"], cold["disk_rate"])
            detail = " against ".join(per_second(written["mib"], written["rows"] / rate, "MiB") for rate in rates)
            what = f"{workload.name}, cold: share of the disk's rate for reading the files straight through"
            yield Figure(what, 100 * rates[0] / rates[1], "%", at_least=OF_THE_DISK, detail=detail)
        for stage in ("cold", "s3"):
            yield from _over_fastest(results, workload, stage, "the fastest peer", everyone)


def _table(head: list[str], rows: list[list[str]], alignment: str = "---:") -> str:
    lines = [head, ["---"] + [alignment] * (len(head) - 1), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _row(results: Results, peer: Peer, workload: Workload) -> list[str]:
    stages = {stage: results.of(peer, workload, stage) for stage in STORAGES}
    rates = [
        f"{'~' * bool(one['is_projected'])}{float(format(one['rate'], '.3g')):,.0f}" if one else absence(peer, stage)
        for stage, one in stages.items()
    ]
    waits = [f"{one['first_batch']:.2f}" for one in stages.values() if one]
    workers = [str(one["workers"]) for one in stages.values() if one]
    warm, written = stages["warm"], results.of(peer, workload, "write")
    reading = [f"{warm['memory']:,.0f}", f"{warm['shuffle']:.0%}"] if warm else ["", ""]
    writing = [f"{written['speed']:,.0f}", f"{written['size']:.2f}x", f"{written['rows']:,}"] if written else [""] * 3
    return [peer.name, *rates, " / ".join(waits), " / ".join(workers), *reading, *writing]


def tables(results: Results) -> Iterator[str]:
    head = ["Reader", *(f"{name}, rows/s" for name in STORAGES.values())]
    head += ["First batch, s (warm / cold / S3)", "Workers", "Memory, MiB", "Shuffle", "Writing, MiB/s", "Size", "Rows"]
    for workload in WORKLOADS:
        rates = results.rates(workload, "warm")
        ranked = sorted(PEERS, key=lambda peer: -rates.get(peer, 0))
        yield f"### {workload.name}"
        yield _table(head, [_row(results, peer, workload) for peer in ranked])
    yield "### How each one reads"
    yield _table(["Reader", "Version", "Settings"], [[one.name, results.version(one), one.how] for one in PEERS], "---")
    if failures := [f"- {', '.join(key)}: `{one['error']}`" for key, one in results.entries.items() if "error" in one]:
        yield "### Failures"
        yield "\n".join(failures)
