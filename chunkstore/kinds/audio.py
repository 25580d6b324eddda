"""The kind "audio": float32 samples at one rate, stored as WAV, FLAC, MP3 or Ogg files."""

import io
import math
import struct
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.types import Shape, Values
from chunkstore.kinds.field import Field
from chunkstore.kinds.media.audio_decoding import Sound, SoundTable, library, samples_between
from chunkstore.kinds.media.audio_scanning import scan_sound
from chunkstore.kinds.numbers import checked_row, row_as_array
from chunkstore.kinds.timed import MAX_DECODED_BYTES, Excerpt, Probed, Runs, TimedKind, check_plain
from chunkstore.support.warn import warn

_MOST_RATE, _MOST_CHANNELS = 2**20 - 1, 1024  # FLAC's limit, and libsndfile's
_FLAC_RATE, _FLAC_CHANNELS = 65535, 8  # the most that every FLAC encoder takes
#: More than the resampler's filter reaches to either side, in samples at the lower of the two rates.
_FILTER_REACH = 256
_RESAMPLED_VALUES = 1 << 20
_WAVEFORM_SAMPLES = 1 << 20
_WAVEFORM_INK, _WAVEFORM_PAPER = (52, 104, 190), (244, 246, 250)


class AudioKind(TimedKind[SoundTable]):
    name = "audio"
    dtype = np.dtype(np.float32)
    options = {"rate": 16000}  # noqa: RUF012
    unit, run_up, table_type = "samples", 16384, SoundTable
    endings = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus")

    def check(self, field: Field) -> None:
        is_shaped = len(field.shape) == 2 and (field.shape[1] or 0) <= _MOST_CHANNELS
        check_plain(field, is_shaped, 'Field((None, channels), "audio", rate=16000)')
        if type(rate := field.options["rate"]) is not int or not 0 < rate <= _MOST_RATE:
            raise ValueError(f"rate counts the samples in a second: a whole number such as 16000, not {rate!r}.")

    def decoding(self, field: Field) -> Hashable:
        return field.shape[1:]

    def scan(self, data: bytes, seekable: bool) -> SoundTable:
        return scan_sound(data)

    def described(self, table: SoundTable) -> Probed:
        return Probed((table.sound.length, table.sound.channels), table.sound.rate)

    def check_decodes(self, table: SoundTable, data: bytes) -> None:
        if table.sound.length:
            excerpt = samples_between(table, 0, table.sound.length)
            for _ in excerpt.decode(excerpt.bytes_in(data)):
                pass

    def shape_of(self, field: Field, table: SoundTable) -> Shape:
        sound, channels = table.sound, field.shape[1] or table.sound.channels
        if channels != sound.channels and 1 not in (channels, sound.channels):
            raise ValueError(
                f"it has {sound.channels} channels, and the Field has {channels}. A Field with 1 channel reads their "
                "mean, and one with None reads them all"
            )
        return (2 * sound.length * field.options["rate"] + sound.rate) // (2 * sound.rate), channels

    def excerpt(self, field: Field, table: SoundTable, items: range) -> Excerpt:
        sound, rate, first, last = table.sound, field.options["rate"], items[0], items[-1]
        if rate == sound.rate:
            source, skipped = samples_between(table, first, last + 1), 0
        else:
            # The stretch starts where a sample of each rate falls at the same time, so its samples are the whole's.
            period, reach = sound.rate // math.gcd(rate, sound.rate), _FILTER_REACH * -(-sound.rate // rate)
            start = max(0, first * sound.rate // rate - reach) // period * period
            source = samples_between(table, start, min(sound.length, last * sound.rate // rate + reach))
            skipped = first - start * rate // sound.rate
        wanted = range(skipped, skipped + last + 1 - first, items.step)
        return Excerpt(source.ranges, partial(_as_field, sound, field, wanted, source.decode))

    def file_of(self, name: str, field: Field, value: Any, row: int) -> bytes:
        given = row_as_array(value)
        if given is not None and given.ndim == 1 and field.shape[1] in (1, None):
            value = given[:, None]
        samples = checked_row(name, field, value, row)
        if samples.nbytes > MAX_DECODED_BYTES or samples.shape[1] > _MOST_CHANNELS:
            raise ValueError(
                f"Row {row} of {name!r} has the shape {samples.shape}. An array of sound is (samples, channels), of at "
                f"most {_MOST_CHANNELS:,} channels and {MAX_DECODED_BYTES / 2**30:g} GiB."
            )
        if given is not None and given.dtype.kind in "iu" and np.abs(samples).max(initial=0) > 1:
            warn(f"{name!r} was given integers, which are stored as they are. Sound from files runs from -1 to 1.")
        return _lossless_file(samples, field.options["rate"]) if samples.shape[1] else b""

    def type_text(self, field: Field) -> str:
        return f"audio, {field.options['rate']:,} Hz"

    def sketch(self, read: Callable[[slice], Values], length: int, side: int) -> Values:
        """The waveform of the first minute or so: the highest and the lowest sample in each column of pixels."""
        samples, height, width = np.nan_to_num(read(slice(_WAVEFORM_SAMPLES))), side // 2, 2 * side
        starts = np.arange(width) * len(samples) // width
        lows, highs = np.minimum.reduceat(samples.min(axis=1), starts), np.maximum.reduceat(samples.max(axis=1), starts)
        peak = max(-float(lows.min()), float(highs.max())) or 1.0
        top, bottom = (np.rint((1 - levels / peak) * (height - 1) / 2) for levels in (highs, lows))
        lines = np.arange(height)[:, None]
        is_ink = (top <= lines) & (lines <= bottom)
        return np.where(is_ink[..., None], _WAVEFORM_INK, _WAVEFORM_PAPER).astype(np.uint8)


def _as_field(
    sound: Sound, field: Field, wanted: range, decode: Callable[[memoryview], Runs], data: memoryview
) -> Runs:
    """The `wanted` samples of a stretch, once it has the Field's rate and channels."""
    runs, channels = decode(data), field.shape[1] or sound.channels
    if channels < sound.channels:
        runs = ((at, run.mean(axis=1, keepdims=True)) for at, run in runs)
    if field.options["rate"] != sound.rate:
        runs = _resampled(runs, sound.rate, field.options["rate"], min(channels, sound.channels))
    for at, run in runs:
        place = max(0, -((wanted.start - at) // wanted.step))
        if len(part := run[wanted.start + place * wanted.step - at : max(0, wanted.stop - at) : wanted.step]):
            yield place, part if channels <= sound.channels else np.broadcast_to(part, (len(part), channels))


def _resampled(runs: Runs, old: int, new: int, channels: int) -> Runs:
    stream, at = library("soxr").ResampleStream(old, new, channels, "float32"), 0
    step = max(1, _RESAMPLED_VALUES * min(old, new) // new // channels)
    for _, run in runs:
        for start in range(0, len(run), step):
            yield at, (part := stream.resample_chunk(np.ascontiguousarray(run[start : start + step])))
            at += len(part)
    yield at, (part := stream.resample_chunk(np.zeros((0, channels), np.float32), last=True))
    yield at + len(part), np.zeros((1, channels), np.float32)  # in case it rounds half a sample down


def _lossless_file(samples: Values, rate: int) -> bytes:
    """FLAC where 16 bits hold every sample, and otherwise a WAV file of the floats."""
    channels = samples.shape[1]
    with np.errstate(invalid="ignore", over="ignore"):
        whole = (samples * 32768).astype(np.int16)
    if (
        len(samples)
        and rate <= _FLAC_RATE
        and channels <= _FLAC_CHANNELS
        and (whole / np.float32(32768) == samples).all()
    ):
        library("soundfile").write(file := io.BytesIO(), whole, rate, "PCM_16", format="FLAC")
        return file.getvalue()
    # libsndfile would add the time of day, so that equal arrays would not make equal files.
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, channels, rate, rate * 4 * channels, 4 * channels, 32)
    head = struct.pack("<4sI4s24s4sI", b"RIFF", 36 + samples.nbytes, b"WAVE", layout, b"data", samples.nbytes)
    return head + samples.astype("<f4", copy=False).tobytes()
