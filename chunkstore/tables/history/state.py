"""What info.json says of a dataset's history."""

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chunkstore.arrays.documents import Document
from chunkstore.errors import ConflictError

#: The need in info.json, and the key of the history's id there.
NEED = "history"
_TAGS_NAMED = 10

_COMPONENT = {"since": int, "attrs": dict}
_RETIRED = {"id": str, "since": int, "until": int}


class ExpiredError(ConflictError, ValueError):
    """A version that was asked for, or is being read, is no longer kept."""


@dataclass(frozen=True)
class History:
    """docs/format.md explains each key."""

    history: str
    version: int = 0
    oldest: int = 0
    tags: dict[str, int] = field(default_factory=dict)
    time: str = ""
    message: str = ""
    writer: str = ""
    components: dict[str, Document] = field(default_factory=dict)
    retired: dict[str, Document] = field(default_factory=dict)
    pending: Document = field(default_factory=dict)

    def replace(self, **changes: Any) -> "History":
        return dataclasses.replace(self, **changes)

    def is_kept(self, version: int) -> bool:
        return self.oldest <= version <= self.version or version in self.tags.values()

    def kept(self) -> list[int]:
        return sorted({*self.tags.values(), *range(self.oldest, self.version + 1)})

    def keeps_any(self, since: int, until: int) -> bool:
        return max(since, self.oldest) < until or any(since <= version < until for version in self.tags.values())

    def number_of(self, version: Any, url: str) -> int:
        """The kept version that a number or a tag names."""
        if isinstance(version, bool) or not isinstance(version, str | numbers.Integral):
            raise TypeError(f"A version is a whole number or a tag, not {version!r:.80}.")
        if isinstance(version, str):
            if version in self.tags:
                return self.tags[version]
            problem = f"{url} has no tag {version!r:.80}" + (": give a number as an int" if version.isdecimal() else "")
        elif self.is_kept(int(version)):
            return int(version)
        else:
            problem = f"Version {version} of {url} " + (
                "has expired" if 0 <= int(version) < self.oldest else "does not exist"
            )
        raise (ExpiredError if problem.endswith("has expired") else ValueError)(f"{problem}. {self.describe_kept()}")

    def describe_kept(self) -> str:
        run = f"versions {self.oldest} to {self.version}" if self.oldest < self.version else f"version {self.version}"
        named = [f"{name!r} ({version})" for name, version in self.tags.items()]
        more = [f"{len(named) - _TAGS_NAMED} more"] * (len(named) > _TAGS_NAMED)
        return f"It keeps {run}" + (f", and the tags {', '.join(named[-_TAGS_NAMED:] + more)}." if named else ".")

    @classmethod
    def from_document(cls, document: Document) -> "History":
        """Raises a KeyError with the first key that is missing or makes no sense."""
        defaults = vars(cls(""))
        for key, value in defaults.items():
            if type(document[key]) is not type(value):
                raise KeyError(key)
        found = cls(**{key: document[key] for key in defaults})
        pending = found.pending
        checks = {
            "version": 0 <= found.oldest <= found.version < 2**62,
            "tags": all(type(version) is int and 0 <= version <= found.version for version in found.tags.values()),
            "components": found.components.keys() == document["ids"].keys()
            and all(has_form(one, _COMPONENT) and "classes" in one for one in found.components.values()),
            "ids": all(map(_is_name, document["ids"].values())),
            "retired": all(has_form(one, _RETIRED) and _is_name(one["id"]) for one in found.retired.values()),
            "pending": not pending
            or (
                has_form(pending, {"token": str, "replaces": dict})
                and all(old == "" or _is_name(old) for old in (pending["token"], *pending["replaces"].values()))
            ),
        }
        for key, holds in checks.items():
            if not holds:
                raise KeyError(key)
        return found


KEYS = tuple(vars(History("")))


def has_form(value: Any, types: Mapping[str, type]) -> bool:
    return isinstance(value, dict) and all(type(value.get(key)) is kind for key, kind in types.items())


def _is_name(value: Any) -> bool:
    """Whether an id or a token is safe to use as a folder's name."""
    return isinstance(value, str) and value.isalnum()
