"""Lets pickles from version 0.1, which name this module, find `Sparse`."""

from chunkstore.columns.sparse import Sparse

__all__ = ["Sparse"]
