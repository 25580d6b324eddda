"""A zip file on any storage, for reading. Members that are stored uncompressed are read by range, in place."""

import io
import struct
import zipfile
import zlib
from contextlib import suppress
from typing import NamedTuple

from chunkstore.errors import CorruptionError, FormatError
from chunkstore.storage.base import Blob, Mapped, Stat, Storage, VersionMismatchError
from chunkstore.storage.services.base import ListingPage, PerProcess, Service, TransientError
from chunkstore.support.lru import LruCache

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field
_LARGEST_INFLATED = 2 << 30

_inflated: LruCache[bytes] = LruCache(256 << 20)


class _ObjectFile(io.RawIOBase):
    """One version of an object as a seekable file, for `zipfile`."""

    def __init__(self, storage: Storage, key: str, found: Stat) -> None:
        self._storage, self._key, self._found, self._at = storage, key, found, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, (0, self._at, self._found.size)[whence] + offset)
        return self._at

    def read(self, size: int = -1) -> bytes:
        stop = None if size < 0 else self._at + size
        data = self._storage.get(self._key, self._at, stop, version=self._found.version).data
        self._at += len(data)
        return data


class _Directory(NamedTuple):
    found: Stat
    members: dict[str, zipfile.ZipInfo]
    starts: dict[str, int]


class ZipService(Service):
    """With `unwrap`, an archive that holds nothing but one folder is rooted at that folder."""

    wraps_storage = True

    def __init__(self, storage: Storage, key: str, *, unwrap: bool) -> None:
        self._storage, self._key, self._unwrap = storage, key, unwrap
        self.remote = storage.remote
        self._directory = PerProcess(self._read_directory)

    def url(self, path: str) -> str:
        return f"{self._storage.url(self._key)}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None) -> Blob:
        directory, member = self._find(path, fresh=version is None)
        wanted = range(member.file_size)[start:stop]
        try:
            if member.compress_type != zipfile.ZIP_STORED:
                data = self._inflate(directory, member)[start:stop]
            else:
                at = self._start(directory, member)
                data = self._read(directory, at + wanted.start, at + wanted.stop)
        except VersionMismatchError:
            self._directory.forget()
            if version:
                raise
            raise TransientError("the zip file keeps changing") from None
        if len(data) != len(wanted) or (len(data) == member.file_size and zlib.crc32(data) != member.CRC):
            raise self._damaged(member, "it is cut short or fails its checksum")
        return Blob(data, directory.found.version, member.file_size)

    def stat(self, path: str) -> Stat:
        directory, member = self._find(path, fresh=True)
        return Stat(directory.found.version, member.file_size)

    def map(self, path: str) -> Mapped | None:
        directory, member = self._find(path, fresh=True)
        whole = self._storage.map(self._key) if member.compress_type == zipfile.ZIP_STORED else None
        if whole is None or whole.version != directory.found.version:
            return None
        at = self._start(directory, member)
        return Mapped(whole.data[at : at + member.file_size], whole.version)

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        try:
            return ListingPage([path for path in self._current().members if path.startswith(prefix)])
        except FileNotFoundError:
            return ListingPage([])

    def _current(self) -> _Directory:
        if self._directory().found != self._storage.stat(self._key):
            self._directory.forget()
        return self._directory()

    def _find(self, path: str, fresh: bool) -> tuple[_Directory, zipfile.ZipInfo]:
        """Reads of stored members name the archive's version, so they need no other check that it is current."""
        directory = self._current() if fresh else self._directory()
        member = directory.members.get(path)
        if member is None:
            raise FileNotFoundError(f"{self.url(path)} does not exist.")
        if member.flag_bits & 1:
            raise FormatError(f"{self.url(path)} is encrypted. Unpack the zip file first.")
        return directory, member

    def _read_directory(self) -> _Directory:
        found = self._storage.stat(self._key)
        try:
            with zipfile.ZipFile(_ObjectFile(self._storage, self._key, found)) as archive:
                files = [member for member in archive.infolist() if not member.is_dir()]
        except VersionMismatchError:
            raise TransientError("the zip file keeps changing") from None
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            raise FormatError(f"{self.url('')} is not a zip file, or is cut short ({error}).") from None
        members = {_name_of(member): member for member in files if not member.filename.startswith("__MACOSX/")}
        tops = {name.partition("/")[:2] for name in members}
        if self._unwrap and len(tops) == 1 and tops.pop()[1]:
            members = {name.partition("/")[2]: member for name, member in members.items()}
        return _Directory(found, members, {})

    def _read(self, directory: _Directory, start: int, stop: int) -> bytes:
        return self._storage.get(self._key, start, stop, version=directory.found.version).data

    def _start(self, directory: _Directory, member: zipfile.ZipInfo) -> int:
        if member.filename not in directory.starts:
            end = member.header_offset + _LOCAL_HEADER.size
            header = self._read(directory, max(0, member.header_offset), end)
            if len(header) != _LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
                raise self._damaged(member, "its header is missing")
            directory.starts[member.filename] = end + sum(_LOCAL_HEADER.unpack(header)[1:])
        return directory.starts[member.filename]

    def _inflate(self, directory: _Directory, member: zipfile.ZipInfo) -> bytes:
        if member.compress_type != zipfile.ZIP_DEFLATED or member.file_size > _LARGEST_INFLATED:
            raise FormatError(
                f"{member.filename} in {self.url('')} is compressed, and over 2 GiB or not by deflate. "
                "Unpack the zip file, or make it again with `zip -0`."
            )
        name = self.url(member.filename), directory.found.version, member.CRC
        data = _inflated.get(name)
        if data is None:
            at = self._start(directory, member)
            packed = self._read(directory, at, at + member.compress_size)
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.file_size + 1)
            except zlib.error as error:
                raise self._damaged(member, str(error)) from None
            if zlib.crc32(data) != member.CRC:
                raise self._damaged(member, "it fails its checksum")
            _inflated.put(name, data, len(data))
        return data

    def _damaged(self, member: zipfile.ZipInfo, cause: str) -> CorruptionError:
        return CorruptionError(f"{member.filename} in {self.url('')} is damaged: {cause}. Fetch the zip file again.")


def _name_of(member: zipfile.ZipInfo) -> str:
    """Allows for tools that write backslashes or "./", and for those that write UTF-8 without saying so."""
    name = member.filename
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")
