"""What datasets and views have in common, and the base of the mixins that make views."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from chunkstore.api.exporting import Exporting
from chunkstore.tables.source import Source

# Always View. It is a parameter because View inherits from the mixins that return it.
ViewT = TypeVar("ViewT")

_WRITES = ("append", "extend", "resize", "writer", "buffered", "add", "drop")
# What users of other libraries try first.
_INSTEAD = {
    "shuffle": "Pass shuffle=True to loader() or to_pytorch() and its siblings.",
    "batch": "Use loader(batch_size), or pass batch_size to to_pytorch() and its siblings.",
    "repeat": "Pass epochs to loader() or to_pytorch() and its siblings.",
    "close": "No file stays open, and a write is stored when it returns.",
} | dict.fromkeys(_WRITES, "A view is read-only. Write to its dataset, or save() it as a new one.")


class Rows(Exporting):
    """A dataset or a view."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _INSTEAD:
                raise AttributeError(f"A {type(self).__name__} has no {name}(). {_INSTEAD[name]}")
            return object.__getattribute__(self, name)  # Python's own error, or that of a property that failed

    def _repr_html_(self) -> str:
        """What a notebook shows. Imported here, to keep `import chunkstore` quick."""
        from chunkstore.api.summary.overview import Overview
        from chunkstore.api.summary.page import fragment

        return str(fragment(Overview.of(self.source)))


class Deriving(Rows, Generic[ViewT]):
    """Rows from which views can be made."""

    @abstractmethod
    def _view(self, source: Source) -> ViewT:
        """Wrap a source in the public View class."""


def source_of(data: Rows) -> Source:
    """Return the Source behind a dataset or a view. Anything else is a TypeError."""
    if not isinstance(data, Rows):
        raise TypeError(f"Expected a chunkstore Dataset or View, such as chunkstore.open() gives, not {data!r:.80}.")
    return data.source
