"""Plotly figures, as plain data. Legends are drawn by the page, where long names wrap and stay text."""

import html
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from streamfair.report.page import Chart

# Okabe and Ito's colors, which people with color blindness can tell apart, and then some.
COLORS = ("#0072b2", "#e08a00", "#009e73", "#b5589a", "#56b4e9", "#6b5b3e", "#7b61d1", "#7d8794")
_GRID, _INK, _LIMIT = "#e9ecf0", "#5b6472", "#c62f2f"
_FEW = 25  # points, up to which each is marked


class Line(NamedTuple):
    x: Sequence[Any]
    y: Sequence[float | None]
    bounds: Sequence[Sequence[float | None] | None] = ()
    labels: Sequence[str] = ()  # written beside the points


def _text(text: str) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(text if len(text) <= 48 else f"{text[:47]}…", quote=False)


def _layout(x: Mapping[str, Any], y: Mapping[str, Any], height: int = 250) -> dict[str, Any]:
    axis = {
        "gridcolor": _GRID,
        "zeroline": False,
        "fixedrange": True,
        "automargin": True,
        "ticklabelstandoff": 6,
    }
    return {
        "height": height,
        "margin": {"l": 44, "r": 12, "t": 8, "b": 28},
        "font": {"family": "Inter, system-ui, sans-serif", "size": 11, "color": _INK},
        "paper_bgcolor": "transparent",
        "plot_bgcolor": "transparent",
        "showlegend": False,
        "hoverlabel": {"namelength": -1},
        "xaxis": axis | {"showgrid": False, "linecolor": "#c9ced6"} | dict(x),
        "yaxis": axis | dict(y),
    }


def _band(line: Line, color: str) -> dict[str, Any]:
    """The intervals as one shape for each unbroken run of points."""
    runs: list[list[tuple[Any, ...]]] = [[]]
    for x, bounds in zip(line.x, line.bounds, strict=False):
        if bounds and None not in bounds:
            runs[-1].append((x, *bounds))
        elif runs[-1]:
            runs.append([])
    outline: list[tuple[Any, Any]] = []
    for run in runs:
        outline += [*((x, low) for x, low, _ in run), *((x, high) for x, _, high in run[::-1]), (None, None)]
    return {
        "x": [x for x, _ in outline],
        "y": [y for _, y in outline],
        "mode": "lines",
        "fill": "toself",
        "fillcolor": f"{color}22",
        "line": {"width": 2 if all(len(run) < 2 for run in runs) else 0, "color": f"{color}66"},
        "hoverinfo": "skip",
    }


def _trace(name: str, line: Line, color: str) -> dict[str, Any]:
    modes = ["lines"]
    if len(line.y) <= _FEW or None in line.y:
        modes.append("markers")
    if line.labels:
        modes.append("text")
    return {
        "name": _text(name),
        "x": list(line.x),
        "y": list(line.y),
        "text": list(map(_text, line.labels)),
        "textposition": "top center",
        "mode": "+".join(modes),
        "line": {"color": color, "width": 2},
        "marker": {"size": 9 if line.labels or len(line.y) == 1 else 4},
        "cliponaxis": False,
    }


def _limit_marks(limit: float) -> dict[str, Any]:
    across = {"xref": "paper", "x0": 0, "x1": 1, "y0": limit}
    label = {"xref": "paper", "x": 0, "y": limit, "yanchor": "top", "showarrow": False}
    return {
        "shapes": [
            across | {"type": "rect", "y1": 0, "fillcolor": f"{_LIMIT}0a", "line": {"width": 0}},
            across | {"type": "line", "y1": limit, "line": {"color": _LIMIT, "width": 1, "dash": "dash"}},
        ],
        "annotations": [label | {"text": f"limit {limit:g}", "font": {"color": _LIMIT}}],
    }


def lines(
    title: str,
    note: str,
    series: Mapping[str, Line],
    form: str = ".2f",
    limit: float | None = None,
    x_axis: Mapping[str, Any] | None = None,
    y_axis: Mapping[str, Any] | None = None,
    colors: Sequence[str] = COLORS,
) -> list[Chart]:
    """A chart of lines, by default over time; or none, if nothing is defined."""
    values = [y for line in series.values() for y in line.y if y is not None]
    if not values:
        return []
    legend = list(zip(series, cycle(colors)))
    data = [_band(series[name], color) for name, color in legend if series[name].bounds]
    data += [_trace(name, series[name], color) for name, color in legend]
    y: dict[str, Any] = {"tickformat": form.replace(".1%", ".1~%"), "hoverformat": form}
    if limit is not None:  # A steady scale, on which noise looks small and the limit is always in sight.
        y["range"] = [max(min(limit - 0.2, min(values) - 0.1), 0), max(1.1, max(values) + 0.1)]
    layout = _layout(x_axis or {"type": "date"}, y | dict(y_axis or {}))
    layout["hovermode"] = "closest" if any(line.labels for line in series.values()) else "x"
    if limit is not None:
        layout |= _limit_marks(limit)
    return [Chart(title, note, {"data": data, "layout": layout}, legend)]


def bars(
    title: str, note: str, names: Sequence[str], parts: Mapping[str, Sequence[float]], form: str
) -> Chart:
    """A bar for each name, whose parts are stacked."""
    legend = list(zip(parts, COLORS, strict=False))
    places = list(range(len(names)))
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": _text(part),
            "x": list(parts[part]),
            "y": places,
            "marker": {"color": color},
            "hoverinfo": "x+name",
        }
        for part, color in legend
    ]
    x = {"tickformat": form.replace(".1%", ".1~%"), "hoverformat": form, "showgrid": True}
    y = {"tickvals": places, "ticktext": list(map(_text, names)), "autorange": "reversed", "showgrid": False}
    layout = _layout(x, y, 44 + 32 * len(names)) | {"barmode": "relative"}
    return Chart(
        title, note, {"data": data, "layout": layout | {"bargap": 0.4}}, legend if len(parts) > 1 else []
    )
