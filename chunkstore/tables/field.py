"""The module that pickles from version 0.1 name for `Field`."""

from chunkstore.kinds.field import Field

__all__ = ["Field"]
