"""The module that pickles from version 0.1 name for `Ragged`."""

from chunkstore.columns.ragged import Ragged

__all__ = ["Ragged"]
