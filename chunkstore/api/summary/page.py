"""The summary as HTML: a fragment for a notebook, or a whole page that needs no other file and runs no script."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import numpy as np

from chunkstore.api.summary.charts import card
from chunkstore.api.summary.distributions import distributions
from chunkstore.api.summary.markup import Content, Markup, tag
from chunkstore.api.summary.overlays import Overlay, is_mask, overlay_names
from chunkstore.api.summary.overview import Overview
from chunkstore.api.summary.sampling import LARGEST_ROW, sample, spread_rows
from chunkstore.api.summary.text import attrs_text, class_name, counted, printable
from chunkstore.api.summary.thumbnails import may_hold_images, sketch, thumbnail
from chunkstore.arrays.types import Ints
from chunkstore.tables.component import ReadOptions

_THUMBNAILS, _SKETCHES = 24, 12
_GALLERIES = 4
_CHARTED = 60
_FIRST_ROWS = 5
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PAGE_STYLE = ":root{color-scheme:light dark} body{margin:0;padding:32px 20px} body>.cs-summary{margin:auto}"


def fragment(overview: Overview) -> Markup:
    style = Markup(resources.files(__package__).joinpath("style.css").read_text())
    # The classes after the first keep notebooks from reading $ and \( in users' text as mathematics.
    return tag("div.cs-summary.tex2jax_ignore.mathjax_ignore", tag("style", style), _sections(overview))


def page(overview: Overview) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", **{"http-equiv": "Content-Security-Policy"}, content=_POLICY),
        tag("title", overview.title),
        tag("style", Markup(_PAGE_STYLE)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', fragment(overview)), lang='en')}\n"


def _sections(overview: Overview) -> Iterator[Content]:
    yield tag("h2", overview.title)
    yield tag("p", overview.headline())
    yield _section("Components", _table(*overview.schema_table()))
    readable = [
        name for name, field in overview.fields.items() if overview.length(name) and field.row_bytes <= LARGEST_ROW
    ]
    pictured = [name for name in readable if may_hold_images(overview.fields[name])]
    overlays = _overlays(overview, pictured, readable)
    yield [_gallery(overview, name, overlays.get(name, {})) for name in pictured[:_GALLERIES]]
    yield _charts(overview, readable)
    yield _section("First rows", _table(*overview.rows_table(_FIRST_ROWS)))
    yield _section("Constants", _table(*overview.constants_table()))
    yield _section("Attributes", _table(["name", "value"], attrs_text(overview.attrs)))


def _section(heading: str, body: Content, note: str = "") -> Content:
    return body and [tag("h3", heading, " ", tag("small", note)), body]


def _table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> Content:
    if not lines:
        return None
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in line)) for line in lines))
    return tag("div.cs-table", tag("table", head, body))


def _overlays(overview: Overview, pictured: Sequence[str], readable: Sequence[str]) -> dict[str, dict[str, str]]:
    """The first component of images, with the names of what is drawn over it."""
    fields = overview.fields
    for name in pictured:
        is_still = fields[name].has_image_codec or not fields[name].handler.is_media
        if is_still and not is_mask(name, fields[name]):
            beside = {other: fields[other] for other in readable if overview.length(other) == overview.length(name)}
            return {name: overlay_names(beside)}
    return {}


def _gallery(overview: Overview, name: str, drawn: Mapping[str, str]) -> Content:
    fields, total = overview.fields, len(overview.sources[name])
    is_timed = fields[name].handler.is_timed
    rows = spread_rows(total, _SKETCHES if is_timed else _THUMBNAILS)
    reading = ReadOptions().with_encoded([name] if fields[name].handler.is_media else [])

    def picture_of(row: int) -> str | None:
        if is_timed:
            return sketch(overview.sources[name], name, row)
        overlay = Overlay.of(overview, drawn, row) if drawn else None
        value = overview.values(name, np.array([row]), reading)[0]
        return thumbnail(value, fields[name], overlay, is_mask(name, fields[name]))

    try:
        pictures = list(map(picture_of, rows.tolist()))  # one row at a time, since they can be large
    except ImportError as error:
        return _section(name, tag("p", str(error))) if not fields[name].handler.holds_objects else None
    captions = _captions(overview, rows, total)
    figures = [
        tag(
            "figure",
            tag("img", src=picture, alt=f"row {row}"),
            tag("figcaption", tag("span.cs-label", caption, title=caption), tag("small", f"#{row}")),
        )
        for row, picture, caption in zip(rows.tolist(), pictures, captions, strict=True)
        if picture
    ]
    note = f"{len(figures)} of {counted(total, 'row')}" + (f", with {', '.join(drawn.values())}" if drawn else "")
    return figures and _section(name, tag("div.cs-gallery" + ".cs-wide" * is_timed, figures), note)


def _captions(overview: Overview, rows: Ints, total: int) -> list[str]:
    """The class of each row: from the first component that has classes, or else from one called "label"."""
    singles = {n: f for n, f in overview.fields.items() if not f.shape and overview.length(n) == total}
    name = next((name for name, field in singles.items() if field.classes), "label")
    if name not in singles:
        return [""] * len(rows)
    values = overview.values(name, rows)
    return ["" if one is None else printable(class_name(one, singles[name]) or str(one), 80) for one in values]


def _charts(overview: Overview, names: Sequence[str]) -> Content:
    fields = overview.fields
    names = sorted(
        (name for name in names if not fields[name].handler.is_media), key=lambda name: not fields[name].classes
    )
    balances: list[Markup] = []
    others: list[Markup] = []
    for name in names[:_CHARTED]:
        column = sample(overview.sources[name], name)
        note = f"sample of {counted(len(column), 'row')}" if len(column) < len(overview.sources[name]) else ""
        for distribution in distributions(column, fields[name]):
            (balances if distribution.subject == "classes" else others).append(card(name, distribution, note))
    left_out = f"of the first {_CHARTED} components" if len(names) > _CHARTED else ""
    return [
        _section("Class balance", balances and tag("div.cs-cards.cs-balance", balances)),
        _section("Distributions", others and tag("div.cs-cards", others), left_out),
    ]
