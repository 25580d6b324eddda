"""The `chunkstore` command."""

from chunkstore.cli.app import main

__all__ = ["main"]
