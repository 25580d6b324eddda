"""Any run of writes, tags, restores and expiries agrees with a list of NumPy snapshots, at every kept version."""

import copy
import itertools
import tempfile
from typing import NamedTuple

import numpy as np
import pytest
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import chunkstore as cs
from tests.crossed.scale import SCALE
from tests.datasets.test_mismatched_files import FarBucket

pytestmark = [
    pytest.mark.usefixtures("tiny_shards"),
    pytest.mark.filterwarnings("ignore:Each small write rewrites a whole shard"),
]


class Kind(NamedTuple):
    field: cs.Field
    value: object  # a function of a number
    blank: object


KINDS = {
    "number": Kind(cs.Field((), "int64", chunks=(2,), shards=(4,), fill=-1), np.int64, np.int64(-1)),
    "tiled": Kind(
        cs.Field((3,), "float32", chunks=(3, 2), shards=(6, 2), compress="zstd"),
        lambda n: np.float32([n, -n, 0.5]),
        np.zeros(3, "float32"),
    ),
    "ragged": Kind(cs.Field((None,), "int16"), lambda n: np.full(n % 4, n, "int16"), np.zeros(0, "int16")),
    "text": Kind(cs.Field((), str), lambda n: f"é{n}" * (n % 3), ""),
    "sparse": Kind(
        cs.Field((4,), "int64", sparse=True), lambda n: np.eye(4, dtype="int64")[n % 4] * n, np.zeros(4, int)
    ),
    "png": Kind(
        cs.Field((1, 2), "uint8", compress="png"), lambda n: np.uint8([[n % 256, 1]]), np.zeros((1, 2), "uint8")
    ),
    "nullable": Kind(cs.Field((), "int32", nullable=True), lambda n: np.int32(n) if n % 3 else None, None),
    "json": Kind(cs.Field((), "json", nullable=True), lambda n: {"n": [n]} if n % 4 else None, None),
}
NAMES = st.sampled_from("abc")
SCHEMAS = st.dictionaries(NAMES, st.sampled_from(list(KINDS)), min_size=1)
PICKS = st.integers(0, 1000)


class Snapshot(NamedTuple):
    kinds: dict
    columns: dict
    attrs: dict
    component_attrs: dict

    def __len__(self):
        return len(next(iter(self.columns.values())))


def is_same(first, second):
    if isinstance(second, np.ndarray | np.generic):
        first = first.to_dense() if isinstance(first, cs.Sparse) else first
        return first is not None and np.array_equal(first, second)
    return first == second


def check(ds, snapshot):
    assert (ds.keys(), len(ds), ds.attrs) == (list(snapshot.columns), len(snapshot), snapshot.attrs)
    assert {name: dict(ds[name].attrs) for name in ds.keys()} == snapshot.component_attrs  # noqa: SIM118
    for number, row in enumerate(ds):
        assert all(is_same(row[name], column[number]) for name, column in snapshot.columns.items()), (number, row)


class Rollback(Exception):
    pass


EDITS = st.one_of(
    st.tuples(st.just("assign"), PICKS, st.lists(PICKS, min_size=1, max_size=3)),
    st.tuples(st.just("assign_row"), PICKS),
    st.tuples(st.just("extend"), st.integers(1, 9)),
    st.tuples(st.just("resize"), st.integers(0, 14)),
    st.tuples(st.just("remove"), st.lists(PICKS, min_size=1, max_size=4), st.booleans()),
    st.tuples(st.just("add_or_drop"), NAMES, st.sampled_from(list(KINDS)), st.booleans()),
    st.tuples(st.just("note"), st.none() | PICKS),
    st.tuples(st.just("restore"), PICKS),
)


