"""Formats that we recognise and do not read, each with what to do instead."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from chunkstore.errors import FormatError
from chunkstore.importers.files import File, storage_for
from chunkstore.storage.base import Storage, join
from chunkstore.storage.urls import StorageOptions


class Unread(NamedTuple):
    what: str
    way_out: str
    endings: str
    #: A pattern for the first bytes. It is given only where no text, and no format that we read, starts that way.
    signature: bytes | None = None


def _through(call: str) -> str:
    return f"Give chunkstore.from_arrow the result of {call}"


_SHEET = f"Save each sheet as CSV. Or: {_through('pandas.read_excel(path)')}"
_LOAD = "Load it yourself, if you trust it, and give the values to chunkstore.from_arrays"
_TAR = "Unpack it first, or if it is a WebDataset shard, pass format='webdataset'"
_FILES = [
    Unread("an Excel workbook", _SHEET, "xlsx xlsm xlsb", rb"PK\x03\x04.{26}(\[Content_Types\]\.xml|xl/|docProps/)"),
    Unread("an old or password-protected Excel workbook", _SHEET, "xls", rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"),
    Unread("an OpenDocument spreadsheet", _SHEET, "ods", rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis"),
    Unread("an Apple Numbers spreadsheet", "Export each sheet as CSV", "numbers"),
    Unread("an ORC file", _through("pyarrow.orc.read_table(path)"), "orc"),
    Unread("an SQLite database", _through("pandas.read_sql(query, connection)"), "sqlite", rb"SQLite format 3\0"),
    Unread("a DuckDB database", _through("duckdb.connect(path).table(name)"), "duckdb", rb".{8}DUCK.\0\0\0"),
    Unread("a Lance dataset's file", _through("lance.dataset(folder).scanner().to_reader()"), "lance"),
    Unread("a Stata file", _through("pandas.read_stata(path)"), "dta", rb"<stata_dta>"),
    Unread("an SPSS file", _through("pandas.read_spss(path)"), "sav zsav"),
    Unread("a SAS file", _through("pandas.read_sas(path)"), "sas7bdat xpt"),
    Unread("an R data file", "Save it from R with arrow::write_parquet", "rds rda rdata"),
    Unread("a MATLAB file older than version 7.3", "Save it with -v7.3, which is HDF5", "mat", rb"MATLAB 5\.0 MAT"),
    Unread("a pickle, which can run code", _LOAD, "pkl pickle joblib pt pth"),
    Unread("a safetensors file", "Give safetensors.numpy.load_file(path) to chunkstore.from_arrays", "safetensors"),
    Unread("a tar archive", _TAR, "tar tgz", rb".{257}ustar(\0|  \0)"),
    Unread("an archive other than zip", "Unpack it first", "7z rar"),
    Unread("an encrypted file", "Decrypt it first", "gpg pgp age", rb"Salted__|age-encryption\.org/"),
    Unread("a Git LFS pointer, not the data", "Run git lfs pull", "", rb"version https://git-lfs\.github\.com/spec"),
]
#: Tables whose log says which of their files count, by the folder that holds the log.
_TABLES = {
    "_delta_log": ("a Delta", _through("deltalake.DeltaTable(path).scan()")),
    "metadata": ("an Iceberg", _through("pyiceberg's table.scan().to_arrow_batch_reader()")),
    ".hoodie": ("a Hudi", "Have Spark or Hudi write its current rows as plain Parquet"),
}


def refuse_by_content(file: File, head: bytes) -> None:
    for unread in _FILES:
        if unread.signature and re.match(unread.signature, head, re.DOTALL):
            raise _refusal(file, unread)


def refuse_by_ending(file: File, ending: str) -> None:
    for unread in _FILES:
        if ending in unread.endings.split():
            raise _refusal(file, unread)


def _refusal(file: File, unread: Unread) -> FormatError:
    return FormatError(f"Cannot convert {file.url}: it is {unread.what}. {unread.way_out}.")


def refuse_logged_tables(found: Sequence[File], options: StorageOptions) -> None:
    """Refuse Delta, Iceberg and Hudi tables, whose files also hold deleted rows. `found` is one folder or glob."""
    folders = {file.key.rpartition("/")[0] for file in found if re.search(r"\.(parquet|orc|avro)$", file.name)}
    if not folders:
        return
    storage = found[0].storage
    places = [(storage, root) for root in sorted({"", *map(_table_root, folders)})]
    if (above := _table_root(storage.url())) != storage.url().rstrip("/") and not above.endswith("/"):
        places.append((storage_for(above or "/", options), ""))
    for storage, root in places:
        if log := _log_in(storage, root):
            what, way_out = _TABLES[log]
            raise FormatError(
                f"Cannot convert {storage.url(root)}: it is {what} table, whose files may hold deleted rows. "
                f"{way_out}. To read files as they are, name each in a list."
            )


def _table_root(folder: str) -> str:
    """The table's own folder, above its partitions and the subfolders that Iceberg and Delta make."""
    return re.sub(r"((^|/)(data|metadata|_delta_log))?((^|/)[^/=]+=[^/]*)*/?$", "", folder, count=1)


def _log_in(storage: Storage, root: str) -> str | None:
    with suppress(PermissionError):  # a folder above the one that was named may be closed to us
        for log in _TABLES.keys() & set(storage.children(root)):
            if log != "metadata" or any(".metadata.json" in name for name in storage.children(join(root, log))):
                return log
    return None
