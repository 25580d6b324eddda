"""The calls on an open dataset that change its history."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chunkstore.arrays.types import Ints
from chunkstore.tables.history.files import history_of
from chunkstore.tables.history.pinning import pinned
from chunkstore.writing.history import editing
from chunkstore.writing.history.draft import Draft, start_history
from chunkstore.writing.history.expiry import KeptVersions
from chunkstore.writing.store import Store

_LONGEST_TAG = 200


def keep_history(store: Store) -> None:
    with store.transaction() as transaction:
        info = transaction.info
        transaction.commit(info if info.history else start_history(transaction, info))


def tag(store: Store, name: str, version: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A tag is a str, not {name!r:.80}. The version comes second.")
    if not name.strip() or name.strip().lstrip("+-").isdecimal() or len(name) > _LONGEST_TAG:
        raise ValueError(f"A tag has 1 to {_LONGEST_TAG} characters, and is not a number, unlike {name!r:.80}.")
    with _alone(store, "tag()") as draft:
        history = history_of(draft.base, store.folder)
        own = history_of(store.table.info, store.folder).version if version is None else version
        number = history.number_of(own, store.folder.url)
        if history.tags.get(name, number) != number:
            raise ValueError(f"The tag {name!r} names version {history.tags[name]}. To move it, untag() it first.")
        draft.commit_in_place(draft.base.replace(history=history.replace(tags=history.tags | {name: number})))


def untag(store: Store, name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A tag is a str, not {name!r:.80}.")
    with _alone(store, "untag()") as draft:
        history = history_of(draft.base, store.folder)
        history.number_of(name, store.folder.url)
        tags = {other: version for other, version in history.tags.items() if other != name}
        draft.commit_in_place(draft.base.replace(history=history.replace(tags=tags)))


def expire(store: Store, before: Any) -> list[int]:
    with _alone(store, "expire()") as draft:
        old = history_of(draft.base, store.folder)
        number = old.number_of(before, store.folder.url) if isinstance(before, str) else before
        new = old.replace(oldest=max(old.oldest, min(number, old.version)))
        info = draft.lease.commit(draft.base.replace(history=new), keep=True)
        KeptVersions(draft.catalog, draft.fence, info).remove_past()
        draft.commit_in_place(info)
    return [version for version in range(old.oldest, new.oldest) if not new.is_kept(version)]


def restore(store: Store, version: Any) -> None:
    with _drafting(store, "restore()", follows=True) as draft:
        old = pinned(draft.catalog, draft.base, version)
        draft.note(f"Restore version {history_of(old.info, store.folder).version}")
        draft.commit(editing.restore(draft, old))


def remove_rows(store: Store, rows: Ints, keep_order: bool) -> None:
    """Remove rows, given as distinct and rising numbers, in one new version."""
    mine = store.table.info
    with _drafting(store, "remove_rows()") as draft:
        if draft.info.id != mine.id:  # those numbers may refer to other rows by now
            raise store.folder.changed()
        if len(rows):
            draft.note(f"Remove {len(rows):,} row{'s' * (len(rows) > 1)}")
            draft.commit(editing.remove_rows(draft, rows, keep_order))


@contextmanager
def gathering(store: Store, message: str) -> Iterator[Draft]:
    """Make one version of all that this thread writes through `store`. Inside another such block, join that."""
    if not isinstance(message, str):
        raise TypeError(f"The message must be a str, not {message!r:.80}.")
    if draft := store.gathered:
        try:
            yield draft
        except BaseException as error:
            draft.fail(error)
            raise
        return
    mine = store.table.info
    with _drafting(store, "transaction()") as draft:
        if draft.info.id != mine.id:
            raise store.folder.changed()
        draft.message = message
        with store.gather_into(draft):
            yield draft
        draft.publish()


@contextmanager
def _drafting(store: Store, call: str, follows: bool = False) -> Iterator[Draft]:
    store.check_writable()
    if store.table.info.history is None:
        history_of(store.table.info if store.table.catalog.is_foreign else store.folder.current(), store.folder, call)
    with store.transaction(follows) as draft:
        history_of(draft.info, store.folder, call)
        assert isinstance(draft, Draft)
        yield draft


@contextmanager
def _alone(store: Store, call: str) -> Iterator[Draft]:
    if store.gathered:
        raise ValueError(f"{call} makes no version, and so cannot be part of a transaction. Call it after the block.")
    with _drafting(store, call, follows=True) as draft:
        yield draft
