"""A plan's steps as PyTorch's values. Nothing here keeps a position, so it runs alike in any process."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from chunkstore.arrays.noise import key_of
from chunkstore.arrays.types import Allocate
from chunkstore.columns.batches import Batch, rows_of
from chunkstore.loading.adapting import Arrangement, RowTransform
from chunkstore.loading.engine import Group, most_rows_gathered, read_groups
from chunkstore.loading.filling import Filling
from chunkstore.loading.nested import nested_decoders
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.padding import Padding
from chunkstore.loading.plan import Plan
from chunkstore.loading.resident import ResidentRows, bytes_in_row
from chunkstore.tables.source import Source
from chunkstore.views.derived import Select
from chunkstore_torch.collating import Collator
from chunkstore_torch.devices import on_device
from chunkstore_torch.links import Link, existing, link_to
from chunkstore_torch.resident import Tensors, resident_batches
from chunkstore_torch.tensors import (
    DENSE,
    ColumnForm,
    column_form,
    converted,
    host_converter,
    map_leaves,
    mapping_like,
    tensor_of,
)
from chunkstore_torch.transfers import Cargo, GroupSender

StepStream = Generator[Any, None, None]


class Reader:
    """Reads plans over its own `source` and `options`. With a `stride` of n, it takes steps 0, n, 2n and so on."""

    def __init__(self, source: Source, options: LoaderOptions, transform: Any, as_tuple: Any, resident: bool) -> None:
        self._transform = None if transform is None else RowTransform(source, transform)
        self.options = dataclasses.replace(options, pad=None) if self._transform else options
        self._filling = Filling(source.fields)
        self._padding = Padding(self._filling.fields, self.options.pad)
        self._arranged = Arrangement(as_tuple, None if self._transform else list(self._padding.fields))
        self._collator = Collator(options.pad, source.fields)
        self.source = self._transform.source if self._transform else self._narrowed(source)
        self._pads = options.pad is not None
        self._collate_fn: Callable[[list[Any]], Any] | None = None
        self.resident: ResidentRows[Tensors] | None = None
        if resident:
            self.resident = ResidentRows(source, options, transform, self._arranged.names)
        if not (self._transform or options.even):
            self._forms()  # run their imports now, before any worker is forked

    def collate_with(self, collate_fn: Callable[[list[Any]], Any]) -> None:
        """Have a user's function make each batch, from the rows that `rows` gives."""
        if self._pads:
            raise ValueError("pad and collate_fn both say how rows become a batch. Give one of them.")
        if self.resident is not None:
            raise ValueError("resident=True makes batches on the device, with no collate_fn. Give one of them.")
        self._collate_fn = collate_fn

    def _narrowed(self, source: Source) -> Source:
        """Leave unread what `as_tuple` leaves out."""
        if self._arranged.names is None:
            return source
        used = {*self._arranged.names, *self._padding.values, self.options.bucket_by}
        used |= {name for name in self._filling.nullable if f"{name}_valid" in used}
        return Select(source, [name for name in source.names if name in used])

    def batches(self, plan: Plan, stride: int = 1, device: torch.device | None = None) -> StepStream:
        if self.resident is not None:
            return self._resident_batches(self.resident, plan, existing(device or torch.device("cpu")))
        if self._transform or self._collate_fn:
            steps = self._collated_batches(plan, stride)
        elif device is not None and (link := link_to(existing(device))):
            return self._sent_batches(plan, stride, link)
        else:
            steps = self._stored_batches(plan, stride)
        return steps if device is None else moved(steps, device)

    def rows(self, plan: Plan, stride: int = 1, skip: int = 0) -> Generator[tuple[int, Iterator[Any]], None, None]:
        """For each step, how many rows it has and those rows, but for the first `skip` of the first step."""
        with closing(self._numpy_batches(plan, stride)) as batches:
            for batch in batches:
                count = len(next(iter(batch.values())))
                if skip:
                    batch, skip = {name: column[skip:] for name, column in batch.items()}, 0
                yield count, self._rows_of(batch)

    def _rows_of(self, batch: Batch) -> Iterator[Any]:
        if self._transform:
            return (self._arranged(map_leaves(converted, self._filled(result))) for result in self._transform(batch))
        return map(self._arranged, rows_of({name: _row_values(one) for name, one in self._filling(batch).items()}))

    def _filled(self, result: Any) -> Any:
        """A transform sees None for a null. What it returns under a nullable component's name gets its flag."""
        if not self._filling.nullable or not isinstance(result, Mapping):
            return result
        return mapping_like(result, self._filling.row(result))

    def _forms(self) -> dict[str, ColumnForm]:
        padding, names = self._padding, self.source.names
        forms = {
            name: column_form(field) if name in names and name not in padding.values else DENSE
            for name, field in padding.fields.items()
        }
        return forms | {name: _decoding(decode) for name, decode in nested_decoders(self.source).items()}

    def _stored_batches(self, plan: Plan, stride: int) -> StepStream:
        padding, arranged = self._padding, self._arranged
        converters = {name: host_converter(form, padding.fields[name].dtype) for name, form in self._forms().items()}

        def tensors(group: Group) -> Iterator[Any]:
            group = Group(self._filling(group.columns), group.sizes)
            edges = itertools.pairwise(itertools.accumulate(group.sizes, initial=0))
            if padding.values or len(group.sizes) == 1:
                batches = map(padding, group.batches())
                items = ({name: converters[name](column) for name, column in batch.items()} for batch in batches)
            else:  # in one go, since small batches come every few microseconds
                columns = [(name, converters[name], column) for name, column in group.columns.items()]
                items = ({name: convert(column[a:b]) for name, convert, column in columns} for a, b in edges)
            return items if arranged.names is None else map(arranged, items)

        # Padding is work for the threads. Wrapping is cheapest where each tensor is dropped before the next is made.
        finish = (lambda group: list(tensors(group))) if padding.values else tensors
        return _flattened(plan, stride, finish, encoded=list(nested_decoders(self.source)))

    def _sent_batches(self, plan: Plan, stride: int, link: Link) -> StepStream:
        """The threads send each group to the device. Its batches are put together as they are asked for."""
        forms, encoded = self._forms(), list(nested_decoders(self.source))
        fields = Filling(self.source.fields).fields
        fixed = [name for name, field in fields.items() if forms[name] is DENSE and not field.varies]
        order = list(Padding(fields, self._padding.values).fields)
        size = most_rows_gathered(plan, stride, encoded) * sum(bytes_in_row(fields[name]) for name in fixed)
        sender = GroupSender(link, size, len(fixed))

        def send(group: Group) -> Iterator[Any]:
            columns = dict(self._filling(group.columns))
            cargo = [Cargo(columns.pop(name), group.sizes) for name in fixed]
            others: list[list[tuple[str, Any, int]]] = []  # for each batch, the other columns and their array counts
            for batch in map(self._padding, Group(columns, group.sizes).batches()) if columns else ():
                others.append([])
                for name, column in batch.items():
                    arrays = forms[name].arrays(column)
                    others[-1].append((name, column, len(arrays)))
                    cargo += [Cargo(array, [len(array)]) for array in arrays]
            items = received(sender.send(cargo), others)
            return items if self._arranged.names is None else map(self._arranged, items)

        def received(receive: Callable[[], list[Sequence[torch.Tensor]]], others: list[Any]) -> Iterator[Batch]:
            cuts = receive()
            if not others:
                yield from (dict(zip(fixed, tensors, strict=True)) for tensors in zip(*cuts, strict=True))
            rest = (tensor for (tensor,) in cuts[len(fixed) :])
            for at, columns in enumerate(others):
                batch = {name: tensors[at] for name, tensors in zip(fixed, cuts, strict=False)}
                for name, column, count in columns:
                    batch[name] = forms[name].build(column, list(itertools.islice(rest, count)))
                yield {name: batch[name] for name in order}

        return _flattened(plan, stride, send, sender.allocate, encoded)

    def _resident_batches(self, rows: ResidentRows[Tensors], plan: Plan, device: torch.device) -> StepStream:
        with closing(resident_batches(rows, plan, device)) as batches:
            yield from batches if self._arranged.names is None else map(self._arranged, batches)

    def _collated_batches(self, plan: Plan, stride: int) -> StepStream:
        """Users' functions run in the caller's thread, as under any DataLoader, so seeding them works as usual."""
        with closing(self._numpy_batches(plan, stride)) as batches:
            for batch in batches:
                if self._collate_fn:
                    yield self._collate_fn(list(self._rows_of(batch)))
                elif self._transform:
                    results = list(map(self._filled, self._transform(batch)))
                    yield self._arranged(self._collator(results, self._transform.numbers(batch)))

    def _numpy_batches(self, plan: Plan, stride: int) -> StepStream:
        return _flattened(plan, stride, Group.batches)


