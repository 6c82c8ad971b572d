"""Draws the error along a program. Neighbouring steps share a bar, which shows their worst."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from xlaplug._compare.page.markup import code, element, folded, table

_MAX_BARS = 220
_MAX_LISTED = 10
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 960, 24, 204
# The axis is logarithmic. These are the powers of ten at its ends, where larger errors are cut off.
_LOWEST, _HIGHEST = -3, 6
_LEVELS = {
    -3: "\N{LESS-THAN OR EQUAL TO} 0.001",
    0: "1 (allowed)",
    3: "1,000",
    6: "\N{GREATER-THAN OR EQUAL TO} 1e6",
}
_MIN_BAR_HEIGHT = 2

Step = Mapping[str, Any]


def error_chart(steps: Sequence[Step]) -> Iterator[Element]:
    """Yield the chart, and a table of the worst steps that says the same in words."""
    errors = {i: _as_number(x["error"]) for i, x in enumerate(steps) if x["error"] is not None}
    faults = sum(error > 1 for error in errors.values())
    summary = f"Steps: {len(steps):,}. Measured: {len(errors):,}. Above the limit: {faults:,}."
    per_bar = math.ceil(len(steps) / _MAX_BARS)
    bars = (
        _bar(steps, errors, range(start, min(start + per_bar, len(steps))))
        for start in range(0, len(steps), per_bar)
    )
    drawing = element(
        "svg", *_axes(len(steps)), *bars, viewBox="0 0 980 244", role="img", aria_label=summary
    )
    merged = f" Each bar shows the worst of {per_bar} steps." if per_bar > 1 else ""
    yield element("figure", drawing, element("figcaption", summary + merged))
    worst = sorted((i for i in errors if errors[i]), key=lambda i: -errors[i])[:_MAX_LISTED]
    rows = [
        (f"{i + 1:,}", code(x["operation"]), x["dtype"], code(x["location"]), _format(errors[i]))
        for i in worst
        for x in [steps[i]]
    ]
    if rows:
        listed = table(("Step", "Operation", "Dtype", "Source", "Error"), rows)
        yield folded("The steps with the largest errors", listed, is_open=faults > 0)


def _as_number(error: float | str) -> float:
    """A report that was saved as JSON has the string "Infinity"."""
    return math.inf if math.isnan(float(error)) else float(error)


def _format(error: float) -> str:
    return "infinite" if math.isinf(error) else f"{error:.3g}"


def _y(power: float) -> float:
    share = (min(max(power, _LOWEST), _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST)
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 2)


def _x(position: float, total: int) -> float:
    return round(_LEFT + position / total * (_RIGHT - _LEFT), 2)


def _axes(total: int) -> Iterator[Element]:
    for power, label in _LEVELS.items():
        y, kind = _y(power), "grid" if power else "limit"
        yield element("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_=kind)
        yield element("text", label, x=_LEFT - 8, y=y + 4, text_anchor="end")
    spacings = (x * 10**power for power in range(len(str(total))) for x in (1, 2, 5))
    spacing = next(x for x in spacings if total <= 10 * x)
    for step in sorted({1, *range(spacing, total + 1, spacing)}):
        x = _x(step - 0.5, total)
        yield element("text", f"{step:,}", x=x, y=_BOTTOM + 18, text_anchor="middle")
    middle = (_LEFT + _RIGHT) / 2
    yield element("text", "step, in program order", x=middle, y=_BOTTOM + 36, text_anchor="middle")


def _bar(steps: Sequence[Step], errors: Mapping[int, float], covered: range) -> Element | None:
    index = max((i for i in covered if i in errors), key=errors.__getitem__, default=None)
    if index is None:
        return None
    step, error = steps[index], errors[index]
    place = f" at {step['location']}" if step["location"] else ""
    words = f"Step {index + 1:,}: {step['operation']}, {step['dtype']}{place}"
    left, right = _x(covered.start, len(steps)), _x(covered.stop, len(steps))
    middle, width = round((left + right) / 2, 2), round(min(0.8 * (right - left), 32), 2)
    top = min(_y(math.log10(error) if error else _LOWEST), _BOTTOM - _MIN_BAR_HEIGHT)
    marker = element("path", d=f"M{middle} {top - 3:.2f}l-5 -9h10z") if error > 1 else None
    return element(
        "g",
        element("title", f"{words}. Error: {_format(error)}."),
        element(
            "rect", x=f"{middle - width / 2:.2f}", y=top, width=width, height=f"{_BOTTOM - top:.2f}"
        ),
        marker,
        class_="above" if error > 1 else "within",
    )
