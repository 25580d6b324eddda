"""A new kind takes one class: here, sound as WAV files."""

import io
import json
import wave

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.kinds.base import KINDS
from chunkstore.kinds.encoded import MediaKind
from chunkstore.kinds.numbers import checked_row
from tests.kinds.nullable import plain

SOUNDS = [np.arange(2 * n, dtype=np.int16).reshape(n, 2) for n in (5, 1, 9, 3)]


@pytest.fixture
def decoded():
    """The rows that have been decoded."""
    rows = []

    class WaveKind(MediaKind):
        name = need = "wave"
        dtype = np.dtype(np.int16)
        options = {"rate": 16000}  # noqa: RUF012
        keeps_lengths = True

        def encode(self, name, field, value, row):
            if isinstance(value, bytes):
                return value
            with wave.open(file := io.BytesIO(), "wb") as sound:
                sound.setparams((field.shape[1], 2, field.options["rate"], 0, "NONE", ""))
                sound.writeframes(checked_row(name, field, value, row).tobytes())
            return file.getvalue()

        def decode_row(self, name, field, data, row):
            rows.append(row)
            frames = data and wave.open(io.BytesIO(data)).readframes(self.length_of(field, data))  # noqa: SIM115
            return np.frombuffer(frames, np.int16).reshape(-1, field.shape[1])

        def length_of(self, field, data):
            return wave.open(io.BytesIO(data)).getnframes()

    yield rows
    KINDS.pop("wave", None)


def sounds(path, rate=8000):
    field = cs.Field((None, 2), "wave", rate=rate, nullable=True, metadata={"source": "tape"})
    return cs.from_arrays(path, {"sound": [*SOUNDS, None]}, fields={"sound": field})


def test_it_is_stored_with_its_options_and_read_in_every_way(decoded, tmp_path):
    ds = cs.open(sounds(tmp_path / "ds").url)
    field = ds.fields["sound"]
    assert (field.kind, field.options, field.metadata) == ("wave", {"rate": 8000}, {"source": "tape"})
    assert repr(field) == "Field((None, 2), 'wave', nullable=True, rate=8000)"
    assert json.loads((tmp_path / "ds/info.json").read_text())["needs"] == ["lengths", "nulls", "wave"]
    assert plain(ds["sound"][:]) == plain(ds.map(dict).save(cs.MemoryStorage())["sound"][:]) == plain([*SOUNDS, None])
    assert next(iter(ds.loader(5, pad=0)))["sound_length"].tolist() == [5, 1, 9, 3, 0]
    assert ds["sound"].encoded[0].startswith(b"RIFF")
    assert "wave" in ds._repr_html_()


def test_copying_and_measuring_decode_nothing(decoded):
    ds = sounds(cs.MemoryStorage())
    ds["sound", 0], ds["sound", 1] = SOUNDS[2], None
    copy = ds.take([0, 1, 3]).save(cs.MemoryStorage())
    copy.extend(ds)
    assert (copy.source.lengths("sound", np.arange(8)).tolist(), decoded) == ([9, 0, 3, 9, 0, 9, 3, 0], [])


def test_options_are_checked_and_must_agree(decoded):
    with pytest.raises(TypeError, match=r"no option 'speed'. A wave component also takes rate"):
        cs.Field((None, 2), "wave", speed=2)
    with pytest.raises(ValueError, match=r"8000.*16000"):
        cs.concat([sounds(cs.MemoryStorage()), sounds(cs.MemoryStorage(), 16000)])
    with pytest.raises(ValueError, match=r"8000.*16000"):
        sounds(cs.MemoryStorage(), 16000).extend(sounds(cs.MemoryStorage()))


def test_a_version_without_it_asks_for_an_upgrade(decoded, tmp_path):
    sounds(tmp_path / "ds")
    del KINDS["wave"]
    with pytest.raises(cs.FormatError, match=r"needs \['wave'\].*Upgrade"):
        cs.open(tmp_path / "ds")


def test_an_unknown_kind_is_not_read_as_bytes(tmp_path):
    cs.from_arrays(tmp_path / "ds", {"x": [b"RIFF"]})
    path = tmp_path / "ds/x/zarr.json"
    path.write_text(path.read_text().replace('"kind": "bytes"', '"kind": "hologram"'))
    with pytest.raises(cs.FormatError, match=r"kind 'hologram'.*Upgrade"):
        cs.open(tmp_path / "ds")[0]
