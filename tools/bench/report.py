"""Figures as Markdown tables and an SVG chart."""

import math
import statistics
from collections.abc import Iterable
from html import escape

Row = dict[str, str]


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0}f}"


def mean_factor(factors: Iterable[float]) -> str:
    return f"**{statistics.geometric_mean(factors):.2f} ×**"


def table(rows: list[Row]) -> str:
    """Empty where there are no rows."""
    if not rows:
        return ""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    rule = ["---", *["---:"] * (len(columns) - 1)]
    lines = [columns, rule, *([row.get(column, "") for column in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(speeds: dict[str, float]) -> str:
    """A bar for each model's speed, as a multiple of the faster peer's."""
    left, top, row = 170, 44, 24
    unit = 420 / max(1.5, *speeds.values(), 0)
    bottom = top + row * len(speeds)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Speed, where the faster peer is 1</text>',
    ]
    for n, (name, speed) in enumerate(speeds.items()):
        y, colour = top + n * row, "#2a6fb0" if speed >= 1 else "#c9622b"
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{speed * unit:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{left + max(speed, 1) * unit + 6:.0f}" y="{y + 14}">{speed:.2f} ×</text>',
        ]
    parts.append(f'<path d="M{left + unit:.0f} {top - 6}V{bottom}" stroke="black" stroke-dasharray="4 3"/>')
    style = f'width="660" height="{bottom + 12}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])
