"""Train a small network to label each pixel, from JPEGs and palette PNG masks that are cropped and flipped together.

Run it with `python examples/segmentation.py`. It draws its own pictures, and works in a temporary folder.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

import chunkstore as cs

COLOURS = {"ground": (90, 110, 80), "ball": (200, 70, 60), "crate": (70, 90, 200)}
FIELDS = {
    "image": cs.Field((None, None, 3), "uint8", compress="jpeg"),
    # With classes, a palette PNG reads as its class numbers and not as its colours.
    "mask": cs.Field((None, None), "uint8", compress="png", classes=list(COLOURS)),
}


def scene(rng):
    """The bytes of an image file and of its mask. With real data, read them from your files."""
    width, height = rng.integers(80, 120, 2).tolist()
    mask = Image.new("P", (width, height))
    mask.putpalette([value for colour in COLOURS.values() for value in colour])
    pen = ImageDraw.Draw(mask)
    for number, draw in (1, pen.ellipse), (2, pen.rectangle):
        left, top = rng.integers(width - 40), rng.integers(height - 40)
        draw((left, top, left + rng.integers(20, 40), top + rng.integers(20, 40)), fill=number)
    pixels = np.asarray(mask.convert("RGB")) + rng.normal(0, 25, (height, width, 3))
    Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(jpeg := io.BytesIO(), "JPEG")
    mask.save(png := io.BytesIO(), "PNG")
    return {"image": jpeg.getvalue(), "mask": png.getvalue()}


def scaled(images):
    return images.permute(0, 3, 1, 2) / 127.5 - 1


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    scenes = cs.from_rows(Path(folder, "scenes"), (scene(rng) for _ in range(120)), fields=FIELDS)
    parts = scenes.split({"train": 0.8, "test": 0.2})
    train = parts["train"].augment_images("image", (48, 48), jitter=(0.2, 0.2, 0.2), masks=["mask"])
    test = parts["test"].augment_images("image", (48, 48), crop="center", flip=0, masks=["mask"])

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, len(COLOURS), 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for batch in train.to_pytorch(batch_size=16, shuffle=True, epochs=12):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(scaled(batch["image"])), batch["mask"].long()).backward()
        optimizer.step()

    (batch,) = test.to_pytorch(batch_size=len(test))
    predicted = model(scaled(batch["image"])).argmax(1)
    for number, name in enumerate(test.fields["mask"].classes):
        found, true = predicted == number, batch["mask"] == number
        print(f"Intersection over union of {name}: {(found & true).sum() / (found | true).sum():.3f}")
