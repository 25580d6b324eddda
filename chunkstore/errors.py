"""The library's own errors and warnings. Where Python has the usual one, that is raised instead."""


class ChunkstoreError(Exception):
    """The base of the errors below."""


class CorruptionError(ChunkstoreError):
    """A stored file is missing, cut short or fails its checksum."""


class ConflictError(ChunkstoreError):
    """Another writer holds the dataset, or has changed it in a way that this handle cannot follow."""


class FormatError(ChunkstoreError, ValueError):
    """What is stored is not in a form that this version can read or write."""


class ReadOnlyError(ChunkstoreError):
    """A write to something that was opened, or can only be used, for reading."""


class ChunkstoreWarning(UserWarning):
    """Something that works, but is probably not what was meant."""
