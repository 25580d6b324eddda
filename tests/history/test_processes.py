"""Real processes and real servers: a pinned run beside an editor, several editors, and executors."""

import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import chunkstore as cs
from tests.crossed.scale import if_scaled
from tests.durability.test_processes import FORK, in_eight_processes, running
from tests.storage.places import writable_place

pytestmark = pytest.mark.filterwarnings("ignore:Each small write rewrites a whole shard")
FIELDS = {"x": cs.Field((64,), "int64", chunks=(4, 64), shards=(32, 64)), "label": cs.Field((), "int64", chunks=(8,))}


def columns(start, stop):
    numbers = np.arange(start, stop)
    return {"x": numbers[:, None].repeat(64, axis=1), "label": numbers, "text": [f"row {n}" for n in numbers]}


def listed(batches):
    return [{name: column.tolist() for name, column in batch.items()} for batch in batches]


def edit(storage, number):
    ds = cs.open(storage, "r+")
    match number % 5:
        case 0:
            ds[number % len(ds)] = {"x": np.full(64, -1), "label": -1, "text": "edited"}
        case 1:
            ds.remove_rows([1, 17], keep_order=number % 2)
        case 2:
            ds.extend(columns(500, 520))
        case 3:
            cs.from_arrays(storage, columns(1000, 1040 + number), fields=FIELDS, overwrite=True)
        case 4:
            ds.expire(ds.version)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "cache"),
    [("local", None), ("minio", None), if_scaled("minio", False)],
)
def test_a_pinned_run_gives_the_same_batches_while_another_process_edits_removes_and_overwrites(kind, cache, request):
    storage, edits = writable_place(kind, request).storage(), FORK.RawValue("q", 0)
    cs.from_arrays(storage, columns(0, 100), fields=FIELDS, history=True).tag("run")

    def loader():
        return cs.open(storage, version="run", cache=cache).loader(8, shuffle=True, buffer="16KiB")

    def epoch_of(loader):
        loader.set_epoch(0)
        return listed(loader)

    def editor():
        warnings.simplefilter("ignore")
        for edits.value in range(10):
            edit(storage, edits.value)

    early = loader()
    wanted = epoch_of(early)
    assert sorted(label for batch in wanted for label in batch["label"]) == list(range(100))
    with running(editor) as process:
        for is_last in itertools.chain(iter(lambda: not process.is_alive(), True), [True]):
            assert epoch_of(early) == epoch_of(loader()) == wanted, is_last
    assert cs.open(storage).version == 8


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.slow) for kind in ("minio", "google", "azurite")]
)
def test_every_call_works_on_each_cloud(kind, request, tmp_path):
    storage, states = writable_place(kind, request).storage(), {}
    ds = cs.from_arrays(storage, columns(0, 40), fields=FIELDS, history=True)
    for number in range(4):
        states[number] = listed([cs.open(storage)[:]])
        edit(storage, number)
    ds.tag("kept", 1)
    assert ds.diff(0, 1).rows["text"].tolist() == [0]
    assert all(listed(cs.open(storage, version=n, cache=tmp_path).loader(99)) == states[n] for n in states)
    ds.restore(2)
    assert ds.expire(99) == [0, 2, 3, 4]
    ds.cleanup()
    assert (listed([cs.open(storage)[:]]), listed([ds.at("kept")[:]])) == (states[2], states[1])
    cs.delete(storage)
    assert list(storage.list()) == []


@pytest.mark.slow
def test_eight_processes_that_edit_and_expire_lose_nothing(tmp_path):
    cs.from_arrays(tmp_path, {"x": np.zeros(8, int), "count": np.zeros(8, int)}, history=True).tag("first")

    def work(number):
        ds = cs.open(tmp_path, "r+")
        for _ in range(3):
            with ds.transaction():
                ds["count", 0] += 1
                ds["x", number] += 1
            ds.expire(ds.version)

    in_eight_processes(work)
    ds = cs.open(tmp_path)
    assert (ds.version, ds["x"][:].tolist(), ds["count", 0]) == (24, [3] * 8, 24)
    assert not ds.at("first")["x"][:].any()


def _fail_late(row):
    return {"x": row["x"] + 1 // (int(row["label"]) - 90)}


def test_an_executor_overwrites_in_one_version_or_none(tmp_path):
    source = cs.from_arrays(tmp_path / "source", columns(0, 100), fields=FIELDS, history=True)
    source["label", 0] = -1
    with ProcessPoolExecutor(2, FORK) as pool:
        ds = source.take(10).save(tmp_path / "ds", executor=pool, history=True)
        files = sorted((tmp_path / "ds").rglob("*"))
        with pytest.raises(ZeroDivisionError):
            source.map(_fail_late).save(ds.url, overwrite=True, executor=pool)
        assert sorted((tmp_path / "ds").rglob("*")) == files
        new = source.at(0).save(ds.url, overwrite=True, executor=pool)
    assert (new.version, listed([new[:]])) == (1, listed([source.at(0)[:]]))
    assert new.at(0)["label"][:].tolist() == [-1, *range(1, 10)]
    assert new.cleanup() == []
