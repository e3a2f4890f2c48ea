"""The arguments and options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from streamfair.errors import InputError

if TYPE_CHECKING:
    from streamfair.config import ConnectorConfig
    from streamfair.events import Outcome

Texts = list[str] | None
File = Annotated[str, Argument(help="CSV, JSON Lines or Parquet, gzipped or not; - is standard input.")]
ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="The monitor's TOML config.")]
Groups = Annotated[Texts, Option("--group", metavar="COL", help="A protected attribute. Repeat for more.")]
Bins = Annotated[Texts, Option(metavar="COL=25,40", help="Cut a numeric attribute at these edges.")]
Label = Annotated[str | None, Option(metavar="COL", help="The true outcome.")]
LabelFavorable = Annotated[Texts, Option(metavar="V", help="A label that is good for the person.")]
LabelUnfavorable = Annotated[Texts, Option(metavar="V", help="Needed when the label has over two values.")]
Ignore = Annotated[Texts, Option(metavar="COL", help="A column that is not a feature, such as an id.")]
Encoding = Annotated[str | None, Option(help="The file's encoding, if not UTF-8.")]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where the file leaves it open.")
]
From = Annotated[
    datetime | None, Option("--from", formats=["%Y-%m-%d"], metavar="DATE", help="The first day.")
]
To = Annotated[
    datetime | None, Option("--to", formats=["%Y-%m-%d"], metavar="DATE", help="The last day, included.")
]
Listen = Annotated[str | None, Option(metavar="HOST:PORT", help="Where to serve the page and /metrics.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]


def file_source(path: str | Path, encoding: str | None, decimal: str | None) -> "ConnectorConfig":
    from streamfair.config import ConnectorConfig

    given = {"path": str(path), "encoding": encoding, "decimal": decimal}
    return ConnectorConfig("file", {key: value for key, value in given.items() if value is not None})


def outcome(
    flag: str, path: str | None, favorable: Texts, unfavorable: Texts, ignore: Texts = None
) -> "Outcome | None":
    """A decision or a label from the options `--FLAG`, and the favorable values that go with it."""
    from streamfair.events import Outcome

    named = "--favorable" if flag == "decision" else f"--{flag}-favorable"
    if bool(path) != bool(favorable) or (unfavorable and not path):
        raise InputError(f"--{flag} and {named} go together: the favorable outcome is never guessed.")
    if not path:
        return None
    others = tuple(unfavorable) if unfavorable else None
    return Outcome(
        path=path, favorable=tuple(favorable or ()), unfavorable=others, ignore=tuple(ignore or ())
    )


def pairs(flag: str, given: Texts, known: Texts = None) -> dict[str, str]:
    """The values of an option of the form NAME=VALUE."""
    found = {name: value for name, _, value in (item.partition("=") for item in given or ())}
    for name, value in found.items():
        if not value or (known is not None and name not in known):
            among = "" if known is None else f", where NAME is one of {', '.join(known)}"
            raise InputError(f"Write --{flag} as NAME=VALUE{among}.")
    return found


def attributes(names: Texts, bins: Texts = None, references: Texts = None) -> dict[str, Any]:
    from streamfair.events import Group
    from streamfair.settings import convert

    if not names:
        raise InputError("Name a protected attribute, as in --group sex.")
    edges, reference = pairs("bins", bins, names), pairs("reference", references, names)
    return {
        name: convert(
            {
                "path": name,
                "reference": reference.get(name),
                "bins": edges[name].split(",") if name in edges else (),
            },
            Group,
        )
        for name in names
    }
