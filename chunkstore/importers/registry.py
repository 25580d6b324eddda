"""The formats that `convert` reads, and how each is recognised."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType

from chunkstore.importers.base import Contents, listed
from chunkstore.importers.files import File
from chunkstore.kinds.audio import AudioKind
from chunkstore.kinds.video import VideoKind
from chunkstore.support.registry import Registry

_WRAPPING = re.compile(r"(-\d+-of-\d+)?(\.(gz|gzip|bz2|xz|zst|zstd))?$")


@dataclass(frozen=True)
class Importer:
    """A format. Its `module` has `open_source(files, request, **options)`, and is imported only when it is needed.

    Most formats are known by `endings`, separated by spaces, or by a `signature`: a pattern for a file's first bytes.

    Others are arrangements of files, such as images beside their annotations, or conventions inside another format.
    Their module also has `recognise(files)`, which is given all that was found and returns the files to open, or None.
    It is asked if a file has one of the endings in `found_among`, or if the files are in a format named there.
    Where that other format can read them too, it does, with `advice` as a warning, unless `exact` or `format` is given.
    With no advice, this format always takes its place.
    """

    module: str
    endings: str = ""
    signature: bytes | None = None
    found_among: str = ""
    advice: str | None = None
    #: A format to which this one only adds, so that all of the above holds even where the user names that format.
    extends: str | None = None

    @property
    def open_source(self) -> Callable[..., Contents]:
        opener: Callable[..., Contents] = importlib.import_module(self.module).open_source
        return opener

    def recognise(self, files: Sequence[File]) -> list[File] | None:
        return list(importlib.import_module(self.module).recognise(files) or ()) or None


def _built_in(module: str, endings: str = "", signature: bytes | None = None, **rest: str) -> tuple[str, Importer]:
    """A format's name, which is that of its module, and its entry."""
    return module.rpartition(".")[2], Importer(f"chunkstore.importers.{module}", endings, signature, **rest)


def _endings(suffixes: Sequence[str]) -> str:
    return " ".join(suffix.removeprefix(".") for suffix in suffixes)


def _advice(found: str, gain: str, format: str) -> str:
    return f"The source has {found}. For {gain}, pass format={format!r} (--format {format}) or exact=True (--exact)."


def _from_module(name: str, module: ModuleType) -> Importer:
    if not callable(getattr(module, "open_source", None)):
        raise TypeError("it must name a module that has the function open_source")
    return Importer(module.__name__, " ".join(getattr(module, "ENDINGS", ())))


#: Formats with `found_among` are asked in this order.
_BUILT_IN = [
    _built_in(
        "tabular.arrow", "arrow arrows feather ipc", rb"ARROW1\0\0|FEA1\0\0\0\0|\xff\xff\xff\xff....[\x04-\x20]\0\0\0"
    ),
    _built_in("records.avro", "avro"),
    _built_in("textual.csv", "csv tsv tab psv"),
    _built_in("tabular.parquet", "parquet parq pq", rb"PAR1[\x00-\x1f]|PARE(\x15|...\0)"),
    _built_in("named_arrays.hdf5", "h5 hdf5 hdf he5", rb"(.{512})?\x89HDF\r\n"),
    _built_in("named_arrays.npy", "npy npz", rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy"),
    _built_in(
        "media.images",
        "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm",
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP",
    ),
    _built_in("textual.jsonl", "jsonl ndjson jsonlines json"),
    _built_in("records.tfrecord", "tfrecord tfrecords tfrec"),
    _built_in("named_arrays.zarr"),
    _built_in("media.coco", found_among="json", advice=_advice("COCO annotations", "images, boxes and labels", "coco")),
    _built_in(
        "media.imagefolder",
        found_among="csv jsonl",
        advice=_advice("a metadata table beside its images", "the images with its columns", "imagefolder"),
        extends="images",
    ),
    _built_in("media.webdataset", found_among="tar tgz", advice=_advice("tar shards", "their samples", "webdataset")),
    _built_in("science.nifti", found_among="nii"),
    _built_in(
        "science.tiff",
        found_among="tif tiff btf tf8",
        advice=_advice("TIFF stacks", "whole volumes with their spacing and masks", "tiff"),
    ),
    _built_in(
        "science.ome_zarr",
        found_among="zarr",
        advice=_advice("OME-Zarr images", "a row for each with its spacing and labels", "ome_zarr"),
    ),
    _built_in("science.anndata", found_among="h5ad hdf5 zarr"),
    _built_in(
        "science.netcdf",
        found_among="nc nc4 cdf netcdf hdf5",
        advice=_advice("NetCDF files", "the values, axes and coordinates that xarray shows", "netcdf"),
    ),
    _built_in("media.audio", found_among=_endings(AudioKind.endings), advice=_advice("audio files", "those", "audio")),
    _built_in("media.video", found_among=_endings(VideoKind.endings), advice=_advice("video files", "those", "video")),
]
IMPORTERS = Registry("chunkstore.importers", _from_module, dict(_BUILT_IN))
#: Other names that `format` takes.
ALIASES = {
    "audiofolder": "audio",
    "videofolder": "video",
    "tsv": "csv",
    "feather": "arrow",
    "json": "jsonl",
    "npz": "npy",
    "ome-zarr": "ome_zarr",
    "chunkstore": "zarr",
}


def format_names() -> str:
    return ", ".join(sorted([*IMPORTERS, *ALIASES]))


def check_options(what: str, opener: Callable[..., Contents], options: Iterable[str]) -> None:
    """Raise a TypeError for an option that an `open_source` lacks. One that takes any keyword checks them itself."""
    parameters = list(inspect.signature(opener).parameters.values())[2:]
    known = [parameter.name for parameter in parameters]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    if unknown := [name for name in options if name not in known]:
        own = f"Its options are {', '.join(known)}." if known else "It has no options of its own."
        raise TypeError(f"{what} has no option {listed(unknown)}. {own}")


def ending_of(file: File) -> str:
    """A file's extension in lower case, ignoring suffixes such as .gz and -00001-of-00008."""
    return _WRAPPING.sub("", file.name.lower(), count=1).rpartition(".")[2]
