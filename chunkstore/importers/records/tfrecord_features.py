"""What the features of TFRecord files hold, which only their values tell."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from chunkstore.importers.base import BATCH_BYTES, Request
from chunkstore.importers.files import File
from chunkstore.importers.recordio import Example, read_examples

_OBJECT_BYTES = 200


class FeatureKey(NamedTuple):
    name: str
    is_sequence: bool

    def column(self, examples: list[Example]) -> list[Any]:
        """None where a record lacks the feature."""
        if self.is_sequence:
            return [example.feature_lists.get(self.name) for example in examples]
        return [example.features.get(self.name) for example in examples]


@dataclass
class Feature:
    """What the values of one feature, or the steps of one feature list, have been so far."""

    kinds: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    is_binary: bool = False
    #: Whether some record lacks it, and whether some value has no kind.
    is_absent: bool = False
    is_null: bool = False

    def add(self, values: list[Any]) -> None:
        present = [each for each in values if each is not None]
        self.is_null |= len(present) < len(values)
        self.lengths.update(map(len, present))
        self.kinds.update(str(kind) for kind in {getattr(each, "dtype", "bytes") for each in present if len(each)})
        if "bytes" in self.kinds and not self.is_binary:
            self.is_binary = not all(_is_utf8(item) for each in present if isinstance(each, list) for item in each)


@dataclass
class Features:
    request: Request
    seen: dict[FeatureKey, Feature] = field(default_factory=dict)
    has_rows: bool = False

    def examples(self, file: File) -> Iterator[list[Example]]:
        """Yield the file's records in batches, after widening the features to fit each."""
        for examples in _examples(file, self.request):
            self._add(examples)
            wanted = sum(self.request.wants(key.name) for key in self.seen)
            self.request.limits.check_columns(wanted, file.url)
            yield examples

    def _add(self, examples: list[Example]) -> None:
        """Widen the features to fit these records, in time that does not depend on how many a record lacks."""
        found: dict[FeatureKey, list[Any]] = {}
        for is_sequence in (False, True):
            columns = defaultdict(list)
            for example in examples:
                for name, values in (example.feature_lists if is_sequence else example.features).items():
                    columns[name].append(values)
            found |= {FeatureKey(name, is_sequence): column for name, column in columns.items()}
        for key, column in found.items():
            feature = self.seen.setdefault(key, Feature(is_absent=self.has_rows))
            feature.add(list(chain.from_iterable(column)) if key.is_sequence else column)
        for key, feature in self.seen.items():
            feature.is_absent |= len(found.get(key, ())) < len(examples)
        self.has_rows = True


def _examples(file: File, request: Request) -> Iterator[list[Example]]:
    """Lists of about a batch's size in memory, where each array costs far more than its few values."""
    examples, size = [], 0
    with file.open() as stream:
        for example in read_examples(stream, file.url, request.limits):
            examples.append(example)
            for values in chain(example.features.values(), *example.feature_lists.values()):
                size += _OBJECT_BYTES
                size += sum(map(len, values)) if isinstance(values, list) else getattr(values, "nbytes", 0)
            if (size := size + _OBJECT_BYTES) >= BATCH_BYTES:
                yield examples
                examples, size = [], 0
    if examples:
        yield examples


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
