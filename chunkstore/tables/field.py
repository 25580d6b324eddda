"""Lets pickles from version 0.1, which name this module, find `Field`."""

from chunkstore.kinds.field import Field

__all__ = ["Field"]
