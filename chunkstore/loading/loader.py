"""The loader that users hold, and that every adapter wraps."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from chunkstore.columns.batches import Batch
from chunkstore.loading.engine import Group, read_groups
from chunkstore.loading.filling import Filling
from chunkstore.loading.nested import nested_decoders
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.padding import Padding
from chunkstore.loading.plan import Plan
from chunkstore.loading.recycler import recycler_for
from chunkstore.loading.state import Place
from chunkstore.loading.stats import LoaderStats, Meter
from chunkstore.support.arguments import whole_number
from chunkstore.support.warn import warn
from chunkstore.tables.source import Source

T = TypeVar("T")

_orders_run: dict[tuple[object, ...], bool] = {}
_ORDERS_REMEMBERED = 4096


@dataclass
class _Pass:
    plan: Plan
    handed_out: int = 0


class Loader:
    """Batches as dicts of NumPy arrays, as `Dataset.loader` returns them.

    Each pass over it is the next epoch, or the next `epochs` of them, and `len` is the number of steps in a pass. Its
    rows are those that the dataset had when it was made.

    Args:
        source: For the library's own use. Get a loader from `loader(batch_size)` on a dataset or a view.
        options: For the library's own use: the checked options.
        ranks: For the library's own use: gives the rank and the world size whenever a pass is planned.

    Raises:
        TypeError: It is built by hand.
        ValueError: The rows of `bucket_by` do not vary in length.

    Examples:
        >>> loader = cs.from_arrays("data", {"x": np.arange(10)}).loader(4, shuffle=True)
        >>> len(loader), [len(batch["x"]) for batch in loader]
        (3, [4, 4, 2])
    """

    def __init__(
        self, source: Source, options: LoaderOptions, ranks: Callable[[], tuple[int, int]] | None = None
    ) -> None:
        if not isinstance(options, LoaderOptions):
            raise TypeError("A Loader is not built by hand. Call loader(batch_size) on a dataset or a view.")
        self.source, self.options = source, options
        self._ranks = ranks or options.one_process_ranks
        if ranks is None:
            self._ranks()
        len(source)  # components of unequal length fail here, not in the first step
        if options.bucket_by is not None:
            source.check_names([options.bucket_by])
            field = source.fields[options.bucket_by]
            if not (field.varies or field.sparse or field.handler.holds_objects):
                raise ValueError(f"bucket_by needs a component whose rows vary in length, but it names {field}.")
        self.padding = Padding({} if options.pad is None else source.fields, options.pad)
        self._next = Place(options.seed, options.epoch, options.epoch)
        self._skipped = options.start
        self._pass: _Pass | None = None
        self._is_placed = bool(options.start)
        self._pools = recycler_for(options.buffer)  # held, so that they last from one pass to the next
        #: Adapters time their own items with it, since `iterate` sees only steps.
        self.meter = Meter()

    def __len__(self) -> int:
        """The steps in a whole pass, on every rank, whatever `start` or a loaded state will skip."""
        if self.options.epochs is None:
            raise TypeError("A loader with epochs=None is endless. Its steps_per_epoch gives the length of one epoch.")
        return self.options.epochs * self.steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in one epoch, which is the same on every rank."""
        return len(self.next_plan().epoch_steps)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or between passes the next one."""
        return self._place().epoch

    def __iter__(self) -> Iterator[Batch]:
        return self.meter.timed(self.iterate(self._batches))

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass begin with this epoch. If it is about to resume inside that epoch, it still does.

        Args:
            epoch: The epoch's number, from 0.

        Raises:
            ValueError: `epoch` is negative.

        Examples:
            >>> loader = cs.from_arrays("data", {"x": np.arange(10)}).loader(5, shuffle=True)
            >>> loader.set_epoch(3)
            >>> [loader.epoch for batch in loader]
            [3, 3]
        """
        epoch = whole_number("epoch", epoch)
        if self._pass or epoch not in (self._next.epoch, self._place().epoch):
            self._next, self._skipped, self._pass = Place(self._next.seed, epoch, epoch), 0, None
        self._is_placed = True

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, to save with a checkpoint: a small dict of JSON that is the same on every rank.

        It counts the batches that have been handed out, and not those read ahead.

        Examples:
            >>> import json
            >>> loader = cs.from_arrays("data", {"x": np.arange(10)}).loader(5)
            >>> json.loads(json.dumps(loader.state_dict())) == loader.state_dict()
            True
        """
        return self._place().to_state(self.source, self.options, self._ranks()[1])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass finish the one in which a state was saved, with that state's seed. Nothing is replayed.

        Args:
            state: A result of `state_dict`. The batch size and the number of ranks may have changed since.

        Raises:
            ValueError: The state is damaged, or is from other rows or another `shuffle` or `bucket_by`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(6)})
            >>> loader, resumed = ds.loader(2), ds.loader(4)
            >>> _ = next(iter(loader))
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [batch["x"].tolist() for batch in resumed]
            [[2, 3, 4, 5]]
        """
        self._next = Place.from_state(state, self.source, self.options)
        self._skipped, self._pass, self._is_placed = 0, None, True

    def stats(self, *, reset: bool = False) -> LoaderStats:
        """What this loader has handed out and read in this process, and how much the loop has waited for it.

        Args:
            reset: Count from zero after this call, as for a report on each epoch.

        Returns:
            A dict of `batches`, `bytes_read`, `bytes_fetched` from a server, `cache_hits`, the `seconds` spent in
                loops over the loader, and `waiting`: the share of those, from 0 to 1, spent waiting for a batch.

        Examples:
            >>> loader = cs.from_arrays("numbers", {"n": np.arange(1000)}).loader(100)
            >>> total = sum(batch["n"].sum() for batch in loader)
            >>> stats = loader.stats()
            >>> stats["batches"], stats["bytes_read"], stats["bytes_fetched"]
            (10, 8000, 0)
        """
        return self.meter.stats(reset)

    def next_plan(self) -> Plan:
        """The pass that iterating would begin now. Asking changes nothing."""
        place = self._next
        if self._pass and self._pass.plan.stop_epoch is None:
            place = Place(place.seed, self.epoch + 1, self.epoch + 1)
        return Plan(self.source, self.options, *self._ranks(), place, self.meter.tally).skipping(self._skipped)

    def iterate(self, read: Callable[[Plan], Iterable[T]]) -> Generator[T, None, None]:
        """Make one pass, in which `read` gives one item for each step of the plan. It begins at the first `next`."""
        plan = self.next_plan()
        self._warn_of_repeat(plan)
        following = plan.stop_epoch or plan.place.epoch + 1
        self._next, self._skipped = Place(plan.place.seed, following, following), 0
        self._pass = current = _Pass(plan)
        items = iter(read(plan))
        try:
            for item in items:
                current.handed_out += 1
                yield item
        finally:
            if isinstance(items, Generator):
                items.close()
        if self._pass is current:
            self._pass = None

    def _place(self) -> Place:
        return self._pass.plan.after(self._pass.handed_out) if self._pass else self.next_plan().place

    def _batches(self, plan: Plan) -> Iterator[Batch]:
        def finish(group: Group) -> list[Batch]:
            return [padding(batch) for batch in Group(filling(group.columns), group.sizes).batches()]

        def decoded(batch: Batch) -> Batch:
            return batch | {name: decode(batch[name]) for name, decode in decoders.items()}

        filling, padding, decoders = Filling(self.source.fields), self.padding, nested_decoders(self.source)
        with closing(read_groups(plan, finish, encoded=list(decoders))) as groups:
            for batches in groups:
                yield from map(decoded, batches) if decoders else batches

    def _warn_of_repeat(self, plan: Plan) -> None:
        is_placed, self._is_placed = self._is_placed, True
        if is_placed or not self.options.shuffle:
            return
        source = self.source
        key = (
            source.fingerprint(len(source)),
            len(source),
            *source.names,
            plan.rank,
            plan.world_size,
            repr(self.options),
        )
        has_warned = _orders_run.get(key)
        if len(_orders_run) >= _ORDERS_REMEMBERED:
            _orders_run.clear()
        _orders_run[key] = has_warned is not None
        if has_warned is False:
            warn(
                "This loader repeats the order of an identical one that has already run. Build it once, outside the "
                "loop over epochs, or pass epoch=n. Call set_epoch() first if the repeat is meant."
            )
