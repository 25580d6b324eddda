"""Hypothesis mixes writes, reads and reopenings, and the dataset must stay equal to plain NumPy arrays."""

import shutil
import tempfile
from contextlib import ExitStack

import numpy as np
import pytest
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import chunkstore as cs
from tests.arrays.indices import any_index, assert_same

FIELDS = {
    "tiled": cs.Field((3, 4), "int32", chunks=(2, 2, 3), shards=(4, 2, 6), fill=-1, compress="lz4"),
    "whole": cs.Field((2,), "float64", chunks=(3, 2), shards=(9, 2)),
    "plain": cs.Field((), "uint16", fill=7),
    "single": cs.Field((), "int64", chunks=(5,), compress="zstd"),
}


class DatasetMachine(RuleBasedStateMachine):
    @initialize(rows=st.integers(0, 9), mmap=st.booleans())
    def create(self, rows, mmap):
        self.folder, self.options = tempfile.mkdtemp(), {"storage_options": {"mmap": mmap}}
        self.ds = cs.create(self.folder, FIELDS, rows=rows, **self.options)
        self.model = {name: self.unwritten(name, rows) for name in FIELDS}
        self.counter, self.block, self.is_buffered = 0, ExitStack(), False

    def teardown(self):
        if hasattr(self, "folder"):
            self.block.close()
            shutil.rmtree(self.folder)

    def unwritten(self, name, rows):
        return np.full((rows, *FIELDS[name].shape), FIELDS[name].fill or 0, FIELDS[name].dtype)

    def fresh(self, name, shape):
        self.counter += 1
        return (np.arange(np.prod(shape, dtype=int)) + 10 * self.counter).reshape(shape).astype(FIELDS[name].dtype)

    def columns(self, rows):
        return {name: self.fresh(name, (rows, *FIELDS[name].shape)) for name in self.model}

    def grow(self, columns):
        self.model = {name: np.concatenate([values, columns[name]]) for name, values in self.model.items()}

    @rule(rows=st.integers(0, 12))
    def extend(self, rows):
        self.ds.extend(columns := self.columns(rows))
        self.grow(columns)

    @rule(kept=st.integers(0, 6), dropped=st.integers(0, 20))
    def write_then_fail(self, kept, dropped):
        with pytest.raises(ZeroDivisionError), self.ds.writer() as writer:
            columns = self.columns(kept)
            for row in range(kept):
                writer.append({name: values[row] for name, values in columns.items()})
            writer.commit()
            writer.extend(self.columns(dropped))
            raise ZeroDivisionError
        self.grow(columns)

    @rule(rows=st.integers(0, 25))
    def resize(self, rows):
        self.ds.resize(rows)
        self.grow({name: self.unwritten(name, rows) for name in self.model})
        self.model = {name: values[:rows] for name, values in self.model.items()}

    @rule(data=st.data())
    def read_and_assign(self, data):
        name = data.draw(st.sampled_from(list(self.model)))
        key = data.draw(any_index(self.model[name].shape))
        try:
            expected = self.model[name][key]
        except IndexError:
            return
        assert_same(self.ds[name][key], expected)
        self.model[name][key] = self.ds[name][key] = self.fresh(name, expected.shape)

    @rule(name=st.sampled_from(list(FIELDS)))
    def add_or_drop(self, name):
        if name not in self.model:
            self.ds.add(name, FIELDS[name])
            self.model[name] = self.unwritten(name, len(self.ds))
        elif len(self.model) > 1:
            self.ds.drop(name)
            del self.model[name]

    @rule()
    def enter_or_leave_buffered(self):
        self.block.close() if self.is_buffered else self.block.enter_context(self.ds.buffered())
        self.is_buffered = not self.is_buffered

    @precondition(lambda self: not self.is_buffered)
    @rule(clean=st.booleans())
    def reopen(self, clean):
        self.ds = cs.open(self.folder, "r+", **self.options)
        if clean:
            self.ds.cleanup()
        assert self.ds.verify() == []
        for name, values in self.model.items():
            assert_same(zarr.open_array(f"{self.folder}/{name}", mode="r")[...], values)

    @rule()
    def load(self):
        batches = list(self.ds.with_index().loader(4, shuffle=True, seed=self.counter))
        for batch in batches:
            for name, values in self.model.items():
                assert_same(batch[name], values[batch["index"]])
        assert sum(len(batch["index"]) for batch in batches) == len(self.ds)

    @invariant()
    def equals_the_model(self):
        assert self.ds.keys() == list(self.model)
        for name, values in self.model.items():
            assert_same(self.ds[name][...], values)


TestDatasetAgainstNumpy = pytest.mark.filterwarnings("ignore:This loader repeats")(DatasetMachine.TestCase)
TestDatasetAgainstNumpy.settings = settings(max_examples=30, stateful_step_count=25)
