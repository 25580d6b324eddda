"""The samples of a tar shard, read in one pass. A member's name is only ever text: nothing is unpacked."""

import enum
import gzip
import re
import tarfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, cast

from chunkstore.errors import FormatError
from chunkstore.importers.compressed import DECOMPRESSION_ERRORS, decompressed
from chunkstore.importers.files import File, is_clutter
from chunkstore.importers.limits import Limits
from chunkstore.importers.media.file_readers import as_text

_PIECE = 1 << 20
#: WebDataset keeps names such as `__meta__` for what is no sample.
_RESERVED = re.compile(r"__[^/]*__($|/)")


class Oddity(enum.Enum):
    """Members that are left out, and the warning for them."""

    LINK = (
        "Links in the shards are not followed, and are left out: {}. To keep what they point to, make the shards with "
        "tar --dereference --hard-dereference."
    )
    SPECIAL = "Members of the shards that are not files are left out: {}."
    NO_EXTENSION = "Files in the shards that have no extension belong to no component, and are left out: {}."
    RESERVED = "Files in the shards whose names WebDataset keeps for its own use are left out: {}."


class DamagedShardError(FormatError):
    """A shard cannot be read to its end. If it `is_cut`, and no more than that, the samples so far are sound."""

    is_cut = False


@dataclass
class TarSample:
    """Members that are next to each other, and have the same name up to its first dot."""

    key: str
    #: By extension, in lower case. None for one that was not asked for.
    members: dict[str, bytes | None] = field(default_factory=dict)
    #: An extension that it has more than once.
    repeated: str | None = None
    size: int = 0


def samples_in(
    file: File, limits: Limits, wants: Callable[[str], bool], left_out: Callable[[Oddity, str], None]
) -> Generator[TarSample, None, None]:
    """Yield each sample once it is known to be whole. `left_out` is told of the members that are in none."""
    sample = None
    with decompressed(file, "a tar archive") as stream:
        for member, read in _members(file, _OnePass(stream, file, limits)):
            name = as_text(member.name)
            folder, slash, base = name.rpartition("/")
            stem, _, extension = base.partition(".")
            if member.isdir() or is_clutter(base) or "__MACOSX" in folder.split("/"):
                continue
            if oddity := _oddity_of(member, extension):
                left_out(oddity, name)
                continue
            key, extension = folder + slash + stem, extension.lower()
            if sample and sample.key != key:
                yield sample
            if not sample or sample.key != key:
                sample = TarSample(key)
            if extension in sample.members:
                sample.repeated = extension
            elif wants(extension):
                sample.size += member.size
                limits.check_row(sample.size, f"The sample {key!r} in {file.url}, with its {extension!r},")
                sample.members[extension] = read()
            else:
                sample.members[extension] = None
            limits.check_columns(len(sample.members), f"The sample {key!r} in {file.url}", "Check the shard")
    if sample:
        yield sample


def _oddity_of(member: tarfile.TarInfo, extension: str) -> Oddity | None:
    if member.issym() or member.islnk():
        return Oddity.LINK
    if not member.isreg():
        return Oddity.SPECIAL
    return Oddity.RESERVED if _RESERVED.match(member.name) else None if extension else Oddity.NO_EXTENSION


def _members(file: File, stream: "_OnePass") -> Iterator[tuple[tarfile.TarInfo, Callable[[], bytes]]]:
    """Each member, and a function that reads it, to be called before the next is asked for."""
    where = "at its start"

    def damaged(cause: object) -> DamagedShardError:
        fault = f"it is cut short {where}" if stream.has_ended else f"it is damaged {where} ({cause})"
        error = DamagedShardError(f"Cannot read {file.url} as a tar archive: {fault}.")
        error.is_cut = stream.has_ended
        return error

    def read() -> bytes:
        assert member is not None
        try:
            with cast(IO[bytes], archive.extractfile(member)) as inside:
                return inside.read()
        except tarfile.TarError as error:
            raise damaged(error) from None

    try:
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream), encoding="utf-8")
        while member := archive.next():
            where = f"in or after {as_text(member.name)!r}"
            archive.members.clear()  # type: ignore[attr-defined]  # or it would keep the header of every member
            if member.size < 0:
                raise tarfile.ReadError("a size is negative")
            yield member, read
    except FormatError:
        raise
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise damaged(error) from None
    # tarfile takes a header that is missing, cut or garbled for the end of the archive.
    if not stream.was_end_marker:
        raise damaged("a header is garbled")
    try:
        stream.check_rest()
    except tarfile.TarError as error:
        raise damaged(error) from None


class _OnePass:
    """A stream that seeks only forwards, by reading, as a compressed or remote one must."""

    def __init__(self, stream: Any, file: File, limits: Limits) -> None:
        self._stream, self._file, self._limits = stream, file, limits
        self._position = 0
        self.was_end_marker = self.has_ended = False

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a header points backwards")
        while self._position < position and self.read(min(position - self._position, _PIECE)):
            pass

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a size is negative")
        if size > _PIECE:  # members are checked before they are read, but a long header is tarfile's own doing
            self._limits.check_row(size, f"An entry of {self._file.url}", "Check the file")
        data = self._next(size)
        self._position += len(data)
        self.has_ended |= len(data) < size
        self.was_end_marker = data == bytes(tarfile.BLOCKSIZE)
        return data

    def check_rest(self) -> None:
        """Only zeros may follow the end marker. Reading them also has a compressed stream check its checksum."""
        while piece := self._next(_PIECE):
            if piece.strip(b"\0"):
                raise tarfile.ReadError("there is more after its end marker, as when archives are joined by cat")

    def _next(self, size: int) -> bytes:
        try:
            data: bytes = self._stream.read(size)
        except DECOMPRESSION_ERRORS as error:
            # bzip2 and Zstandard raise a bare OSError, but so may a server, whose failure must not skip a shard.
            is_bare = isinstance(error, OSError) and not isinstance(error, gzip.BadGzipFile)
            if is_bare and (getattr(error, "errno", None) or self._file.storage.remote):
                raise
            self.has_ended = isinstance(error, EOFError)
            raise tarfile.ReadError(str(error)) from None
        return data
