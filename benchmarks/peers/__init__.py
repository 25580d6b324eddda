"""Against other loaders.

Every reader gets the rows of the local suite, uncompressed, and turns them into shuffled batches of tensors. Each has
its own process, and each measurement a new fork of it. Imports are not timed.

- **Rate.** A reader runs for one epoch or a short time past its first batch, whichever ends first: 1.2 s warm, 1.5 s
  cold and 2.5 s from S3. The rest of an unfinished epoch is charged at the pace of the second half of that time, and
  the rate is marked `~`. So starting up counts once an epoch, and a buffer filled beforehand does not set the pace.
  chunkstore, and the memory map without workers, always finish their epochs.
- **Warm.** A first epoch that ends in time is a warm-up, and the rate is the median of those in the next 1.2 s.
- **Cold and S3** are first epochs, from opening the files on. Cold files are dropped from the page cache with
  `posix_fadvise`; a cold `~` understates a reader whose later rows would be cached by then. S3 is MinIO behind a proxy
  that adds 30 ms to each request, on the same cores, which punishes readers that make many small requests. Peers that
  would need another format or a plug-in for S3 are left out there.
- **Workers.** Warm, the better of none and one a core. Cold, the same, or two a core if that is better for a reader of
  random rows. From S3, one a core, unless a reader's settings below say otherwise.
- **Rows.** Writers that take a row at a time would need many minutes, so they get evenly spaced rows, as many as the
  tables show. Their rates are projected to the whole epoch; their other figures are those of the smaller set.
- **Memory** is what a warm reader and its workers have added halfway through, without the page cache.
- **Shuffle** is the number of distinct classes in a batch over that of a perfect shuffle, on rows sorted into 100
  classes. Formats that shuffle by file expect rows to be shuffled before they are written, and then mix better.
- **Writing** is from arrays in memory, in one process, through to `fsync`. **Size** is over that of the raw arrays.

Setting `PEERS_THINNING=20` takes every twentieth row, for a quick trial.
"""

import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.peers import environment, report
from benchmarks.peers.roster import PEERS, Peer
from benchmarks.remote import delayed
from benchmarks.workloads import WORKLOADS
from tests.servers.processes import MINIO, ROOT, minio

CHART, HEADLINE = ROOT / "docs/peers.svg", ROOT / "docs/headline.svg"


def take_turns(peers: list[Peer], scratch: Path, results: Path, thinning: int) -> None:
    """Run peers that share one set of files, and then delete the files."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-", dir=scratch))
        temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-"))
        direct = stack.enter_context(minio())
        endpoint, _ = stack.enter_context(delayed(direct))
        places = {"results": str(results), "scratch": str(scratch), "folder": folder, "direct": direct}
        for peer in peers:
            settings = json.dumps({"name": peer.name, "thinning": thinning, **places})
            command = [environment.interpreter(), "-m", "benchmarks.peers.turn", settings]
            # A turn that crashes leaves results out, and the report shows those as failed.
            subprocess.run(command, cwd=ROOT, env=environment.variables(endpoint, temporary), check=False)


def run(scratch: Path) -> Iterator[Figure | str]:
    from benchmarks.peers import chart  # the peers' processes import this package, and need no matplotlib

    scratch, thinning = scratch.resolve(), int(os.environ.get("PEERS_THINNING", 1))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    if not MINIO.exists():
        subprocess.run([ROOT / "scripts/install-servers"], check=True)
    for workload in WORKLOADS:
        workload.arrays(scratch)
    log = scratch / "peers.jsonl"
    log.write_text("")
    for _, peers in itertools.groupby(PEERS, lambda peer: peer.writer):
        take_turns(list(peers), scratch, log, thinning)
    results = report.Results(log)
    chart.draw(results, CHART if thinning == 1 else scratch / CHART.name)
    chart.draw_headline(results, HEADLINE if thinning == 1 else scratch / HEADLINE.name)
    yield from report.figures(results)
    yield f"![Rows per second for each reader, workload and storage]({CHART.name})"
    yield from report.tables(results)
