"""Train on any number of processes, stop at any moment, and go on with just the rows that were not seen.

    torchrun --nproc-per-node 2 examples/pytorch_distributed.py runs/points --steps 30
    torchrun --nproc-per-node 3 examples/pytorch_distributed.py runs/points

Each process uses a GPU if there is one for it.
"""

import argparse
import itertools
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import chunkstore as cs
import chunkstore_torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the data and the checkpoint")
parser.add_argument("--steps", type=int, help="stop after this many")
arguments = parser.parse_args()
data, checkpoint = arguments.folder / "data", arguments.folder / "checkpoint.pt"

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
is_first = dist.get_rank() == 0

if is_first and not data.exists():
    labels = np.repeat(np.arange(4), 1000)
    points = 4 * np.eye(4, 16)[labels] + np.random.default_rng(0).standard_normal((4000, 16))
    cs.from_arrays(data, {"point": points.astype("float32"), "label": labels})
dist.barrier()
parts = cs.open(data).split({"train": 0.9, "test": 0.1})

# No sampler and no set_epoch: the loader finds its rank, and one pass is three epochs.
loader = chunkstore_torch.DataLoader(parts["train"], 32, shuffle=True, epochs=3, device=device)
model = torch.nn.Linear(16, 4, device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
stateful = {"model": model, "optimizer": optimizer, "loader": loader}
if checkpoint.exists():
    for name, state in torch.load(checkpoint, map_location=device).items():
        stateful[name].load_state_dict(state)

parallel = torch.nn.parallel.DistributedDataParallel(model)
rows = torch.zeros((), dtype=torch.int64, device=device)
for step, batch in enumerate(itertools.islice(loader, arguments.steps), 1):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(parallel(batch["point"]), batch["label"]).backward()
    optimizer.step()
    rows += len(batch["label"])
    if is_first and step % 10 == 0:  # the loader's state is the same on every rank
        torch.save({name: part.state_dict() for name, part in stateful.items()}, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)

dist.all_reduce(rows)
if is_first:
    (test,) = parts["test"].to_pytorch(batch_size=400, world_size=1, device=device)
    accuracy = (model(test["point"]).argmax(dim=1) == test["label"]).float().mean()
    print(f"Trained on {rows} rows in this run. Accuracy on held-out rows: {accuracy:.3f}")
dist.destroy_process_group()