def _flattened(
    plan: Plan,
    stride: int,
    finish: Callable[[Group], Iterable[Any]],
    allocate: Allocate | None = None,
    encoded: Sequence[str] = (),
) -> StepStream:
    with closing(read_groups(plan, finish, workers=stride, allocate=allocate, encoded=encoded)) as groups:
        for group in groups:
            yield from group


def _decoding(decode: Callable[[Any], Any]) -> ColumnForm:
    """For lists and dicts that are read as their stored bytes."""
    return ColumnForm(lambda stored: [], lambda stored, tensors: decode(stored).tolist())


def _row_values(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return column if column.dtype == object else tensor_of(column).unbind()
    return [converted(row) for row in column]


def moved(steps: StepStream, device: torch.device) -> StepStream:
    with closing(steps):
        yield from on_device(steps, existing(device))


def reseed_worker(plan: Plan, worker: int) -> None:
    """Give this worker's global generators numbers of their own, for this rank and this part of the run.

    PyTorch seeds them alike on all ranks that were seeded alike, and in each epoch if the user reseeds. The new seeds
    are drawn from the old ones, so a seeded run is still repeatable.
    """
    where = (plan.rank, worker, plan.place.epoch, plan.place.position)
    random.seed(key_of(random.getrandbits(62), *where))
    np.random.seed(divmod(key_of(int(np.random.randint(2**62)), *where), 2**32))
    torch.default_generator.manual_seed(key_of(int(torch.randint(2**62, (), device="cpu")), *where))
