"""The blocks that pages and the terminal's output are made of. A page escapes all their text."""

import base64
import hashlib
import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

UNDEFINED = "\N{EN DASH}"


@dataclass(frozen=True)
class Badge:
    """A status, or the state of an alert."""

    status: str
    text: str = ""


@dataclass(frozen=True)
class Figure:
    """A number in a table, with a fainter one beside it."""

    text: str
    aside: str = ""


@dataclass(frozen=True)
class Bar:
    """A value and its interval on a small scale inside a table. All are shares of the scale's length."""

    value: float
    low: float
    high: float
    limit: float | None
    status: str


@dataclass(frozen=True)
class Link:
    text: str
    href: str
    current: bool = False
    status: str | None = None


Cell = str | Badge | Figure | Bar | Link


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Key:
    """An entry in a chart's legend. `dashes` is as in SVG, and an upright key stands for a mark."""

    name: str
    color: str
    dashes: str = ""
    upright: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    figure: Mapping[str, Any]  # Plotly's data and layout
    legend: Sequence[Key]


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str = ""
    status: str | None = None


@dataclass(frozen=True)
class Tiles:
    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Text:
    text: str
    status: str | None = None  # makes it a banner


@dataclass(frozen=True)
class Opening:
    """The sentence that a page opens with, under the status of the whole."""

    text: str
    status: str
    label: str = ""  # in place of the status's name, on a page that applies no rule


@dataclass(frozen=True)
class Choices:
    """Rows of links, by the name of what they choose."""

    links: Mapping[str, Sequence[Link]]


Block = Table | Chart | Tiles | Text | Opening | Choices


@dataclass(frozen=True)
class Section:
    """On a wide page, neighboring charts stand side by side. A section that shows nothing is left out."""

    title: str
    blocks: Sequence[Block]

    @property
    def shows_anything(self) -> bool:
        return any(not isinstance(block, Table) or block.rows for block in self.blocks)


def number(value: float | None, form: str = ".3f") -> str:
    return UNDEFINED if value is None else format(value, form)


def span(bounds: Sequence[float | None] | None, form: str = ".3f") -> str:
    low, high = bounds or (None, None)
    if low is None:
        return "" if high is None else f"up to {high:{form}}"
    return f"{low:{form}} or more" if high is None else f"{low:{form}} to {high:{form}}"


def figure(value: float | None, form: str = ".3f", bounds: Sequence[float | None] | None = None) -> Figure:
    return Figure(number(value, form), "" if value is None else span(bounds, form))


@cache
def plotly_script() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _with_code(text: str) -> str:
    """Messages put commands and keys in backticks, for the terminal. This is their HTML."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


@cache
def _template() -> Any:
    from jinja2 import Environment, StrictUndefined

    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["kind"] = lambda block: type(block).__name__
    jinja.filters["with_code"] = _with_code
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return jinja.from_string(_asset("page.html"))


def _content_policy(scripts: Sequence[str], live: bool) -> str:
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    allowed = [f"'sha256-{digest}'" for digest in digests]
    directives = ["default-src 'none'", "base-uri 'none'", "img-src data:", "style-src 'unsafe-inline'"]
    if live:
        allowed.insert(0, "'self'")
        directives.append("connect-src 'self'")
    if allowed:
        directives.append(f"script-src {' '.join(allowed)}")
    return "; ".join(directives)


def render(
    kind: str, title: str, subtitle: str, sections: Sequence[Section], live: bool = False, charts: bool = True
) -> str:
    """A page that may load nothing from elsewhere, and run no script but its own.

    A live page gets Plotly from its server and keeps itself fresh. Say if it will never have `charts`.
    Any other page holds Plotly if it has some.
    """
    scripts = []
    if live:
        scripts = [_asset("charts.js"), _asset("live.js")]
    elif any(isinstance(block, Chart) for section in sections for block in section.blocks):
        scripts = [plotly_script(), _asset("charts.js")]
    page: str = _template().render(
        kind=kind,
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.shows_anything],
        live=live,
        charts=charts,
        policy=_content_policy(scripts, live),
        style=_asset("page.css"),
        scripts=scripts,
    )
    return page