class Machine(RuleBasedStateMachine):
    @initialize(where=st.sampled_from(["memory", "disk", "bucket"]), kinds=SCHEMAS, count=st.integers(0, 9))
    def create(self, where, kinds, count):
        self.folder, self.numbers = tempfile.TemporaryDirectory(), itertools.count(1)
        places = {"memory": cs.MemoryStorage(), "disk": cs.LocalStorage(self.folder.name), "bucket": FarBucket({})}
        self.storage, self.snapshots, self.tags, self.oldest, self.pins = places[where], [], {}, 0, {}
        self.write_anew(kinds, count)
        self.ds.keep_history()

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    @property
    def kept(self):
        return sorted({*self.tags.values(), *range(self.oldest, len(self.snapshots))})

    def column(self, kind, count):
        return [KINDS[kind].value(next(self.numbers)) for _ in range(count)]

    @rule(kinds=SCHEMAS, count=st.integers(0, 9))
    def write_anew(self, kinds, count):
        columns = {name: self.column(kind, count) for name, kind in kinds.items()}
        fields = {name: KINDS[kind].field for name, kind in kinds.items()}
        self.ds = cs.from_arrays(self.storage, columns, fields=fields, overwrite=True)
        self.snapshots.append(Snapshot(kinds, columns, {}, {name: {} for name in kinds}))

    def edit(self, now, call, *arguments):
        """Make the change in the dataset, and return the snapshot after it, or None if there is none to make."""
        ds, (kinds, columns, attrs, component_attrs), count = self.ds, (now := copy.deepcopy(now)), len(now)
        match call, arguments:
            case "assign", (pick, rows) if count:
                name, rows = list(kinds)[pick % len(kinds)], sorted({row % count for row in rows})
                ds[name, rows] = values = self.column(kinds[name], len(rows))
                for row, value in zip(rows, values, strict=True):
                    columns[name][row] = value
            case "assign_row", (row,) if count:
                ds[row % count] = values = {name: self.column(kind, 1)[0] for name, kind in kinds.items()}
                for name, value in values.items():
                    columns[name][row % count] = value
            case "extend", (more,):
                ds.extend(new := {name: self.column(kind, more) for name, kind in kinds.items()})
                columns.update({name: columns[name] + new[name] for name in kinds})
            case "resize", (length,) if length != count:
                ds.resize(length)
                columns.update({name: (columns[name] + [KINDS[kinds[name]].blank] * length)[:length] for name in kinds})
            case "remove", (rows, keep_order) if count:
                ds.remove_rows(rows := [row % count for row in rows], keep_order)
                left = [row for row in range(count) if row not in rows]
                if not keep_order:
                    last = (row for row in left if row >= len(left))
                    left = [next(last) if row in rows else row for row in range(len(left))]
                columns.update({name: [columns[name][row] for row in left] for name in kinds})
            case "add_or_drop", (name, kind, is_filled) if name not in kinds:
                kinds[name], columns[name], component_attrs[name] = kind, [KINDS[kind].blank] * count, {}
                with ds.transaction():
                    ds.add(name, KINDS[kind].field)
                    if is_filled and count:
                        ds[name, :] = columns[name] = self.column(kind, count)
            case "add_or_drop", (name, *_) if len(kinds) > 1:
                ds.drop(name)
                del kinds[name], columns[name], component_attrs[name]
            case "note", (None,):
                ds.attrs["note"] = attrs["note"] = next(self.numbers)
            case "note", (pick,):
                name = list(kinds)[pick % len(kinds)]
                ds[name].attrs["note"] = component_attrs[name]["note"] = next(self.numbers)
            case "restore", (pick,):
                ds.restore(version := self.kept[pick % len(self.kept)])
                return self.snapshots[version]
            case _:
                return None
        return now

    @rule(edit=EDITS)
    def write(self, edit):
        if (after := self.edit(self.snapshots[-1], *edit)) is not None:
            self.snapshots.append(after)

    @rule(edits=st.lists(EDITS, min_size=2, max_size=4), fails=st.booleans(), looks=st.booleans())
    def transact(self, edits, fails, looks):
        now = self.snapshots[-1]
        try:
            with self.ds.transaction("several"):
                for edit in [*edits, ("note", None)]:
                    now = after if (after := self.edit(now, *edit)) is not None else now
                    if looks:
                        check(self.ds, now)
                check(cs.open(self.storage), self.snapshots[-1])
                if fails:
                    raise Rollback
            self.snapshots.append(now)
        except Rollback:
            pass

    @rule(name=st.sampled_from(["one", "two"]), pick=PICKS)
    def tag_or_untag(self, name, pick):
        if self.tags.pop(name, None) is None:
            self.tags[name] = self.kept[pick % len(self.kept)]
            self.ds.tag(name, self.tags[name])
        else:
            self.ds.untag(name)

    @precondition(lambda self: len(self.kept) > 2)
    @rule(pick=PICKS, cleans=st.booleans())
    def expire(self, pick, cleans):
        before, self.oldest = self.kept, max(self.oldest, pick % len(self.snapshots))
        assert self.ds.expire(pick % len(self.snapshots)) == [version for version in before if version not in self.kept]
        if cleans:
            self.ds.cleanup()

    @rule(picks=st.tuples(PICKS, PICKS))
    def diff(self, picks):
        versions = [self.kept[pick % len(self.kept)] for pick in picks]
        found, (a, b) = self.ds.diff(*versions), (self.snapshots[version] for version in versions)
        assert found.length == (len(a), len(b))
        assert (set(found.added), set(found.dropped)) == (b.kinds.keys() - a.kinds, a.kinds.keys() - b.kinds)
        for name in a.kinds.keys() & b.kinds:
            pairs = enumerate(zip(a.columns[name], b.columns[name], strict=False))
            rows = [n for n, (x, y) in pairs if a.kinds[name] != b.kinds[name] or not is_same(x, y)]
            assert list(found.rows.get(name, [])) == rows, name

    @invariant()
    def every_kept_version_is_its_snapshot(self):
        reopened = cs.open(self.storage)
        assert [one.version for one in reopened.versions()] == self.kept
        assert self.ds.version == len(self.snapshots) - 1
        check(self.ds, self.snapshots[-1])
        for version in self.kept:
            check(reopened.at(version), self.snapshots[version])

    @invariant()
    def handles_that_were_pinned_earlier_are_right_or_say_that_they_have_expired(self):
        self.pins.setdefault(self.ds.version, self.ds.at())
        for version, ds in list(self.pins.items())[-4:]:
            try:
                check(ds, self.snapshots[version])
            except cs.ConflictError:
                assert version not in self.kept

    @invariant()
    def zarr_reads_the_newest(self):
        if isinstance(self.storage, cs.LocalStorage):
            group, now = zarr.open_group(self.storage.root, mode="r"), self.snapshots[-1]
            assert (set(group) & set("abc"), dict(group.attrs)) == (set(now.kinds), now.attrs)
            for name, kind in now.kinds.items():
                if kind in ("number", "tiled"):
                    assert group[name][:].tolist() == [row.tolist() for row in now.columns[name]]
                elif kind == "ragged":
                    values = group[name]["values"][:]
                    found = [values[start : start + count].tolist() for start, count in group[name]["index"][:]]
                    assert found == [row.tolist() for row in now.columns[name]]


@pytest.mark.parametrize("runs", [2, pytest.param(15 * SCALE, marks=pytest.mark.slow)])
def test_every_kept_version_agrees_with_its_snapshot(runs):
    run_state_machine_as_test(Machine, settings=settings(max_examples=runs, stateful_step_count=12))
