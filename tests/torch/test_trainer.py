"""The Hugging Face Trainer, which takes seconds to import."""

import numpy as np
import pytest
import torch

import chunkstore as cs
import chunkstore_torch

pytestmark = pytest.mark.slow


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, **batch):
        self.seen.append({name: values.tolist() for name, values in batch.items()})
        return {"loss": self.weight * 0}


def batches_of_a_run(rows, folder, accumulated, checkpoint=None, **options):
    transformers = pytest.importorskip("transformers")

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return chunkstore_torch.DataLoader(rows, 5, shuffle=True, seed=3, pad=-1, **options)

    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    settings = {"num_train_epochs": 3, "save_steps": 1, "gradient_accumulation_steps": accumulated}
    trainer = Trainer(Recorder(), transformers.TrainingArguments(str(folder), **settings, **quiet))
    trainer.train(checkpoint and str(folder / f"checkpoint-{checkpoint}"))
    return trainer.model.seen


@pytest.mark.parametrize(("accumulated", "workers"), [(1, 0), (2, 1)])
def test_a_resumed_trainer_gets_the_batches_of_an_unbroken_run(tmp_path, accumulated, workers):
    rows = cs.from_arrays(tmp_path / "rows", {"id": np.arange(98), "tokens": [[n] * (1 + n % 4) for n in range(98)]})
    unbroken = batches_of_a_run(rows, tmp_path, accumulated, num_workers=workers)
    assert len(unbroken) == 60
    assert unbroken[:20] != unbroken[20:40]
    for step in (7, 20, 27):
        resumed = batches_of_a_run(rows, tmp_path, accumulated, step, num_workers=workers)
        assert resumed == unbroken[step * accumulated :]


def test_skipped_batches_are_not_read(ds):
    accelerate, read = pytest.importorskip("accelerate"), []
    loader = chunkstore_torch.DataLoader(ds, 100, transform=lambda row: read.append(row["id"]) or row["id"])
    rest = accelerate.skip_first_batches(loader, 8)
    assert len(rest) == 3
    assert torch.cat(list(rest)).tolist() == read == list(range(800, 1001))
    assert (list(accelerate.skip_first_batches(loader, 11)), loader.epoch) == ([], 2)


def test_a_wrapper_that_accelerate_has_renamed_is_an_error_and_loses_no_rows(ds, monkeypatch):
    wrappers = pytest.importorskip("accelerate.data_loader")
    divided = wrappers.IterableDatasetShard(ds.take(8).to_pytorch(), num_processes=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert [int(row["id"]) for row in divided] == [0, 2, 4, 6]
    monkeypatch.delattr(wrappers, "IterableDatasetShard")
    with pytest.raises(RuntimeError, match=r"does not know accelerate .*may or may not divide.*pass rank"):
        list(divided)
    divided.dataset = ds.take(8).to_pytorch(rank=0, world_size=1)
    assert [int(row["id"]) for row in divided] == [0, 2, 4, 6]


def test_an_accelerate_that_ignores_its_flag_is_an_error(ds):
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    loader = chunkstore_torch.DataLoader(ds, 100)
    assert accelerator.prepare(loader) is loader
    loader._is_accelerate_prepared = False
    with pytest.raises(RuntimeError, match=r"prepare\(\) is rebuilding.*register_for_checkpointing"):
        accelerator.prepare(loader)


def test_a_trainer_that_hides_its_epoch_is_an_error(ds):
    pytest.importorskip("transformers")
    names = {"__name__": "transformers.trainer", "skip": pytest.importorskip("accelerate").skip_first_batches}
    exec("def resume(loader): return skip(loader, 2)", names)
    with pytest.raises(RuntimeError, match=r"epoch in which its Trainer resumes.*ignore_data_skip"):
        names["resume"](chunkstore_torch.DataLoader(ds, 100))
