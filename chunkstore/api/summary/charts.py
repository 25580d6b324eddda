"""Distributions as cards of HTML, drawn with no script."""

from chunkstore.api.summary.distributions import Counts, Histogram
from chunkstore.api.summary.markup import Markup, tag
from chunkstore.api.summary.text import printable

_MOST_BARS = 12
_MOST_CLASSES = 40


def card(name: str, distribution: Counts | Histogram, note: str) -> Markup:
    body = _bars(distribution) if isinstance(distribution, Counts) else _histogram(distribution)
    subject = "" if distribution.subject in ("values", "classes") else distribution.subject
    about = " · ".join(filter(None, [subject, note]))
    return tag("div.cs-card", tag("h4", printable(name, 80), " ", tag("small", about)), body)


def _bars(distribution: Counts) -> Markup:
    counts = distribution.counts
    total, largest = sum(count for _, count in counts) or 1, max(count for _, count in counts) or 1

    def bar(label: str, count: int) -> Markup:
        return tag(
            "div.cs-bar",
            tag("span.cs-label", printable(label, 80) or tag("small", "(empty)"), title=printable(label, 300)),
            tag("span", tag("span.cs-fill", style=f"width:{100 * count / largest:.1f}%") if count else None),
            tag("span.cs-number", f"{count:,}"),
            tag("small.cs-number", f"{count / total:.1%}"),
        )

    most = _MOST_CLASSES if distribution.subject == "classes" else _MOST_BARS
    if len(counts) <= most:
        return tag("div.cs-bars", (bar(*entry) for entry in counts))
    ranked, half = sorted(counts, key=lambda entry: -entry[1]), most // 2
    gap = tag("small.cs-gap", f"… {len(counts) - 2 * half:,} more, between the commonest and the rarest …")
    return tag("div.cs-bars", (bar(*entry) for entry in ranked[:half]), gap, (bar(*entry) for entry in ranked[-half:]))


def _histogram(histogram: Histogram) -> list[Markup]:
    largest = max(count for _, count in histogram.bins)
    columns = [
        tag(
            "span",
            tag("span.cs-fill", style=f"height:{100 * count / largest:.1f}%") if count else None,
            title=f"from {start}: {count:,}",
        )
        for start, count in histogram.bins
    ]
    facts = f"median {histogram.median}" + (f" · {histogram.missing:,} missing" if histogram.missing else "")
    return [
        tag("div.cs-histogram", columns, role="img", **{"aria-label": f"from {histogram.low} to {histogram.high}"}),
        tag("div.cs-axis", tag("span", histogram.low), tag("small", facts), tag("span", histogram.high)),
    ]
