"""Train a Keras model from a store, stop in mid-epoch, and go on with just the rows that it has not seen.

Run it with `python examples/tensorflow_training.py`. It works in a temporary folder.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np

import chunkstore as cs


def fit(model, rows, steps):
    """The optimizer has counted the steps so far, and that is all the position that the data needs."""
    batches = rows.to_tensorflow(
        batch_size=64, shuffle=True, epochs=None, start=int(model.optimizer.iterations), as_tuple=("point", "label")
    )
    model.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=2)


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), 1000)
    points = (4 * np.eye(4, 16)[labels] + rng.standard_normal((4000, 16))).astype("float32")
    parts = cs.from_arrays(Path(folder, "points"), {"point": points, "label": labels}).split(
        {"train": 0.9, "test": 0.1}
    )

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(4, activation="softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    fit(model, parts["train"], steps=30)
    model.save(Path(folder, "model.keras"))

    model = keras.models.load_model(Path(folder, "model.keras"))
    fit(model, parts["train"], steps=140)
    _, accuracy = model.evaluate(parts["test"].to_tensorflow(batch_size=256, as_tuple=("point", "label")), verbose=0)
    print(f"Accuracy on held-out rows: {accuracy:.3f}")
