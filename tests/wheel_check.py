"""Run by scripts/check-wheel, in an environment that has the wheel and none of its extras."""

import importlib.util
import sys
from functools import partial
from pathlib import Path

import numpy as np
import zarr

import chunkstore as cs

ADAPTERS = ("torch", "tensorflow", "jax", "dask")

for package in ("chunkstore", *(f"chunkstore_{extra}" for extra in ADAPTERS)):
    folder = Path(importlib.util.find_spec(package).origin).parent
    assert folder.is_relative_to(sys.prefix), folder
    assert (folder / "py.typed").exists(), folder

images = np.arange(100 * 4 * 4, dtype="uint16").reshape(100, 4, 4)
ds = cs.from_arrays("digits", {"image": images, "name": [f"row {i}" for i in range(100)]}, compress="lz4")
assert np.array_equal(zarr.open_array("digits/image")[:], images)
assert sorted(name for batch in ds.loader(32, shuffle=True) for name in batch["name"]) == sorted(ds["name"])

uses = {
    "torch": ds.to_pytorch,
    "tensorflow": ds.to_tensorflow,
    "jax": ds.to_jax,
    "dask": ds["image"].to_dask,
    "images": lambda: ds.resize_images("image", (2, 2)),
    "bfloat16": lambda: cs.Field((), "bfloat16"),
}
imports = {extra: partial(importlib.import_module, f"chunkstore_{extra}") for extra in ADAPTERS}
for extra, use in [*uses.items(), *imports.items()]:
    try:
        use()
    except ImportError as error:
        assert f'pip install "chunkstore[{extra}]"' in str(error), error
    else:
        raise AssertionError(f"the extra {extra} should be missing")
print(f"The wheel works on Python {sys.version.split()[0]}.")
