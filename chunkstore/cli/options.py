"""Arguments that several commands take."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import chunkstore

Location = Annotated[str, typer.Argument(metavar="DATASET", help="The path or URL of a dataset or a Zarr store.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SelectFlag = Annotated[
    list[str] | None, typer.Option("--select", "-s", metavar="NAME", help="Only this component. Repeat it for more.")
]
AtVersion = Annotated[
    str | None, typer.Option("--version", metavar="VERSION", help="Read this version: a number or a tag.")
]
StorageFlags = Annotated[
    list[str] | None,
    typer.Option("--storage-option", metavar="KEY=VALUE", help="An option of the storage, such as endpoint_url=..."),
]


def keywords(option: str, pairs: Sequence[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs, with each value read as JSON where it is that, and otherwise as text."""
    found = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not key or not equals:
            # The pair may be a secret that has lost its key, so it is not repeated.
            raise typer.BadParameter("write it as KEY=VALUE.", param_hint=option)
        try:
            found[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            found[key] = text
    return found


def version_of(text: Any) -> Any:
    """A version's number, or else its tag. No tag is a number."""
    return int(text) if text and re.fullmatch(r"[+-]?[0-9]{1,18}", text.strip()) else text


def open_dataset(
    location: str, storage_options: Sequence[str] | None, version: str | None = None, mode: str = "r"
) -> chunkstore.Dataset:
    options = keywords("--storage-option", storage_options)
    return chunkstore.open(location, mode, version=version_of(version), storage_options=options)
