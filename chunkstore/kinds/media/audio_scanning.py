"""Making the seek table of a sound file. Decoders read a cut file as a shorter one, so cuts are looked for here."""

import re
import struct
from collections.abc import Iterator

from chunkstore.kinds.media import mp3
from chunkstore.kinds.media.audio_decoding import (
    SAMPLE_BYTES,
    Sound,
    SoundTable,
    ffmpeg_runs,
    library,
    ogg_checksum,
    sound_file,
)
from chunkstore.kinds.media.ffmpeg import demuxer
from chunkstore.kinds.timed import cut_short, damaged

_MOST_MARKS = 4096  # each clip reads its file's whole table
_WAV_HOLDS_MP3 = (b"\x50\0", b"\x55\0")
_UNKNOWN_WAV_SIZES = (0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)  # what tools put when they write to a pipe
_FLAC_SYNC = (b"\xff\xf8", b"\xff\xf9")
_MP3_RESERVOIR_BYTES = 511
_VORBIS_MARK_SAMPLES = 16384  # two of its longest blocks
_OPUS_CLOCK, _OPUS_MARK_TICKS = 48000, 43200
_OTHER_FORMATS = {
    "M4A or MP4": rb"....ftyp",
    "WebM or MKV": rb"\x1aE\xdf\xa3",
    "AIFF": rb"FORM....AIF[FC]",
    "AAC": rb"\xff[\xf0\xf1\xf8\xf9]",
    "MP2": rb"\xff[\xf4\xf5\xfc\xfd]",
    "NIST SPHERE": rb"NIST_1A",
    "AU": rb"\.snd",
    "CAF": rb"caff",
    "WMA": rb"0&\xb2u",
}


