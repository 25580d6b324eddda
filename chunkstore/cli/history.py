"""The commands about versions: keep-history, log, tag, diff, restore and expire."""

from typing import Annotated, Any

import typer

from chunkstore.api.summary.text import counted
from chunkstore.arrays.types import Ints
from chunkstore.cli.jsonable import jsonable
from chunkstore.cli.options import AsJson, Location, StorageFlags, open_dataset, version_of
from chunkstore.cli.output import print_json, print_table, say, table_of

_ROWS_SHOWN = 10
_VALUE_SHOWN = 60


def _version(name: str, text: str) -> Any:
    return typer.Argument(metavar=name, help=f"{text}: a number or a tag.")


def keep_history(location: Location, storage_options: StorageFlags = None) -> None:
    """Start to keep a dataset's versions. Other writers must be stopped."""
    dataset = open_dataset(location, storage_options, mode="r+")
    dataset.keep_history()
    say(f"{dataset.url} keeps its versions, and is at version {dataset.version}.")


def log(
    location: Location,
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="Only this many of the newest.")] = None,
    as_json: AsJson = False,
    storage_options: StorageFlags = None,
) -> None:
    """List a dataset's versions, the newest first."""
    versions = open_dataset(location, storage_options).versions()[::-1][:count]
    if as_json:
        print_json([vars(one) | {"time": one.time.isoformat()} for one in versions])
        return
    lines = [
        (str(one.version), f"{one.time:%Y-%m-%d %H:%M:%S}", f"{one.rows:,}", ", ".join(one.tags), one.message)
        for one in versions
    ]
    print_table(table_of(["version", "time (UTC)", "rows", "tags", "message"], lines))


def tag(
    location: Location,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tag.")],
    version: Annotated[
        str | None, typer.Option("--version", metavar="VERSION", help="The version to name; by default the newest.")
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", "-d", help="Remove the tag.")] = False,
    storage_options: StorageFlags = None,
) -> None:
    """Name a version, which keeps it from expiring."""
    if delete and version is not None:
        raise typer.BadParameter("it does not go with --delete.", param_hint="--version")
    dataset = open_dataset(location, storage_options, mode="r+")
    if delete:
        dataset.untag(name)
        say(f"Removed the tag {name}.")
    else:
        dataset.tag(name, version_of(version))
        say(f"{name} is version {dataset.at(name).version}.")


def diff(
    location: Location,
    first: Annotated[str, _version("A", "The version to compare from")],
    second: Annotated[str | None, _version("[B]", "The version to compare to, by default the newest")] = None,
    as_json: AsJson = False,
    storage_options: StorageFlags = None,
) -> None:
    """Show what differs between two versions."""
    found = open_dataset(location, storage_options).diff(version_of(first), version_of(second))
    if as_json:
        print_json(jsonable(vars(found) | {"rows": {name: rows.tolist() for name, rows in found.rows.items()}}))
        return
    lines = [("length", "", "{:,} -> {:,}".format(*found.length))] * (found.length[0] != found.length[1])
    lines += [("added", name, "") for name in found.added] + [("dropped", name, "") for name in found.dropped]
    lines += [("changed", name, _rows_text(rows)) for name, rows in found.rows.items()]
    lines += [("classes", name, _pair_text(pair)) for name, pair in found.classes.items()]
    lines += [("constant", name, "") for name in found.constants]
    for name, attrs in {"": found.attrs, **found.component_attrs}.items():
        lines += [("attribute", name, f"{key}: {_pair_text(pair)}") for key, pair in attrs.items()]
    say("Versions {} and {} ".format(*found.versions) + ("differ:" if found else "are the same."))
    if lines:
        print_table(table_of(None, lines))


def restore(
    location: Location,
    version: Annotated[str, _version("VERSION", "The version")],
    storage_options: StorageFlags = None,
) -> None:
    """Make a new version that equals an earlier one."""
    dataset = open_dataset(location, storage_options, mode="r+")
    dataset.restore(version_of(version))
    say(f"Restored {version} as version {dataset.version}.")


def expire(
    location: Location,
    before: Annotated[str, _version("BEFORE", "The oldest version to keep")],
    storage_options: StorageFlags = None,
) -> None:
    """Free the untagged versions below one. They cannot be brought back."""
    freed = open_dataset(location, storage_options, mode="r+").expire(version_of(before))
    say(f"Freed {counted(len(freed), 'version')}.")


def _rows_text(rows: Ints) -> str:
    shown = [*map(str, rows[:_ROWS_SHOWN].tolist()), *["..."] * (len(rows) > _ROWS_SHOWN)]
    return f"{counted(len(rows), 'row')}: {', '.join(shown)}"


def _pair_text(pair: tuple[Any, Any]) -> str:
    return " -> ".join(text if len(text) <= _VALUE_SHOWN else f"{text[:_VALUE_SHOWN]}..." for text in map(repr, pair))
