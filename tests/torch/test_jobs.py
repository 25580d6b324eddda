"""Real torchrun jobs, over gloo on loopback: one on 3 ranks that is killed, and one on 2 that resumes it."""

import json
import os
import re
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import chunkstore as cs
from tests.torch.data import ROWS, expected, flat, write

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.timeout(900)


def torchrun(ranks, *command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *address]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(
        [*launcher, *command], cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        try:
            output = job.communicate()[0]
        finally:
            job.terminate()  # which torchrun passes on to its ranks
    return job.returncode, output


def runs_of(folder, job):
    """For each run, the batches of each rank."""
    runs = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob(f"{job}-*.jsonl")):
        for name, batch in map(json.loads, path.read_text().splitlines()):
            runs[name][path].append(batch)
    return {name: list(ranks.values()) for name, ranks in runs.items()}


def steps(ranks):
    """The rows of each step over all ranks, which must take equally many."""
    return [sorted(flat(step)) for step in zip(*ranks, strict=True)]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    write(folder / "ds")
    code, output = torchrun(3, "-m", "tests.torch.job", folder, "first")
    assert code and "SIGKILL" in output and (folder / "loop.json").exists(), output
    code, output = torchrun(2, "-m", "tests.torch.job", folder, "second")
    assert code == 0, output
    ds = cs.open(folder / "ds")
    unbroken = [sorted(step) for epoch in range(3) for step in expected(ds, 120, epoch)]
    return runs_of(folder, "first"), runs_of(folder, "second"), unbroken


@pytest.mark.slow
def test_a_killed_job_goes_on_with_just_its_unseen_rows_on_other_ranks(jobs):
    first, second, _ = jobs
    assert (len(first["loop"]), len(second["loop"])) == (3, 2)
    before, after = steps(first["loop"]), steps(second["loop"])
    assert len(before) == 14 + 5
    assert sorted(flat(before[:14])) == sorted(flat(before[14:] + after)) == list(range(ROWS))


@pytest.mark.slow
def test_a_plain_dataloader_of_rows_gives_ranks_equal_steps(jobs):
    for job, ranks in zip(jobs, (3, 2), strict=False):
        rows = flat(steps(job["plain"]))
        assert (len(job["plain"]), len(rows), set(rows)) == (ranks, ROWS + 1, set(range(ROWS)))


@pytest.mark.slow
def test_lightning_shards_once(jobs):
    first, _, unbroken = jobs
    assert steps(first["lightning"]) == unbroken
    assert flat(steps(first["predict"])) == list(range(ROWS))


@pytest.mark.slow
@pytest.mark.parametrize(("checkpoint", "done"), [("step=12", 12), ("step=18", 18), ("epoch=0", 9)])
def test_lightning_resumes_inside_an_epoch_at_its_last_step_and_after_it(jobs, checkpoint, done):
    _, second, unbroken = jobs
    assert steps(second[checkpoint]) == unbroken[done:]


@pytest.mark.slow
def test_accelerate_shards_once_and_keeps_the_position(jobs):
    first, second, unbroken = jobs
    assert steps(first["accelerate"]) + steps(second["accelerate"]) == unbroken[:18]
    assert steps(second["skipped"]) == unbroken[4:9]


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "shares"), [("tp", 1), ("cp", 1), ("dp_shard", 2)])
def test_ranks_of_one_model_get_the_same_rows_as_from_accelerates_own_loader(jobs, axis, shares):
    ours, theirs = jobs[1][f"ours {axis}"], jobs[1][f"theirs {axis}"]
    assert steps(ours) == steps(theirs)
    assert len({str(batches) for batches in ours}) == shares


@pytest.mark.slow
@pytest.mark.parametrize("run", ["rebuilt True 0", "rebuilt True 1", "rebuilt False 0", "rebuilt False 1"])
def test_a_plain_dataloader_that_accelerate_divides_is_not_divided_twice(jobs, run):
    assert sorted(flat(steps(jobs[0][run]))) == list(range(960))


@pytest.mark.slow
def test_the_example_trains_stops_and_resumes_on_other_ranks(tmp_path):
    rows = 0
    for ranks, options in ((2, ["--steps", "30"]), (1, [])):
        code, output = torchrun(ranks, ROOT / "examples" / "pytorch_distributed.py", tmp_path, *options)
        assert code == 0, output
        count, accuracy = re.search(r"on (\d+) rows.*: ([\d.]+)", output).groups()
        rows += int(count)
    assert rows == 3 * 3600
    assert float(accuracy) > 0.95
