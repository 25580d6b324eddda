"""The kind "arrow" in batches, and where pyarrow is absent."""

import json
import subprocess
import sys

import pytest

import chunkstore as cs
from tests.arrow.tables import of_every_sort

pytestmark = pytest.mark.slow


@pytest.fixture
def ds(tmp_path):
    return cs.from_arrow(tmp_path / "ds", of_every_sort(), select=["messages", "event"])


def test_pytorch_gets_python_values(ds):
    (batch,) = ds.to_pytorch(batch_size=3)
    assert batch["event"] == of_every_sort()["event"].to_pylist()
    assert batch["event_valid"].tolist() == [True, False, True]


def test_tensorflow_gets_json_text(ds):
    (batch,) = ds.to_tensorflow(batch_size=3).as_numpy_iterator()
    assert json.loads(batch["event"][0]) == {"at": "2024-06-01T14:00:00.000+0200", "price": "1.10", "raw": "AP8="}
    assert batch["event_valid"].tolist() == [True, False, True]


def test_types_that_json_has_read_without_pyarrow(ds):
    script = "import sys, chunkstore; sys.modules['pyarrow'] = None; print(chunkstore.open(sys.argv[1])['messages', 0])"
    printed = subprocess.check_output([sys.executable, "-c", script, ds.url], text=True)
    assert printed.strip() == str(of_every_sort()["messages"][0].as_py())
