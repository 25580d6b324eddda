"""info.json: the authoritative record of a dataset's components and rows."""

import dataclasses
import json
import re
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import google_crc32c

from chunkstore.arrays.documents import Document
from chunkstore.errors import FormatError
from chunkstore.kinds.base import KINDS
from chunkstore.kinds.field import field_needs
from chunkstore.storage.base import checked_key
from chunkstore.tables.history import state
from chunkstore.tables.history.state import History, has_form

FORMAT = 2
INFO = "info.json"
#: The need of a dataset that has arrays without the row axis.
CONSTANTS = "constants"
#: What a dataset may need of its readers and writers, beside what its Fields need, that this version understands.
KNOWN_NEEDS = frozenset([CONSTANTS, state.NEED])
#: The arrays of a component that have a row for each value. All others have one for each row of the dataset.
FLAT_PARTS = ("values", "indices")
#: The folders in a component that may hold a zarr.json, from the innermost.
ALL_PARTS = ("index", *FLAT_PARTS, "")
UPGRADE = "Upgrade it: pip install --upgrade chunkstore"
_OPTIONAL = ("removing", "needs", "shrinks", "constants", "checksum")  # keys that are left out while they are empty
_SUMMED = ("id", "paths", "ids", "rows", "values", "block", "attrs", "needs", "shrinks", "constants")
_BY_COMPONENT = ("paths", "ids", "rows", "values")
_SHRINK = {"id": str, "next": str, "commit": int, "rows": int}
_CONSTANT = {"path": str, "digest": str, "dims": list, "shape": list, "dtype": str, "attrs": dict, "metadata": dict}
_SHRINKS_KEPT = 16


