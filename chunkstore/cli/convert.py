"""`chunkstore convert`."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import chunkstore
from chunkstore.api.summary.overview import Overview
from chunkstore.cli.options import AtVersion, SelectFlag, StorageFlags, keywords, version_of
from chunkstore.cli.output import say


def _repeated(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def _limit(metavar: str, what: str) -> Any:
    return typer.Option(metavar=metavar, help=f"Raise the limit on {what}.")


def convert(
    places: Annotated[
        list[str], typer.Argument(metavar="SOURCE... DEST", help="Files, folders, URLs or globs; then the new dataset.")
    ],
    format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="Where the files do not show it.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Keep nulls, nested values, classes and images as they are.")
    ] = False,
    select: SelectFlag = None,
    compress: Annotated[
        list[str] | None, _repeated("--compress", "[NAME=]CODEC", "none, lz4, zstd, gzip, zlib, jpeg or png.")
    ] = None,
    compresslevel: Annotated[float | None, typer.Option(min=0, max=1, help="From fastest to smallest.")] = None,
    max_side: Annotated[
        int | None, typer.Option(metavar="PIXELS", min=1, help="Shrink larger images, and their boxes.")
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave out media files that cannot be read, and list them.")
    ] = False,
    chunks: Annotated[
        list[str] | None, _repeated("--chunks", "[NAME=]ROWS", "Rows in a chunk, or a shape such as image=8,64,64.")
    ] = None,
    shards: Annotated[list[str] | None, _repeated("--shards", "[NAME=]ROWS", "The same for each file.")] = None,
    options: Annotated[
        list[str] | None, _repeated("--option", "KEY=VALUE", "An option of the format, such as decimal=,")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a dataset that is at DEST.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Keep the new dataset's versions.")] = False,
    version: AtVersion = None,
    max_columns: Annotated[int | None, _limit("N", "columns")] = None,
    max_record_bytes: Annotated[str | None, _limit("SIZE", "a line or a record")] = None,
    max_row_bytes: Annotated[str | None, _limit("SIZE", "a row of an array")] = None,
    max_depth: Annotated[int | None, _limit("N", "nesting")] = None,
    storage_options: StorageFlags = None,
) -> None:
    """Make a dataset from files, or recompress and rechunk one.

    Reads folders of images, audio or video, WebDataset shards, COCO, CSV, TSV, JSON Lines, Parquet, Arrow, HDF5, npy,
    npz, Zarr, NIfTI, TIFF stacks, OME-Zarr, TFRecord, Avro and datasets.
    """
    *sources, destination = places
    if not sources:
        raise typer.BadParameter("give the new dataset's place after the source.", param_hint="DEST")
    own_options: dict[str, Any] = keywords("--option", options) | ({"skip_damaged": True} if skip_damaged else {})
    own_options |= {} if version is None else {"version": version_of(version)}
    try:
        dataset = chunkstore.convert(
            sources,
            destination,
            format=format,
            exact=exact,
            select=select or None,
            compress=_for_all_or_by_name("--compress", compress, str),
            compresslevel=compresslevel,
            max_side=max_side,
            chunks=_for_all_or_by_name("--chunks", chunks, _grid),
            shards=_for_all_or_by_name("--shards", shards, _grid),
            overwrite=overwrite,
            history=history,
            max_columns=max_columns,
            max_record_bytes=max_record_bytes,
            max_row_bytes=max_row_bytes,
            max_depth=max_depth,
            storage_options=keywords("--storage-option", storage_options),
            **own_options,
        )
    except FileExistsError as error:
        raise FileExistsError(re.sub(r"overwrite=True.*", "--overwrite to replace it.", str(error))) from None
    say(f"Wrote {dataset.url}: {Overview.of(dataset.source).headline()}")


def _for_all_or_by_name(option: str, given: Sequence[str] | None, parse: Callable[[str], Any]) -> Any:
    if not given:
        return None
    try:
        by_name = {name: parse(value) for name, _, value in (item.rpartition("=") for item in given)}
    except ValueError:
        raise typer.BadParameter(f"expected whole numbers in {' '.join(given)}.", param_hint=option) from None
    if "" in by_name and len(given) > 1:
        raise typer.BadParameter("give one value for all components, or NAME=VALUE for each.", param_hint=option)
    return by_name.get("", by_name)


def _grid(text: str) -> int | tuple[int, ...]:
    return tuple(map(int, text.split(","))) if "," in text else int(text)
