"""Where a loader is, as a little JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from chunkstore.loading import order
from chunkstore.loading.options import LoaderOptions
from chunkstore.tables.source import Source


@dataclass(frozen=True)
class Constants:
    """The settings that fix an epoch's order, beside the seed and the rows. An epoch keeps those it began with."""

    rows: int
    blocks: list[int]
    row_bytes: int
    buffer: int
    bucket_rows: int

    @classmethod
    def of(cls, source: Source, options: LoaderOptions, world_size: int) -> "Constants":
        bucket_rows = options.batch_size * world_size if options.bucket_by else 0
        blocks = [table.block_rows for table in source.tables()]
        return cls(len(source), blocks, math.ceil(source.row_bytes), options.buffer, bucket_rows)


@dataclass(frozen=True)
class Place:
    """`position` rows into `epoch`, over all ranks, in a pass that began with `first_epoch`.

    With no `constants`, the epoch has not begun.
    """

    seed: int
    first_epoch: int
    epoch: int
    position: int = 0
    constants: Constants | None = None

    def to_state(self, source: Source, options: LoaderOptions, world_size: int) -> dict[str, Any]:
        constants = self.constants or Constants.of(source, options, world_size)
        versions = [table.pinned_version for table in source.tables()]
        return {
            "version": order.VERSION,
            "datasets": [table.info.id for table in source.tables()],
            "fingerprint": source.fingerprint(constants.rows),
            "shuffle": options.shuffle,
            "bucket_by": options.bucket_by or "",
            "seed": self.seed,
            "first_epoch": self.first_epoch,
            "epoch": self.epoch,
            "position": self.position,
            **asdict(constants),
            **({"versions": versions} if any(version is not None for version in versions) else {}),
        }

    @classmethod
    def from_state(cls, state: Any, source: Source, options: LoaderOptions) -> "Place":
        """Raises a ValueError that says what differs, unless the state is sound and for these very rows."""
        _check_form(state)
        for version, table in zip(state.get("versions", ()), source.tables(), strict=False):
            here = table.info.history and table.info.history.version
            if version is not None and version != here:
                raise ValueError(
                    f"This state is for version {version} of its dataset, but {table.folder.url} is "
                    f"{'without versions' if here is None else f'at version {here}'}. Open it with version={version}."
                )
        ids = [table.info.id for table in source.tables()]
        if state["datasets"] != ids:
            raise ValueError(
                f"This state is from other data: its dataset id is {', '.join(state['datasets'])}, and this one's is "
                f"{', '.join(ids)}. Shrinking or overwriting a dataset gives it a new id."
            )
        if state["rows"] > len(source):
            raise ValueError(
                f"This state is for {state['rows']} rows, but there are only {len(source)} here. "
                "Build the same view, on a dataset that has been opened or refreshed since the state was saved."
            )
        if state["fingerprint"] != source.fingerprint(state["rows"]):
            raise ValueError(
                f"This state is for other rows of the dataset: the fingerprints differ ({state['rows']} rows then, "
                f"{len(source)} now). Build the same view, with the same splits, seeds and filters."
            )
        for name, own in (("shuffle", options.shuffle), ("bucket_by", options.bucket_by or "")):
            if state[name] != own:
                raise ValueError(f"This state was saved with {name}={state[name]!r}, but the loader has {own!r}.")
        constants = Constants(
            state["rows"], list(state["blocks"]), *(state[k] for k in ("row_bytes", "buffer", "bucket_rows"))
        )
        position = state["position"]
        return cls(state["seed"], state["first_epoch"], state["epoch"], position, constants if position else None)


_COUNTS = ("version", "seed", "first_epoch", "epoch", "position", "rows", "row_bytes", "buffer", "bucket_rows")
_TYPES = dict.fromkeys(_COUNTS, int) | {
    "datasets": list,
    "blocks": list,
    "fingerprint": str,
    "shuffle": bool,
    "bucket_by": str,
}


def _check_form(state: Any) -> None:
    def damaged(problem: str) -> ValueError:
        return ValueError(f"This loader state is damaged: {problem}. Pass just what state_dict() returned.")

    if not isinstance(state, Mapping):
        raise damaged(f"it is a {type(state).__name__}, not a dict")
    if type(state.get("version")) is int and state["version"] != order.VERSION:
        raise ValueError(
            f"This state has order version {state['version']}, and this chunkstore knows version {order.VERSION}. "
            "Upgrade it: pip install --upgrade chunkstore"
        )
    for name, kind in _TYPES.items():
        if name not in state:
            raise damaged(f"it lacks {name!r}")
        if type(state[name]) is not kind or (kind is int and state[name] < 0):
            raise damaged(f"its {name!r} is {state[name]!r:.60}")
    checks = {
        "position": state["position"] <= state["rows"],
        "first_epoch": state["first_epoch"] <= state["epoch"],
        "buffer": state["buffer"] > 0,
        "bucket_rows": bool(state["bucket_rows"]) == bool(state["bucket_by"]),
        "datasets": all(type(one) is str for one in state["datasets"]),
        "blocks": len(state["blocks"]) == len(state["datasets"])
        and all(type(n) is int and 0 < n < 2**62 for n in state["blocks"]),
        "versions": type(versions := state.get("versions", [None] * len(state["datasets"]))) is list
        and len(versions) == len(state["datasets"])
        and all(one is None or type(one) is int for one in versions),
    }
    for name, holds in checks.items():
        if not holds:
            raise damaged(f"its {name!r}, {state[name]!r:.60}, does not fit the rest")
