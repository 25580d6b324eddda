"""NetCDF 3 and 4, as xarray reads them."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Request, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.hdf5_conventions import are_most, candidates, files_to_read
from chunkstore.importers.science.labelled import Origin, contents_of
from chunkstore.support.arguments import flag
from chunkstore.support.extras import require

_ENDINGS = ("nc", "nc4", "cdf", "netcdf")
_CLASSIC = re.compile(rb"CDF[\x01\x02\x05]")
_HDF5 = re.compile(rb"(.{512})?\x89HDF\r\n", re.DOTALL)
#: The attribute at the root of a file of version 4. Before 2016, only its dimensions were marked.
_MARK = b"_NCProperties"
_HEAD_BYTES = 64 << 10


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    own = candidates(files, _ENDINGS)
    return files if are_most(own, files) and _is_netcdf(own[0]) else None


def _is_netcdf(file: File) -> bool:
    """Files with these endings that other programs wrote may be plain HDF5, whose axes have no names."""
    head = file.read(_HEAD_BYTES)
    if not _HDF5.match(head):
        return bool(_CLASSIC.match(head))
    with (
        suppress(ImportError, OSError, KeyError, RuntimeError, ValueError),
        file.open(1 << 18) as stream,
        require("h5py", "hdf5").File(stream, "r") as root,
    ):
        from chunkstore.importers.named_arrays.hdf5_checks import leaves_file  # which needs h5py

        # A link may lead to another file, which cannot be followed from a stream.
        names = (name for name in itertools.islice(root, 64) if not leaves_file(root, name))
        return _MARK in root.attrs or any("_Netcdf4Dimid" in root[name].attrs for name in names)
    return _MARK in head


def open_source(
    files: Sequence[File],
    request: Request,
    dim: str | None = None,
    group: str | None = None,
    drop_variables: str | Sequence[str] | None = None,
    mask_and_scale: bool = True,
    decode_times: bool = True,
) -> Contents:
    """Rows lie along `dim`. The other options are those of `xarray.open_dataset`."""
    options = {"mask_and_scale": flag("mask_and_scale", mask_and_scale), "drop_variables": drop_variables}
    options |= {"decode_times": flag("decode_times", decode_times), "cache": False}
    files, notes = files_to_read(files, _ENDINGS, "NetCDF")
    origins = [_origin(file, group, options, notes) for file in files]
    if dim is None:
        with origins[0].open() as data:
            dim = _row_dimension(data, files[0], notes)
    return contents_of(origins, dim, request, notes)


def _origin(file: File, group: str | None, options: dict[str, Any], notes: list[str]) -> Origin:
    head = file.read(4)
    if head == b"CDF\x05":
        raise FormatError(f"Cannot convert {file.url}: it is in the variant CDF-5. Run nccopy -k nc4 on it first.")
    is_classic = bool(_CLASSIC.match(head))
    if is_classic and group is not None:
        raise FormatError(f"{file.url} is NetCDF 3, which has no groups. Leave group out.")
    if not is_classic:
        options = options | {"group": group, "phony_dims": "sort"}
        if inner := _groups_in(file, group):
            notes.append(f"The groups {listed(inner)} of {file.url} are left out. Convert one with the option group.")
    opened = partial(_opened, file, is_classic, options)
    return Origin(file.url, opened, bool(file.local_path) or not is_classic, "Pass decode_times=False")


def _groups_in(file: File, group: str | None) -> list[str]:
    h5py = require("h5py", "xarray")
    from chunkstore.importers.named_arrays.hdf5_checks import leaves_file

    with blamed_on(file, "NetCDF", OSError, KeyError), file.open(1 << 18) as stream, h5py.File(stream, "r") as root:
        if group and not isinstance(root.get(group), h5py.Group):
            raise FormatError(f"{file.url} has no group {group!r}. At its root are {listed(root)}.")
        node = root[group or "/"]
        return [node[name].name for name in node if not leaves_file(node, name) and isinstance(node[name], h5py.Group)]


@contextmanager
def _opened(file: File, is_classic: bool, options: dict[str, Any]) -> Iterator[Any]:
    xr = require("xarray", "xarray")
    require("scipy" if is_classic else "h5netcdf", "xarray")
    with ExitStack() as stack:
        source: Any = file.local_path or stack.enter_context(file.open(1 << 18))
        if is_classic and not file.local_path:  # SciPy would read all of a stream into memory
            copy = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".nc"))
            shutil.copyfileobj(source, copy, 8 << 20)
            copy.flush()
            source = copy.name
        with blamed_on(file, "NetCDF", OSError, ValueError, TypeError, KeyError, IndexError):
            try:
                data = xr.open_dataset(source, engine="scipy" if is_classic else "h5netcdf", **options)
            except ValueError as error:
                if "decode_times" not in str(error):
                    raise
                raise FormatError(f"Cannot read the times in {file.url}: {error}") from error
        with data, blamed_on(file, "NetCDF", OSError):
            yield data


def _row_dimension(data: Any, file: File, notes: list[str]) -> str:
    """Of the largest variable's dimensions: one that can grow, else one of times, else the first."""
    largest = max(data.data_vars.values() or data.coords.values(), key=lambda one: one.size, default=None)
    if largest is None or not largest.dims:
        raise FormatError(" ".join([f"{file.url} holds no array with rows to convert.", *notes]))
    growing = [dim for dim in largest.dims if dim in data.encoding.get("unlimited_dims", ())]
    times = [dim for dim in largest.dims if "since" in str({**data[dim].encoding, **data[dim].attrs}.get("units"))]
    return str([*growing, *times, *largest.dims][0])