def scan_sound(data: bytes) -> SoundTable:
    start = mp3.after_id3(data)
    other = next((name for name, mark in _OTHER_FORMATS.items() if re.match(mark, data[start : start + 12], re.S)), "")
    if data.startswith((b"RIFF", b"RF64")) and data.startswith(b"WAVE", 8):
        table = _wav(data)
    elif data.startswith(b"OggS"):
        table = _ogg(data)
    elif data.startswith(b"fLaC", start):
        table = _flac(data, start)
    elif not other and (first := mp3.first_frame(data, start)) is not None:
        table = _mp3(data, first)
    else:
        raise _not_read(other) if other else ValueError("the bytes are not sound in any of WAV, FLAC, MP3 and Ogg")
    if (step := -(-len(table.offsets) // _MOST_MARKS)) > 1:
        table.offsets, table.samples = ([*marks[:-1:step], marks[-1]] for marks in (table.offsets, table.samples))
    return table


def _not_read(what: str) -> ValueError:
    return ValueError(f"it is {what}, which is not read as audio. Save it as WAV, FLAC, MP3, Ogg Vorbis or Ogg Opus")


def _wav(data: bytes) -> SoundTable:
    at, long_size = 12, None
    while (name := data[at : at + 4]) != b"data":
        if at + 8 > len(data):
            raise cut_short("it ends before its samples")
        if name == b"fmt " and data.startswith(_WAV_HOLDS_MP3, at + 8):
            raise _not_read("MPEG audio inside a WAV file")
        if name == b"ds64":
            long_size = _number(data, at + 16, 8)
        at += 8 + -(-_number(data, at + 4, 4) // 2) * 2
    start, size = at + 8, long_size or _number(data, at + 4, 4)
    is_unfinished = not size and _number(data, 4, 4) + 8 != len(data)  # the recorder never came back to its header
    if is_unfinished or (size in _UNKNOWN_WAV_SIZES and start + size > len(data)):
        size = max(0, len(data) - start)
    if start + size > len(data):
        raise cut_short(f"it has {max(0, len(data) - start):,} of its {size:,} bytes of samples")
    with sound_file(data) as file:
        sound = Sound(file.subtype, file.samplerate, file.channels, file.frames)
    if sound.codec in SAMPLE_BYTES:
        sound.length = size // (SAMPLE_BYTES[sound.codec] * sound.channels)
        return SoundTable(sound, [start, start + size], [0, sound.length])
    sound.codec = "wav"
    return SoundTable(sound, [0, len(data)], [0, sound.length])


def _flac(data: bytes, start: int) -> SoundTable:
    info = data[start + 8 : start + 42]
    if len(info) < 34:
        raise cut_short("it ends inside its header")
    bits = int.from_bytes(info[10:18])
    sound = Sound("flac", bits >> 44, (bits >> 41 & 7) + 1, bits & (2**36 - 1), info)
    stop = len(data) - 128 * data.startswith(b"TAG", -128)  # an ID3v1 tag
    with demuxer(library("av"), data[start:stop], "flac", ["flac"]) as file:
        packets = [(one.pos, one.pts) for one in file.demux(file.streams.audio[0]) if None not in (one.pos, one.pts)]
    frames = [(at, number) for at, number in packets if data.startswith(_FLAC_SYNC, start + at)]
    if not frames or not sound.rate:
        raise ValueError("it is cut short or damaged: it has no samples")
    offsets, samples = [start + at for at, _ in frames], [number - frames[0][1] for _, number in frames]
    try:
        length = samples[-1] + sum(map(len, ffmpeg_runs(sound, [memoryview(data)[offsets[-1] : stop]])))
    except ValueError:
        raise ValueError("it is cut short, or its last frame is damaged") from None
    if length < sound.length:  # which is 0 where the encoder could not know it
        raise ValueError(f"it is cut short or damaged: it has {length:,} of its {sound.length:,} samples")
    if samples != sorted(set(samples)):
        raise damaged("its frames are out of order")
    sound.length = length
    return SoundTable(sound, [*offsets, stop], [*samples, length])


def _mp3(data: bytes, start: int) -> SoundTable:
    """A frame needs the two before it, and those may keep their sound in the 511 bytes before them."""
    frames = mp3.frames_in(data, start)
    first = next(frames)
    summary, header = mp3.summary_in(data, first), first.header
    claimed = summary or mp3.Mp3Summary(None, None)
    offsets, samples, count, stop = [], [], 0, first.stop
    payloads: list[int] = []
    for frame in frames if summary else mp3.frames_in(data, start):
        header = frame.header if not count else header
        if frame.header[1:4] != header[1:4]:
            raise ValueError("it is damaged, or its rate or its channels change partway")
        if not count or sum(payloads[:-2]) >= _MP3_RESERVOIR_BYTES:
            offsets.append(frame.start)
            samples.append(count * header.samples - claimed.before)
            payloads.clear()
        payloads.append(frame.header.size - header.overhead - 2)  # less a checksum that it may have
        count, stop = count + 1, frame.stop
    if not count:
        raise cut_short("it has no samples")
    # Encoders disagree on whether the summary counts itself, so the size must be short too.
    if count < (claimed.frames or 0) and (claimed.size is None or stop - start < claimed.size):
        raise cut_short(f"it has {count:,} of its {claimed.frames:,} frames")
    end = count * header.samples - claimed.before
    length = max(0, end - claimed.after * (count <= (claimed.frames or 0)))
    return SoundTable(Sound("mp3", header.rate, header.channels, length), [*offsets, stop], [*samples, end], lead=1)


def _ogg(data: bytes) -> SoundTable:
    pages = list(_ogg_pages(data))
    packet = data[27 + data[26] :][:8]
    if not (is_opus := packet == b"OpusHead") and not packet.startswith(b"\x01vorbis"):
        raise _not_read("Ogg with a codec other than Vorbis or Opus")
    with sound_file(data[: pages[-1][0]]) as file:
        sound = Sound("opus" if is_opus else "vorbis", file.samplerate, file.channels, file.frames)
    sound.head = max((stop for stop, time in pages if time == 0), default=0)
    if not sound.head or not 0 <= sound.length <= pages[-1][1]:
        raise damaged("its pages do not tell its length")
    ticks, gap = (_OPUS_CLOCK // sound.rate, _OPUS_MARK_TICKS) if is_opus else (1, _VORBIS_MARK_SAMPLES)
    origin = pages[-1][1] // ticks - sound.length  # the recording of a stream need not start at time 0
    offsets, samples = [sound.head], [0]
    for stop, time in pages[:-1]:
        if samples[-1] + gap // ticks <= time // ticks - origin < sound.length:
            offsets.append(stop)
            samples.append(time // ticks - origin)
    # An Opus decoder takes over half a second to forget where it started.
    return SoundTable(sound, [*offsets, pages[-1][0]], [*samples, sound.length], lead=2 if is_opus else 1)


def _ogg_pages(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each page ends, and the time there: 0 for a header, and -1 if no packet ends in it."""
    at, is_last = 0, False
    while not is_last:
        body = at + 27 + sum(data[at + 26 : at + 27])
        if (stop := body + sum(data[at + 27 : body])) > len(data) and b"OggS".startswith(data[at : at + 4]):
            raise cut_short("its last page is missing")
        if not data.startswith(b"OggS", at) or ogg_checksum(data[at:stop]) != data[at + 22 : at + 26]:
            raise damaged(f"the page at byte {at:,} fails its checksum")
        flags, time = struct.unpack_from("<Bq", data, at + 5)
        is_last = bool(flags & 4)
        if data[at + 14 : at + 18] != data[14:18] or (is_last and data.startswith(b"OggS", stop)):
            raise ValueError("it holds several Ogg streams, of which only one would be read. Save each as a file")
        yield (at := stop), time


def _number(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")
