"""HTML in which all text is escaped unless it was built here."""

import html
from collections.abc import Iterable
from typing import TypeAlias

from chunkstore.api.summary.text import printable


class Markup(str):
    """Text that is HTML already."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """An element. `name` may carry classes, as in "div.card.wide"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    start = "".join([name, *(f' {key}="{_escaped(str(value))}"' for key, value in attributes.items())])
    return Markup(f"<{start}>" if name in ("img", "meta") else f"<{start}>{_escaped(content)}</{name}>")


def _escaped(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return html.escape(printable(content))
    return "".join(map(_escaped, content or ()))
