"""One nullable component of each kind, and its rows as plain Python."""

import numpy as np

import chunkstore as cs

ROWS = 40

#: The Field, and the value of row n.
KINDS = {
    "number": (cs.Field((), "int64", nullable=True), lambda n: 2**53 + n),
    "float": (cs.Field((), "float32", nullable=True, fill=-1), lambda n: n / 4),
    "time": (cs.Field((), "datetime64[s]", nullable=True), lambda n: np.datetime64(n + 1, "s")),
    "half": (cs.Field((), "bfloat16", nullable=True), lambda n: float(n + 1)),
    "label": (cs.Field((), "uint8", nullable=True, classes=["cat", "dog"]), lambda n: n % 2),
    "matrix": (cs.Field((2, 3), "int16", nullable=True, compress="lz4"), lambda n: np.full((2, 3), n + 1, "int16")),
    "ragged": (cs.Field((None, 2), "int32", nullable=True), lambda n: np.full((n % 4, 2), n, "int32")),
    "text": (cs.Field((), str, nullable=True), lambda n: "é" * (n % 4)),
    "blob": (cs.Field((), bytes, nullable=True), lambda n: bytes(n % 4)),
    "chat": (cs.Field((), "json", nullable=True), lambda n: [{"role": "user", "turn": n, "tool": None}] * (n % 4)),
    "photo": (
        cs.Field((None, None, 3), "uint8", compress="png", nullable=True),
        lambda n: np.full((2 + n % 2, 3, 3), n, "uint8"),
    ),
    "icon": (cs.Field((2, 2), "uint8", compress="png", nullable=True), lambda n: np.full((2, 2), n + 1, "uint8")),
    "sparse": (cs.Field((5,), "float32", sparse=True, nullable=True), lambda n: np.eye(5, dtype="float32")[n % 5] * n),
}
FIELDS = {"n": cs.Field((), "int64")} | {name: field for name, (field, _) in KINDS.items()}


def row(n):
    """Each component is null in every third row, from a start of its own."""
    values = {name: None if (n + at) % 3 == 0 else value(n) for at, (name, (_, value)) in enumerate(KINDS.items())}
    return {"n": n} | values


def make(path, rows=ROWS):
    return cs.from_rows(path, map(row, range(rows)), fields=FIELDS)


def plain(value):
    """A row or a column as lists, with None for each null."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, cs.Sparse) and len(value.shape) == 1:
        return value.to_dense().tolist()
    if np.ma.isMaskedArray(value) and value.ndim:
        return [None if np.ma.getmaskarray(item).all() else plain(item) for item in value]
    if isinstance(value, list | cs.Ragged | cs.Sparse) or (isinstance(value, np.ndarray) and value.ndim):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def rows(numbers):
    return [plain(row(n)) for n in numbers]


def columns(numbers):
    return {name: [one[name] for one in rows(numbers)] for name in FIELDS}


def blank(name):
    """What a loader gives for a null."""
    blanks = {"float": -1, "time": np.datetime64(0, "s").item(), "matrix": [[0] * 3] * 2, "icon": [[0] * 2] * 2}
    blanks |= {"ragged": [], "photo": [], "text": "", "blob": b"", "chat": None, "sparse": [0] * 5}
    return blanks.get(name, 0)


def loaded(numbers):
    """The batch of those rows."""
    batch = {"n": list(numbers)}
    for name, values in list(columns(numbers).items())[1:]:
        batch[name] = [blank(name) if value is None else value for value in values]
        batch[f"{name}_valid"] = [value is not None for value in values]
    return batch
