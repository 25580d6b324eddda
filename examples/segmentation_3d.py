"""Segment 3-D scans in PyTorch: import NIfTI, train on patches, and write whole predictions back as NIfTI.

    python examples/segmentation_3d.py

It needs the extras torch and nifti. The scans are made up: noise of varying size, each with one small bright ball.
They are laid out in imagesTr/ and labelsTr/, so a real folder of that form can take their place.
"""

import tempfile
from pathlib import Path

import nibabel
import numpy as np
import torch
from torch import nn

import chunkstore as cs

CASES, EPOCHS = 12, 6
PATCH, STRIDE = (16, 16, 16), 12


def make_up_scans(folder):
    rng = np.random.default_rng(0)
    for case in range(CASES):
        shape = rng.integers((32, 32, 12), (48, 48, 28))  # some are thinner than a patch
        centre = rng.integers(5, shape - 5)
        mask = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1) < rng.uniform(3, 5)
        scan = rng.normal(0, 100, shape) + 200 * mask
        for kind, values in {"imagesTr": scan.astype("int16"), "labelsTr": mask.astype("uint8")}.items():
            (folder / kind).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, np.diag([0.8, 0.8, 2.5, 1])), folder / kind / f"{case:03}.nii.gz")


def logits(model, images):
    return model(images[:, None] / 100)[:, 0]


def trained(scans):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv3d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 1, 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    # Few uniform patches would meet the ball, so most are centred on it.
    patches = scans.patches(["image", "mask"], PATCH, per_row=8, pad=0, around="mask", p=0.7)
    batches = patches.select("image", "mask").to_pytorch(batch_size=4, shuffle=True)
    for _ in range(EPOCHS):
        for batch in batches:
            loss = nn.functional.binary_cross_entropy_with_logits(logits(model, batch["image"]), batch["mask"].float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


@torch.no_grad()
def predicted(model, scans, row):
    """The mask of one whole scan. Where patches overlap, their logits are added."""
    total = np.zeros(scans["image", row].shape, "float32")
    grid = scans.take([row]).patches("image", PATCH, stride=STRIDE, pad=0, corner="corner")
    for batch in grid.select("image", "corner").to_pytorch(batch_size=16):
        for corner, patch in zip(batch["corner"].numpy(), logits(model, batch["image"]).numpy(), strict=True):
            part = total[*map(slice, corner, corner + PATCH)]
            part += patch[*map(slice, part.shape)]  # without the padding
    return total > 0


def main(folder):
    make_up_scans(folder / "task")
    parts = cs.convert(folder / "task", folder / "scans").split({"train": 0.75, "test": 0.25})
    model, test, scores = trained(parts["train"]), parts["test"], []
    for row in range(len(test)):
        found, mask = predicted(model, test, row), test["mask", row]
        nibabel.save(nibabel.Nifti1Image(found.astype("uint8"), test["affine", row]), folder / f"found_{row}.nii.gz")
        scores.append(2 * (found & mask).sum() / (found.sum() + mask.sum()))
    print(f"Dice on {len(test)} held-out scans: {np.mean(scores):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
