"""The arguments and options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamfair.errors import InputError

if TYPE_CHECKING:
    from streamfair.offline.inputs import FileOptions

Texts = list[str] | None
File = Annotated[str, Argument(help="CSV, JSON, Parquet, Excel, ARFF or a Delta table; - is standard input.")]
ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="The monitor's TOML config.")]

Groups = Annotated[Texts, Option("--group", metavar="COL", help="A protected attribute. Repeat for more.")]
Bins = Annotated[Texts, Option(metavar="COL=25,40", help="Cut a numeric attribute at these edges.")]
Declare = Annotated[Texts, Option(metavar="COL=V", help="A real group that looks like a non-answer, as NA.")]
NonAnswer = Annotated[Texts, Option(metavar="COL=V", help="A value that means that there is no group.")]
Probabilities = Annotated[
    Texts, Option(metavar="NAME=COL,COL", help="An attribute as each group's probability, in a column each.")
]
MinGroupSize = Annotated[int | None, Option(min=1, help="Smaller groups are not compared. [default: 30]")]

Decision = Annotated[str | None, Option(metavar="COL", help="The decision.")]
Favorable = Annotated[Texts, Option(metavar="V", help="A decision that is good for the person.")]
Unfavorable = Annotated[Texts, Option(metavar="V", help="Needed when the decision has over two values.")]
LeaveOut = Annotated[Texts, Option(metavar="V", help="A value that is no decision, such as withdrawn.")]
FavorableBelow = Annotated[float | None, Option(metavar="X", help="Scores strictly below X are favorable.")]
FavorableAbove = Annotated[float | None, Option(metavar="X", help="Scores strictly above X are favorable.")]
Label = Annotated[str | None, Option(metavar="COL", help="The true outcome.")]
LabelFavorable = Annotated[Texts, Option(metavar="V", help="A label that is good for the person.")]
LabelUnfavorable = Annotated[Texts, Option(metavar="V", help="Needed when the label has over two values.")]
Ignore = Annotated[Texts, Option(metavar="COL", help="A column that is not a feature, such as an id.")]

Encoding = Annotated[str | None, Option(help="The file's encoding, if not UTF-8.")]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where the file leaves it open.")
]
Delimiter = Annotated[str | None, Option(metavar="CHAR", help="What separates the fields; or tab.")]
SkipRows = Annotated[int | None, Option(min=0, metavar="N", help="The rows to pass over at the top.")]
Columns = Annotated[Texts, Option(metavar="A,B,C", help="The columns' names, for a file without a header.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]

From = Annotated[
    datetime | None, Option("--from", formats=["%Y-%m-%d"], metavar="DATE", help="The first day.")
]
To = Annotated[
    datetime | None, Option("--to", formats=["%Y-%m-%d"], metavar="DATE", help="The last day, included.")
]
LocalLaw = Annotated[
    bool, Option("--local-law-144", help="Add New York City's tables for hiring tools to the HTML report.")
]
ExcludeSmall = Annotated[
    bool,
    Option("--exclude-under-2-percent", help="Leave such categories out of the Local Law 144 ratios."),
]
Listen = Annotated[str | None, Option(metavar="HOST:PORT", help="Where to serve the page and /metrics.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]


@contextmanager
def readable(file: str) -> Iterator[tuple[Path, str]]:
    """A path that can be read more than once, and what a page calls it."""
    from streamfair_connectors.files.source import as_file

    with as_file(file) as path:
        yield path, "standard input" if file == "-" else Path(file).name


def file_options(
    encoding: str | None,
    decimal: str | None,
    delimiter: str | None,
    skip_rows: int | None,
    columns: Texts,
    sheet: str | None,
) -> "FileOptions":
    return {
        "encoding": encoding,
        "decimal": decimal,
        "delimiter": delimiter,
        "skip_rows": skip_rows,
        "columns": [name.strip() for name in ",".join(columns).split(",")] if columns else None,
        "sheet": sheet,
    }


def lists(flag: str, given: Texts) -> dict[str, list[str]]:
    """By name, all the values of an option of the form NAME=VALUE."""
    found: dict[str, list[str]] = {}
    for item in given or ():
        name, _, value = item.partition("=")
        if not name or not value:
            raise InputError(f"Write {flag} as NAME=VALUE.")
        found.setdefault(name, []).append(value)
    return found


def pairs(flag: str, given: Texts) -> dict[str, str]:
    """The same, for an option that takes one value for each name."""
    found = lists(flag, given)
    for name, values in found.items():
        if len(values) > 1:
            raise InputError(f"{flag} is given twice for {name!r}. Give it once.")
    return {name: values[0] for name, values in found.items()}


def comma_lists(flag: str, given: Texts) -> dict[str, list[str]]:
    """The same, for an option of the form NAME=A,B,C."""
    return {name: [item.strip() for item in text.split(",")] for name, text in pairs(flag, given).items()}


def outcomes(given: Texts) -> dict[str, dict[str, list[str]]]:
    """By name, each outcome's column with its favorable values. With no name, the column's will do."""
    found: dict[str, dict[str, list[str]]] = {}
    for named, values in comma_lists("--outcome", given).items():
        name, _, column = named.partition(":")
        if name in found:
            raise InputError(f"Two outcomes are named {name!r}. Give each its own name.")
        found[name] = {column or name: values}
    return found


def edges(bins: Texts) -> dict[str, list[float]]:
    texts = pairs("--bins", bins)
    try:
        return {name: list(map(float, text.split(","))) for name, text in texts.items()}
    except ValueError:
        raise InputError("Write --bins with rising numbers, as in --bins age=25,40.") from None
