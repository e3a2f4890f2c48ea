"""Plotly figures, as plain data. Legends are drawn by the page, where long names wrap and stay text."""

import html
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from streamfair.report.page import Chart, Key

# Close to Okabe and Ito's colors, which people with color blindness can tell apart. Each has a contrast of
# at least 3 on both the light and the dark card. The style sheet colors the grid and the text.
COLORS = ("#1f83c4", "#d17f00", "#009e73", "#c060a4", "#35a0b5", "#97804f", "#8a72dd", "#7d8794")
_DASHES = ("", "7,3", "2,3", "9,3,2,3")  # as in SVG
_LIMIT = "#dc4b4b"
_FEW = 25  # points, up to which each is marked
_MOST_MARKS = 40  # the latest
MarkKind = Literal["breach", "drift", "ended", "config"]
_MARK_KEYS: dict[MarkKind, Key] = {
    "breach": Key("Breach alert and onset", _LIMIT, upright=True),
    "drift": Key("Drift alert", "#b98a16", "3,2", upright=True),
    "ended": Key("Alert ended", "#2f9e6b", "3,2", upright=True),
    "config": Key("Config changed", "#7d8794", "1,2", upright=True),
}


class Mark(NamedTuple):
    """An upright line at a time. The stretch back to `onset`, when the cause probably began, is shaded."""

    kind: MarkKind
    time: str
    detail: str
    onset: str | None = None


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
        "zeroline": False,
        "fixedrange": True,
        "automargin": True,
        "ticklabelstandoff": 6,
    }
    return {
        "height": height,
        "margin": {"l": 44, "r": 12, "t": 8, "b": 28},
        "font": {"family": "Inter, system-ui, sans-serif", "size": 11},
        "paper_bgcolor": "transparent",
        "plot_bgcolor": "transparent",
        "showlegend": False,
        "hoverlabel": {"namelength": -1},
        "xaxis": axis | {"showgrid": False, "showline": True} | dict(x),
        "yaxis": axis | dict(y),
    }


def _dash(key: Key) -> str:
    return f"{key.dashes.replace(',', 'px,')}px" if key.dashes else "solid"


def _keys(names: Collection[str], order: Sequence[str] = (), colors: Sequence[str] = COLORS) -> list[Key]:
    """Each name's look, by its place in `order`. Once the colors run out, they come again with dashes."""
    places = {name: place for place, name in enumerate(dict.fromkeys([*order, *names]))}
    keys = []
    for name in names:
        turn, color = divmod(places[name], len(colors))
        keys.append(Key(name, colors[color], _DASHES[turn % len(_DASHES)]))
    return keys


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


def _trace(key: Key, line: Line) -> dict[str, Any]:
    modes = ["lines"]
    if len(line.y) <= _FEW or None in line.y:
        modes.append("markers")
    if line.labels:
        modes.append("text")
    return {
        "name": _text(key.name),
        "x": list(line.x),
        "y": list(line.y),
        "text": list(map(_text, line.labels)),
        "textposition": "top center",
        "mode": "+".join(modes),
        "line": {"color": key.color, "width": 2, "dash": _dash(key)},
        "marker": {"size": 9 if line.labels or len(line.y) == 1 else 4},
        "cliponaxis": False,
    }


def _limit_line(limit: float) -> dict[str, Any]:
    across = {"xref": "paper", "x0": 0, "x1": 1, "y0": limit}
    label = {"xref": "paper", "x": 0, "y": limit, "yanchor": "top", "showarrow": False}
    return {
        "shapes": [
            across | {"type": "rect", "y1": 0, "fillcolor": f"{_LIMIT}0a", "line": {"width": 0}},
            across | {"type": "line", "y1": limit, "line": {"color": _LIMIT, "width": 1, "dash": "dash"}},
        ],
        "annotations": [label | {"text": f"limit {limit:g}"}],
    }


