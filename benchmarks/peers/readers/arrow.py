"""Rows as Arrow columns and back, with no Python object for each row."""

from typing import Any

import pyarrow as pa

from benchmarks.peers.readers import Batch, Data


def to_table(x: Any, label: Any) -> pa.Table:
    return pa.table({"x": pa.FixedSizeListArray.from_arrays(x.reshape(-1), x[0].size), "label": label})


def to_arrays(rows: pa.Table | pa.RecordBatch, data: Data) -> Batch:
    x, label = (rows.combine_chunks().to_batches()[0] if isinstance(rows, pa.Table) else rows).columns
    return {"x": x.flatten().to_numpy().reshape(-1, *data.workload.row_shape), "label": label.to_numpy()}
