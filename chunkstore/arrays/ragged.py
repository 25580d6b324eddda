"""Lets pickles from version 0.1, which name this module, find `Ragged`."""

from chunkstore.columns.ragged import Ragged

__all__ = ["Ragged"]