def new_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Info:
    """One commit. docs/format.md explains each key."""

    id: str = field(default_factory=new_id)
    commit: int = 0
    paths: dict[str, str] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    values: dict[str, int] = field(default_factory=dict)
    block: int = 0
    attrs: Document = field(default_factory=dict)
    lease: str = ""
    takeovers: int = 0
    evicted: list[str] = field(default_factory=list)
    unfinished: bool = False
    removing: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    shrinks: list[Document] = field(default_factory=list)
    constants: dict[str, Document] = field(default_factory=dict)
    checksum: str = ""
    history: History | None = None
    unknown: Document = field(default_factory=dict)

    def replace(self, **changes: Any) -> "Info":
        return dataclasses.replace(self, **changes)

    @property
    def length(self) -> int:
        return next(iter(self.rows.values()), 0)

    def count(self, name: str, part: str) -> int:
        """The committed length of one of a component's arrays."""
        return self.values.get(name, 0) if part in FLAT_PARTS else self.rows[name]

    def needing(self, needs: Iterable[str], instead_of: Iterable[str] = ()) -> "Info":
        """A copy with those needs added. A dataset with any need is in format 2, which version 0.1 refuses to open."""
        return self.replace(needs=sorted(set(self.needs).difference(instead_of).union(needs)))

    def without(self, names: Collection[str]) -> "Info":
        """A copy without those components."""
        kept = {key: {k: v for k, v in getattr(self, key).items() if k not in names} for key in _BY_COMPONENT}
        return self.replace(**kept, block=0)

    def shrunk(self, rows: int) -> "Info":
        """A copy with only the first `rows` rows and a new id. The shrink is recorded for readers of the old id."""
        identity = new_id()
        shrinks = [*self.shrinks, {"id": self.id, "next": identity, "commit": self.commit, "rows": rows}]
        return self.replace(id=identity, rows=dict.fromkeys(self.rows, rows), shrinks=shrinks[-_SHRINKS_KEPT:])

    def moved_from(self, row: int) -> "Info":
        """A copy whose last shrink also says that other rows may have taken the places from `row` on."""
        *earlier, last = self.shrinks
        return self.replace(shrinks=[*earlier, last | {"unmoved": row}]) if row < last["rows"] else self

    def rows_kept_since(self, identity: str) -> int:
        """How many rows are sure to be those that the dataset had under an earlier id."""
        rows = self.length
        for shrink in self.shrinks:
            if shrink["id"] == identity:
                identity, rows = shrink["next"], min(rows, shrink["rows"], shrink.get("unmoved", rows))
        return rows if identity == self.id else 0

    def contents(self) -> str:
        """Text that differs between two commits if they differ in more than assigned values, the block or upkeep."""
        components = self.history and self.history.components
        described = [self.attrs, components, self.constants]
        return json.dumps([self.id, self.paths, self.ids, self.rows, self.values, *described])

    def fails_checksum(self) -> bool:
        """Whether a commit that was read is damaged.

        Version 0.1 leaves a checksum that names an earlier commit, which is not.
        """
        commit = self.checksum.partition(":")[0]
        is_earlier = commit.isdecimal() and len(commit) < 20 and int(commit) < self.commit
        return bool(self.checksum) and not is_earlier and self.checksum != self._checksum()

    def _checksum(self) -> str:
        summed = {key: value for key in _SUMMED if (value := getattr(self, key))}
        summed |= vars(self.history) if self.history else {}
        return f"{self.commit}:{google_crc32c.value(json.dumps(summed).encode()):08x}"

    def to_document(self) -> Document:
        known = {key: value for key, value in vars(self).items() if key not in _OPTIONAL or value}
        del known["history"]
        known |= vars(self.history) if self.history else {}
        return {"format": 2 if self.needs else 1, **known.pop("unknown"), **known, "checksum": self._checksum()}

    @classmethod
    def from_document(cls, document: Document, url: str) -> "Info":
        version = document.get("format")
        if _is_count(version) and version > FORMAT:  # type: ignore[operator]
            raise FormatError(
                f"{url} is in format {version}, and this version of chunkstore knows formats up to {FORMAT}. {UPGRADE}"
            )
        # First, as a need may change the meaning of any other key.
        _check_needs(document.get("needs", None if version == 2 else []), url)
        document = {key: value for key, value in vars(cls()).items() if key in _OPTIONAL} | document
        defaults = {key: value for key, value in vars(cls()).items() if key not in ("unknown", "history")}
        has_history = state.NEED in document["needs"]
        known = {"format", *defaults, *(state.KEYS if has_history else ())}
        unknown = {key: value for key, value in document.items() if key not in known}
        wrong = [key for key, value in defaults.items() if type(document.get(key)) is not type(value)]
        if version not in (1, 2) or wrong:
            raise _damaged(url, wrong[0] if wrong else "format")
        try:
            history = History.from_document(document) if has_history else None
        except KeyError as error:
            raise _damaged(url, error.args[0]) from None
        info = cls(**{key: document[key] for key in defaults}, history=history, unknown=unknown)
        checks = {
            "paths": len(set(checked_paths(info.paths, url).values()) - {""}) == len(info.paths),
            "ids": info.ids.keys() == info.paths.keys() and all(isinstance(one, str) for one in info.ids.values()),
            "rows": info.rows.keys() == info.paths.keys()
            and all(_is_count(rows) and rows == info.length for rows in info.rows.values()),
            "values": all(map(_is_count, info.values.values())),
            "block": _is_count(info.block),
            "lease": not info.lease or info.lease.isalnum(),
            "removing": all(isinstance(path, str) for path in info.removing),
            "shrinks": all(has_form(one, _SHRINK) and _is_count(one.get("unmoved", 0)) for one in info.shrinks),
            "constants": all(map(_is_constant, info.constants.values())),
            "retired": not history or "" not in checked_paths({path: path for path in history.retired}, url).values(),
        }
        for key, holds in checks.items():
            if not holds:
                raise _damaged(url, key)
        return info


def checked_paths(paths: Any, url: str) -> dict[str, str]:
    if not isinstance(paths, dict) or not all(isinstance(path, str) for path in paths.values()):
        raise _damaged(url, "paths")
    try:
        return {
            name: "/".join(p for p in checked_key(path).split("/") if p not in ("", "."))
            for name, path in paths.items()
        }
    except ValueError as error:
        raise FormatError(f"Cannot open {url}: {error}") from None


def _check_needs(needs: Any, url: str) -> None:
    if not isinstance(needs, list) or not all(isinstance(need, str) for need in needs):
        raise FormatError(
            f"{url} is damaged: its 'needs' is no list of names. Restore it from a copy. "
            f"Or a later version of chunkstore than this one wrote it. {UPGRADE}"
        )
    if unknown := [need for need in needs if need not in KNOWN_NEEDS | field_needs() and not KINDS.get(need)]:
        raise FormatError(
            f"{url} needs {unknown!r:.200}, which this version of chunkstore does not know. "
            f"If that is a kind from another package, install the package. Otherwise chunkstore is too old. {UPGRADE}"
        )


def _is_constant(entry: Any) -> bool:
    """Its path and its digest become the names of folders."""
    return (
        has_form(entry, _CONSTANT)
        and bool(re.fullmatch(r"\w[\w.-]*", entry["path"]) and entry["digest"].isalnum())
        and len(entry["dims"]) == len(entry["shape"])
        and all(map(_is_count, entry["shape"]))
    )


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def _damaged(url: str, key: str) -> FormatError:
    return FormatError(f"{url} is damaged: its {key!r} is missing or makes no sense. Restore it from a copy.")
