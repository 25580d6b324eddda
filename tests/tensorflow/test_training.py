import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tensorflow.data import flat, ids, numbered
from tests.tensorflow.recording import rows_fitted

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.filterwarnings("ignore:This loader repeats the order")


def test_keras_fits_each_epoch_in_its_own_order_and_never_runs_out_of_data():
    ds = numbered(41)
    expected = ids(ds.loader(8, shuffle=True, epochs=3))
    assert rows_fitted(ds.to_tensorflow(batch_size=8, shuffle=True), epochs=3) == expected


@pytest.mark.parametrize("start", [3, 6, 14])
def test_keras_resumes_with_the_batches_of_an_unbroken_run(start):
    ds = numbered(41)
    dataset = ds.to_tensorflow(batch_size=8, shuffle=True, epochs=None, start=start)
    found = rows_fitted(dataset, epochs=2, steps_per_epoch=dataset.steps_per_epoch)
    assert found == ids(ds.loader(8, shuffle=True, epochs=5))[start : start + 12]


@pytest.mark.slow
def test_a_mirrored_strategy_feeds_each_replica_its_own_rows_and_resumes():
    done = subprocess.run(
        [sys.executable, "-m", "tests.tensorflow.recording"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found, ds = json.loads(done.stdout.splitlines()[-1]), numbered(41)
    ranks = [ids(ds.loader(4, shuffle=True, epochs=3, rank=rank, world_size=2)) for rank in range(2)]
    steps = [list(step) for step in zip(*ranks, strict=True)]
    assert found["epochs"] == [steps[:6], steps[6:12]]
    assert sorted(found["resumed"]) == sorted(flat(steps[8:14]))
    assert sorted(flat(found["split"])) == sorted(flat(flat(steps[8:14])))


@pytest.mark.slow
def test_the_example_trains_and_resumes(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/tensorflow_training.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.9
