"""States of a dataset, other than its newest, that a catalog can be tied to."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from chunkstore.errors import ConflictError
from chunkstore.tables.folder import Folder
from chunkstore.tables.history.files import check_kept, history_of
from chunkstore.tables.info import Info


@dataclass
class Viewpoint(ABC):
    info: Info

    @property
    def applies(self) -> bool:
        return True

    def current(self, folder: Folder) -> Info:
        """Its `info`, at no cost."""
        return self.info

    @abstractmethod
    def check(self, folder: Folder) -> None:
        """Raise ConflictError if this state can no longer be read."""


@dataclass
class Pinned(Viewpoint):
    """One version, whatever is committed later."""

    def check(self, folder: Folder) -> None:
        check_kept(folder, history_of(self.info, folder))


@dataclass
class Uncommitted(Viewpoint):
    """A version being written, whose `pending` says where its shards are staged. Once committed, it is the newest."""

    staged: set[str] = field(default_factory=set)
    #: Counts the writes to committed rows, which cannot be undone as an append can.
    edits: int = 0
    is_committed: bool = False
    is_dropped: bool = False

    @property
    def applies(self) -> bool:
        return not self.is_committed

    def current(self, folder: Folder) -> Info:
        self.check(folder)
        return self.info

    def check(self, folder: Folder) -> None:
        if self.is_dropped:
            raise ConflictError(
                f"This view or loader was made inside a transaction on {folder.url} that failed. Make it again."
            )
