"""`chunkstore bench`."""

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer

from chunkstore.api.summary.sampling import bytes_in
from chunkstore.api.summary.text import counted, size_text
from chunkstore.cli.options import AsJson, AtVersion, Location, SelectFlag, StorageFlags, open_dataset
from chunkstore.cli.output import print_json, print_table, table_of
from chunkstore.kernel import choice


def bench(
    location: Location,
    batch_size: Annotated[int, typer.Option("--batch-size", "-b", min=1, help="Rows in a batch.")] = 256,
    shuffle: Annotated[bool, typer.Option(help="Load in a shuffled order.")] = True,
    seconds: Annotated[float, typer.Option(min=0, help="How long to load for.")] = 3,
    threads: Annotated[int | None, typer.Option(min=1, help="The loader's threads.")] = None,
    buffer: Annotated[str, typer.Option(metavar="SIZE", help="The loader's memory.")] = "256MiB",
    resize: Annotated[
        int | None, typer.Option(min=1, metavar="SIDE", help="Crop and resize images to a square.")
    ] = None,
    select: SelectFlag = None,
    as_json: AsJson = False,
    version: AtVersion = None,
    storage_options: StorageFlags = None,
) -> None:
    """Measure how fast a dataset loads on this machine."""
    dataset = open_dataset(location, storage_options, version)
    view = dataset.select(*select or dataset.keys())
    if not len(view):
        raise ValueError(f"{location} has no rows, so there is nothing to load.")
    if resize:
        images = [name for name, field in view.fields.items() if field.has_image_codec]
        if not images:
            raise typer.BadParameter("there is no JPEG or PNG component to resize.", param_hint="--resize")
        for name in images:
            view = view.resize_images(name, (resize, resize), crop="center")
    figures = _measure(view.loader(batch_size, shuffle=shuffle, epochs=None, threads=threads, buffer=buffer), seconds)
    figures["epoch_seconds"] = len(view) / figures["rows_per_second"]
    figures["kernel"] = choice.kernel.name
    if as_json:
        print_json(figures)
        return
    order = "shuffled" if shuffle else "in stored order"
    lines = [
        ("speed", f"{figures['rows_per_second']:,.0f} rows/s, {size_text(figures['bytes_per_second'])}/s"),
        ("first batch", f"{figures['first_batch_seconds']:.3g} s"),
        ("one epoch", f"{figures['epoch_seconds']:.3g} s"),
        ("measured", f"{counted(figures['rows'], 'row')} in {figures['seconds']:.1f} s, {order}, {batch_size} a batch"),
        ("kernel", figures["kernel"]),
    ]
    print_table(table_of(None, lines))


def _measure(batches: Iterable[Mapping[str, Any]], seconds: float) -> dict[str, Any]:
    """Time the batches. The wait for the first is included, since the loader reads far ahead during it."""
    rows = size = 0
    first = elapsed = 0.0
    start = time.perf_counter()
    for batch in batches:
        rows += len(next(iter(batch.values())))
        size += sum(map(bytes_in, batch.values()))
        elapsed = time.perf_counter() - start
        first = first or elapsed
        if elapsed >= seconds:
            break
    return {
        "rows": rows,
        "seconds": elapsed,
        "rows_per_second": rows / elapsed,
        "bytes_per_second": size / elapsed,
        "first_batch_seconds": first,
    }
