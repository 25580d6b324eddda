"""Tell the types of cells from their genes in PyTorch: import AnnData, and train on sparse batches.

    python examples/cell_classifier.py

It needs the extras torch and anndata. The cells are made up: each type has a few genes that it expresses more, and a
tenth of the cells have no label. A real `.h5ad` with a column `cell_type` can take their place.
"""

import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas
import torch
from scipy import sparse

import chunkstore as cs

CELLS, GENES, MARKERS = 3000, 1000, 20
TYPES = ["B cell", "NK cell", "T cell", "monocyte"]
LABEL = "obs/cell_type"


def make_up_cells(path):
    rng = np.random.default_rng(0)
    types = rng.integers(len(TYPES), size=CELLS)
    rates = np.where(np.arange(GENES) // MARKERS == types[:, None], 0.6, 0.05)
    labels = pandas.Categorical.from_codes(np.where(rng.random(CELLS) < 0.1, -1, types), TYPES)
    obs = pandas.DataFrame({"cell_type": labels}, [f"cell{number}" for number in range(CELLS)])
    var = pandas.DataFrame(index=[f"gene{number}" for number in range(GENES)])
    anndata.AnnData(sparse.csr_matrix(rng.poisson(rates), dtype="float32"), obs, var).write_h5ad(path)


def logits(model, counts):
    """Only one batch at a time is dense."""
    return model(counts.to_dense().log1p())


def trained(cells):
    torch.manual_seed(0)
    model = torch.nn.Linear(cells["X"].shape[1], len(cells[LABEL].classes))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    batches = cells.select("X", LABEL).to_pytorch(batch_size=128, shuffle=True)
    for _ in range(5):
        for batch in batches:
            loss = torch.nn.functional.cross_entropy(logits(model, batch["X"]), batch[LABEL].long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


@torch.no_grad()
def predicted(model, cells):
    batches = cells.select("X").to_pytorch(batch_size=512)
    return torch.cat([logits(model, batch["X"]).argmax(1) for batch in batches]).numpy()


def main(folder):
    make_up_cells(folder / "cells.h5ad")
    cells = cs.convert(folder / "cells.h5ad", folder / "cells")
    labelled = cells.filter(lambda cell: cell[LABEL] is not None, on=LABEL)
    parts = labelled.split({"train": 0.8, "test": 0.2}, stratify=LABEL)
    model = trained(parts["train"])
    accuracy = np.mean(predicted(model, parts["test"]) == parts["test"][LABEL][:])
    print(f"Accuracy on {len(parts['test'])} held-out cells: {accuracy:.2f}")

    cells.add("predicted", cs.Field((), "int8", classes=cells[LABEL].classes))
    cells["predicted", :] = predicted(model, cells)
    for name, weights in zip(cells[LABEL].classes, model.weight, strict=True):
        print(f"Strongest marker of a {name}: {cells.constants['var_names'][weights.argmax()]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
