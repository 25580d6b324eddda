"""A run that is stopped and resumed gets the batches of an unbroken one."""

import io
import itertools
import json

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import chunkstore_torch
from tests.torch.data import ROWS, SHUFFLED, expected, flat, ids, placed, raises_from_workers, write

# torchdata calls a function that PyTorch has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")


def saved(loader):
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def taken(loader, steps):
    return ids(itertools.islice(loader, steps))


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


@pytest.mark.slow
@pytest.mark.parametrize("stops", [(4,), (2, 3), (11,), (0,)], ids=["mid-epoch", "twice", "last step", "first step"])
def test_a_state_resumes_in_epoch_3_on_other_workers(ds, stops):
    loader, batches = placed(chunkstore_torch.DataLoader(ds, 100, num_workers=2, **SHUFFLED), 3), []
    for stop, workers in zip(stops, (3, 0), strict=False):
        batches += taken(loader, stop)
        state = json.loads(json.dumps(loader.state_dict()))
        loader = resumed(chunkstore_torch.DataLoader(ds, 100, num_workers=workers, **SHUFFLED | {"seed": 9}), state)
        loader.set_epoch(3)
    assert batches + ids(loader) == expected(ds, 100, 3)
    assert ids(loader) == expected(ds, 100, 4)


def test_a_state_reaches_persistent_workers_that_are_already_running(ds):
    loader = placed(chunkstore_torch.DataLoader(ds, 100, num_workers=2, persistent_workers=True, **SHUFFLED))
    taken(loader, 3)
    state, dataset = saved(loader), ds.to_pytorch(batch_size=100, **SHUFFLED | {"seed": 9})
    outer = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    for stateful, batches in ((loader, loader), (dataset, outer)):
        taken(batches, 1)
        stateful.load_state_dict(state)
        assert [ids(batches), ids(batches)] == [expected(ds, 100)[3:], expected(ds, 100, 1)]


def test_a_state_from_8_ranks_resumes_on_3_with_another_batch_size_and_in_numpy(ds):
    before = [placed(chunkstore_torch.DataLoader(ds, 25, rank=r, world_size=8, **SHUFFLED)) for r in range(8)]
    seen = flat(flat(taken(loader, 2) for loader in before))
    (state,) = {json.dumps(loader.state_dict()) for loader in before}
    after = [ds.to_pytorch(batch_size=40, rank=rank, world_size=3, **SHUFFLED) for rank in range(2)]
    after.append(ds.loader(40, rank=2, world_size=3, **SHUFFLED))
    rest = [ids(resumed(loader, json.loads(state))) for loader in after]
    assert len({len(batches) for batches in rest}) == 1
    assert sorted(seen + flat(flat(rest))) == list(range(ROWS))


def test_workers_finish_an_epoch_from_before_an_append_on_the_old_rows(tmp_path):
    ds = write(tmp_path / "ds")
    loader, unbroken = placed(chunkstore_torch.DataLoader(ds, 100, **SHUFFLED)), expected(ds, 100)
    taken(loader, 4)
    ds.append(ds[0])
    loader = resumed(chunkstore_torch.DataLoader(ds, 100, num_workers=2, **SHUFFLED), loader.state_dict())
    assert ids(loader) == unbroken[4:]
    assert len(flat(ids(loader))) == ROWS + 1


def test_rows_resume_inside_a_step(ds):
    dataset = placed(ds.to_pytorch(**SHUFFLED), 2)
    unbroken = [row["id"].item() for row in placed(ds.to_pytorch(**SHUFFLED), 2)]
    rows = []
    for stop in (5, 27, 40, None):
        rows += [row["id"].item() for row in itertools.islice(dataset, stop)]
        state = json.loads(json.dumps(dataset.state_dict()))
        dataset = placed(resumed(ds.to_pytorch(**SHUFFLED), state), state["epoch"])
        assert dataset.state_dict() == state
    assert rows == unbroken


def stateful(ds, by_row, workers, persistent=False, **options):
    dataset = placed(ds.to_pytorch(batch_size=None if by_row else 100, **SHUFFLED | options))
    return StatefulDataLoader(dataset, 100 if by_row else None, num_workers=workers, persistent_workers=persistent)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (3, False), (2, True)])
@pytest.mark.parametrize("by_row", [False, True])
def test_stateful_dataloader_resumes_anywhere_in_an_epoch_and_after_it(ds, by_row, workers, persistent):
    loader = stateful(ds, by_row, workers, persistent)
    list(loader)
    states, second = [], []
    for batch in loader:
        second += ids([batch])
        states.append(saved(loader))
    ended, third = saved(loader), ids(loader)
    assert by_row or [second, third] == [expected(ds, 100, 1), expected(ds, 100, 2)]

    loader = resumed(stateful(ds, by_row, workers, persistent, seed=9), states[0])
    assert taken(loader, 3) == second[1:4]
    for state, rest in ((saved(loader), [second[4:]]), (states[-1], [[]]), (ended, [])):
        loader = resumed(stateful(ds, by_row, workers, persistent, seed=9), state)
        assert [ids(loader) for _ in range(len(rest) + 1)] == [*rest, third]


def test_the_states_of_several_workers_refuse_another_global_batch_size(ds):
    loader = stateful(ds, False, 2)
    taken(loader, 3)
    with raises_from_workers(ValueError, match=r"100 rows a step.* 200\. States of chunkstore_torch\.DataLoader fit"):
        list(resumed(stateful(ds, False, 2, rank=0, world_size=2), saved(loader)))


def test_a_dataset_under_plain_workers_refuses_to_guess_its_position(ds):
    dataset = ds.to_pytorch(batch_size=100)
    taken(DataLoader(dataset, batch_size=None, num_workers=1), 3)
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        dataset.state_dict()
    assert placed(dataset, 1).state_dict()["epoch"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"position": ROWS + 1}, "damaged: its 'position'"),
        ({"datasets": ["0" * 32]}, "from other data"),
        ({"shuffle": True}, "shuffle=True"),
        ({"part": [1, 100]}, "damaged: its 'part'"),
        ({"part": [2, 100, 0]}, "one worker of several"),
    ],
)
def test_a_bad_state_is_refused_and_moves_nothing(ds, change, message):
    loader = chunkstore_torch.DataLoader(ds, 100)
    state = loader.state_dict()
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(state | change)
    assert loader.state_dict() == state


def test_a_trainers_count_of_passes_skips_a_finished_one_and_never_goes_back(ds):
    loader = placed(chunkstore_torch.DataLoader(ds, 100, **SHUFFLED), 3)
    taken(loader, 4)
    loader = resumed(chunkstore_torch.DataLoader(ds, 100, **SHUFFLED), loader.state_dict())
    loader.sampler.set_epoch(0)
    assert taken(loader, 7) == expected(ds, 100, 3)[4:]
    loader.load_state_dict(loader.state_dict())
    loader.sampler.set_epoch(4)
    assert ids(loader) == expected(ds, 100, 4)
