"""info.json: the truth about a dataset."""

import dataclasses
import secrets
from dataclasses import dataclass, field
from typing import Any

from chunkstore.arrays.documents import Document
from chunkstore.errors import FormatError
from chunkstore.storage.base import checked_key

FORMAT = 1
INFO = "info.json"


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
    unknown: Document = field(default_factory=dict)

    def replace(self, **changes: Any) -> "Info":
        return dataclasses.replace(self, **changes)

    @property
    def length(self) -> int:
        return next(iter(self.rows.values()), 0)

    def to_document(self) -> Document:
        known = {key: value for key, value in vars(self).items() if key != "removing" or value}
        return {"format": FORMAT, **known.pop("unknown"), **known}

    @classmethod
    def from_document(cls, document: Document, url: str) -> "Info":
        version = document.get("format")
        if _is_count(version) and version > FORMAT:  # type: ignore[operator]
            raise FormatError(
                f"{url} is in format {version}, and this version of chunkstore knows formats up to {FORMAT}. "
                "Upgrade it: pip install --upgrade chunkstore"
            )
        document = {"removing": [], **document}
        defaults = {key: value for key, value in vars(cls()).items() if key != "unknown"}
        unknown = {key: value for key, value in document.items() if key not in defaults and key != "format"}
        wrong = [key for key, value in defaults.items() if type(document.get(key)) is not type(value)]
        if version != FORMAT or wrong:
            raise _damaged(url, wrong[0] if wrong else "format")
        info = cls(**{key: document[key] for key in defaults}, unknown=unknown)
        checks = {
            "paths": len(set(checked_paths(info.paths, url).values()) - {""}) == len(info.paths),
            "ids": info.ids.keys() == info.paths.keys() and all(isinstance(one, str) for one in info.ids.values()),
            "rows": info.rows.keys() == info.paths.keys()
            and all(_is_count(rows) and rows == info.length for rows in info.rows.values()),
            "values": all(map(_is_count, info.values.values())),
            "block": _is_count(info.block),
            "lease": not info.lease or info.lease.isalnum(),
            "removing": all(isinstance(path, str) for path in info.removing),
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


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def _damaged(url: str, key: str) -> FormatError:
    return FormatError(f"{url} is damaged: its {key!r} is missing or makes no sense. Restore it from a copy.")
