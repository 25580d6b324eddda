from typing import NamedTuple

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return Result(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture
def pets(tmp_path):
    """Twelve rows. Each image is of one grey, which is 100 for a cat and 200 for a dog."""
    fields = {
        "image": cs.Field((8, 10, 3), "uint8", compress="zstd"),
        "label": cs.Field((), "int64", classes=["cat", "dog", "eel"]),
        "weight": cs.Field((), "float32"),
        "name": cs.Field((), str),
        "calls": cs.Field((None,), "int32"),
    }
    labels = np.arange(12) // 9
    dataset = cs.create(tmp_path / "pets", fields, attrs={"source": "shelter"})
    dataset.extend(
        {
            "image": np.ones((12, 8, 10, 3), np.uint8) * (100 + 100 * labels.astype(np.uint8))[:, None, None, None],
            "label": labels,
            "weight": [1.5, np.nan, *range(2, 12)],
            "name": [f"pet {n}" for n in range(12)],
            "calls": [np.arange(n) for n in range(12)],
        }
    )
    return dataset


@pytest.fixture
def hostile(tmp_path):
    """A dataset with markup and escape codes wherever text can go."""
    text = '</style><b id=x>"&amp;[red]:pig:\x1b[2J\x9b\u202e\n'
    fields = {text: cs.Field((8, 8), "uint8"), "k": cs.Field((), "int8", classes=[text]), "s": cs.Field((), str)}
    dataset = cs.create(tmp_path / "<i>[bold]\x1b[31m", fields, attrs={text: text})
    dataset.extend({text: np.zeros((3, 8, 8), np.uint8), "k": [0] * 3, "s": [text] * 3})
    return dataset
