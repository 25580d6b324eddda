"""The library's own errors and warnings. Where Python has the usual one, that is raised instead."""


class ChunkstoreError(Exception):
    """The base of the library's own errors."""


class CorruptionError(ChunkstoreError):
    """A stored file is missing, cut short or fails its checksum."""


class ConflictError(ChunkstoreError):
    """Another writer holds the dataset past `timeout`, or has shrunk, overwritten or deleted what is being read."""


class FormatError(ChunkstoreError, ValueError):
    """A dataset or a source file is not in a form that this release can read or write, or is past a limit."""


class ReadOnlyError(ChunkstoreError):
    """A write to a view, to a past version, to read-only storage, or to a dataset that was opened for reading."""


class ChunkstoreWarning(UserWarning):
    """Something that works, but is probably not what was meant."""
