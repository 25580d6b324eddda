"""What torchrun runs for test_jobs.py: a plain loop, Lightning and Accelerate in turn, since each start is slow.

The first job saves checkpoints and is killed. The second resumes them on fewer ranks. Each rank writes down the rows
of its batches under a name for each run.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import chunkstore as cs
import chunkstore_torch
from tests.torch.data import SHUFFLED, ids

folder, job = Path(sys.argv[1]), sys.argv[2]
ds, world_size = cs.open(folder / "ds"), int(os.environ["WORLD_SIZE"])
batch_size = 120 // world_size
notes = folder / f"{job}-{os.environ['RANK']}.jsonl"


def note(name, batches):
    with notes.open("a") as file:
        file.writelines(json.dumps([name, batch]) + "\n" for batch in ids(batches))


class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.name, self.layer = name, torch.nn.Linear(1024, 1)

    def training_step(self, batch):
        note(self.name, [batch])
        return self.layer(batch["x"].float()).mean()

    def predict_step(self, batch):
        note(self.name, [batch])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-6)


def trainer(**settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", strategy="ddp", devices=world_size, max_epochs=3, **quiet, **settings)


def with_lightning():
    """It starts the process group, after the loader is built."""
    if job == "first":
        loader = chunkstore_torch.DataLoader(ds, batch_size, num_workers=2, **SHUFFLED)
        callbacks = [
            ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=6),
            ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
        ]
        trainer(callbacks=callbacks).fit(Model("lightning"), loader)
        trainer(enable_checkpointing=False).predict(Model("predict"), chunkstore_torch.DataLoader(ds, batch_size))
        return
    for name in ("step=12", "step=18", "epoch=0"):
        loader = chunkstore_torch.DataLoader(ds, batch_size, **SHUFFLED)
        trainer(enable_checkpointing=False).fit(Model(name), loader, ckpt_path=folder / f"{name}.ckpt")


def with_accelerate():
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(chunkstore_torch.DataLoader(ds, batch_size, **SHUFFLED))
    if job == "second":
        accelerator.load_state(folder / "accelerate")
        note("accelerate", itertools.chain(loader, loader))
        loader.set_epoch(0)
        note("skipped", skip_first_batches(loader, 4))
        with_a_mesh(accelerator)
        return
    note("accelerate", itertools.islice(loader, 4))
    accelerator.save_state(folder / "accelerate")
    for dispatch, workers in ((True, 0), (True, 1), (False, 0), (False, 1)):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        rows = ds.take(960).to_pytorch(**SHUFFLED)
        note(f"rebuilt {dispatch} {workers}", accelerator.prepare(DataLoader(rows, batch_size, num_workers=workers)))


def with_a_mesh(accelerator):
    """A ParallelismConfig, which sets the mesh, is refused on CPUs."""
    for axis in ("tp", "cp", "dp_shard"):
        mesh = init_device_mesh("cpu", (world_size,), mesh_dim_names=(axis,))
        with mock.patch.object(accelerator.state, "device_mesh", mesh):
            ours = chunkstore_torch.DataLoader(ds.take(40), 10, num_workers=int(axis == "cp"))
            note(f"ours {axis}", accelerator.prepare(ours))
            note(f"theirs {axis}", accelerator.prepare(DataLoader(ds.take(40), 10)))


def with_a_loop(loader):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1))
    if job == "second":
        loader.load_state_dict(json.loads((folder / "loop.json").read_text()))
    for epoch in range(loader.epoch, 2):
        for step, batch in enumerate(loader):
            model(batch["x"].float()).mean().backward()
            note("loop", [batch])
            if job == "first" and (epoch, step) == (1, 4):
                states = [None] * world_size
                dist.all_gather_object(states, loader.state_dict())
                assert states == states[:1] * world_size
                if dist.get_rank() == 0:
                    (folder / "loop.json").write_text(json.dumps(states[0]))
                dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)


early = chunkstore_torch.DataLoader(ds, 25, **SHUFFLED, num_workers=0 if job == "first" else 2)
with_lightning()
with_accelerate()
with mock.patch.dict(os.environ, RANK="", WORLD_SIZE=""):  # so that only the process group knows
    note("plain", DataLoader(ds.to_pytorch(**SHUFFLED), 25, num_workers=2))
    with_a_loop(early)
dist.destroy_process_group()
