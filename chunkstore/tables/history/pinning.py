"""Opening one version of a dataset."""

from typing import Any

from chunkstore.tables.catalog import Catalog
from chunkstore.tables.history.files import history_of, read_version
from chunkstore.tables.history.viewpoints import Pinned
from chunkstore.tables.info import Info
from chunkstore.tables.table import Table


def newest_of(table: Table, call: str) -> Info:
    """The current commit of the history that `table` is from."""
    folder, mine = table.folder, table.info.history
    now = table.info if table.catalog.is_foreign else folder.current()
    if mine and (now.history is None or now.history.history != mine.history):
        raise folder.changed("deleted, with its versions,")
    folder.check_sound(now)
    history_of(now, folder, call)
    return now


def pinned(catalog: Catalog, newest: Info, version: Any) -> Table:
    """The version that a number or a tag names, of those that `newest` keeps."""
    folder = catalog.folder
    folder.check_sound(newest)  # a damaged number or tag would name another version
    info = read_version(folder, newest, history_of(newest, folder, "version=").number_of(version, folder.url))
    return Table(catalog.tied_to(Pinned(info)), info)
