"""The module that pickles from version 0.1 name for `Sparse`."""

from chunkstore.columns.sparse import Sparse

__all__ = ["Sparse"]
