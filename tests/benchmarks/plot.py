"""Curves of time against units, as SVG. Both axes are linear, so linear growth is a straight line."""

import math
from xml.sax.saxutils import escape

WIDTH, HEIGHT = 680, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 650, 20, 330
COLOURS = ("#0b61a4", "#c2570c", "#6b7280")


def svg(curves):
    """`curves` maps each label to its points, as (units, seconds)."""
    points = [point for curve in curves.values() for point in curve]
    across, up = _ticks(max(units for units, _ in points)), _ticks(max(seconds for _, seconds in points))

    def x(units):
        return round(LEFT + (RIGHT - LEFT) * units / across[-1], 1)

    def y(seconds):
        return round(BOTTOM - (BOTTOM - TOP) * seconds / up[-1], 1)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for tick in up:
        parts.append(f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#e5e7eb"/>')
        parts.append(_text(LEFT - 8, y(tick) + 4, f"{tick:g} s", "end"))
    parts += [_text(x(tick), BOTTOM + 18, f"{tick:,g}", "middle") for tick in across]
    parts.append(_text((LEFT + RIGHT) / 2, BOTTOM + 40, "consumer units", "middle"))
    for number, (label, curve) in enumerate(curves.items()):
        colour, line = COLOURS[number % len(COLOURS)], " ".join(f"{x(u)},{y(s)}" for u, s in curve)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x(u)}" cy="{y(s)}" r="3.5" fill="{colour}"/>' for u, s in curve]
        parts.append(_text(LEFT + 12, TOP + 18 * (number + 1), label, "start", colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif">'
    return "\n".join([opening, "<title>Time against units</title>", *parts, "</svg>", ""])


def _ticks(largest):
    power = 10 ** math.floor(math.log10(largest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= largest)
    return [step * count for count in range(math.ceil(largest / step) + 1)]


def _text(x, y, text, anchor, colour="#111827"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="13" fill="{colour}">{escape(text)}</text>'