def _add_marks(layout: dict[str, Any], marks: Sequence[Mark], drawn: Iterable[Line]) -> list[Key]:
    """Draw the marks from the lines' start on, and return their keys. Each has a handle with its detail."""
    first = min(x for line in drawn for x in line.x)
    shown = sorted((mark for mark in marks if mark.time >= first), key=lambda mark: mark.time)[-_MOST_MARKS:]
    shapes = layout.setdefault("shapes", [])
    for mark in shown:
        key = _MARK_KEYS[mark.kind]
        upright = {"yref": "paper", "y0": 0, "y1": 1, "x1": mark.time, "layer": "below"}
        if mark.onset:
            shade = {"type": "rect", "fillcolor": f"{key.color}14", "line": {"width": 0}}
            shapes.append(upright | shade | {"x0": max(mark.onset, first)})
        line = {"color": key.color, "width": 1.5, "dash": _dash(key)}
        shapes.append(upright | {"type": "line", "x0": mark.time, "line": line})
        detail = "<br>".join(html.escape(row, quote=False) for row in textwrap.wrap(mark.detail, 48))
        handle = {"x": mark.time, "yref": "paper", "y": 1, "text": "▼", "showarrow": False}
        layout.setdefault("annotations", []).append(handle | {"hovertext": f"{mark.time}<br>{detail}"})
    return [key for kind, key in _MARK_KEYS.items() if any(mark.kind == kind for mark in shown)]


def category_axis(names: Sequence[str]) -> dict[str, Any]:
    """An axis whose points 0, 1 and so on have these names."""
    return {"tickvals": list(range(len(names))), "ticktext": list(map(_text, names)), "fixedrange": True}


def _value_axis(values: Sequence[float], form: str, limit: float | None) -> dict[str, Any]:
    axis: dict[str, Any] = {"tickformat": form.replace(".1%", ".1~%"), "hoverformat": form}
    if limit is not None:  # A steady scale, on which noise looks small and the limit is always in sight.
        axis["range"] = [max(min(limit - 0.2, min(values) - 0.1), 0), max(1.1, max(values) + 0.1)]
    return axis


def lines(
    title: str,
    note: str,
    series: Mapping[str, Line],
    form: str = ".2f",
    limit: float | None = None,
    x_axis: Mapping[str, Any] | None = None,
    y_axis: Mapping[str, Any] | None = None,
    order: Sequence[str] = (),
    marks: Sequence[Mark] = (),
    colors: Sequence[str] = COLORS,
) -> list[Chart]:
    """A chart of lines, by default over time; or none, if nothing is defined.

    A line's look goes by its place in `order`, so that it keeps its color while others come and go.
    """
    values = [y for line in series.values() for y in line.y if y is not None]
    if not values:
        return []
    legend = _keys(series, order, colors)
    data = [_band(series[key.name], key.color) for key in legend if series[key.name].bounds]
    data += [_trace(key, series[key.name]) for key in legend]
    y = _value_axis(values, form, limit) | dict(y_axis or {})
    layout = _layout({"fixedrange": False, **(x_axis or {"type": "date"})}, y)
    layout["hovermode"] = "closest" if any(line.labels for line in series.values()) else "x"
    if limit is not None:
        layout |= _limit_line(limit)
    if marks:
        legend += _add_marks(layout, marks, series.values())
    return [Chart(title, note, {"data": data, "layout": layout}, legend)]


def bars(
    title: str, note: str, names: Sequence[str], parts: Mapping[str, Sequence[float]], form: str
) -> Chart:
    """A bar for each name, whose parts are stacked."""
    legend = _keys(parts)
    places = list(range(len(names)))
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": _text(key.name),
            "x": list(parts[key.name]),
            "y": places,
            "marker": {"color": key.color},
            "hoverinfo": "x+name",
        }
        for key in legend
    ]
    x = {"tickformat": form.replace(".1%", ".1~%"), "hoverformat": form, "showgrid": True}
    y = {"tickvals": places, "ticktext": list(map(_text, names)), "autorange": "reversed", "showgrid": False}
    layout = _layout(x, y, 44 + 32 * len(names)) | {"barmode": "relative"}
    return Chart(
        title, note, {"data": data, "layout": layout | {"bargap": 0.4}}, legend if len(parts) > 1 else []
    )
