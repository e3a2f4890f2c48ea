"""`streamfair init`: draft a config from a sample."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamfair.cli import console, options
from streamfair.errors import InputError

_FEW = 12  # distinct values, up to which a field may be an outcome and its values are quoted
_NAMES = {
    "id": "id|uuid|key",
    "time": "time|timestamp|date|at|ts",
    "label": "label|truth|actual|target|repaid|default(ed)?|recid|y",
    "decision": "decision|status|outcome|approved|prediction|predicted|result|hired|selected",
    "score": "score|probability|proba|risk",
    "group": "sex|gender|race|ethnicity|age|religion|disability|nationality|marital|veteran",
}


def init(
    file: Annotated[str | None, Argument(help="A sample file.")] = None,
    bootstrap_servers: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Sample a topic instead.")
    ] = None,
    topic: Annotated[str | None, Option(help="The topic of decisions.")] = None,
    settings: Annotated[
        options.Texts,
        Option(
            "--set", metavar="KEY=VALUE", help="Another key of [source], as in 'sasl_password=${PASSWORD}'."
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Write the draft here instead of printing it.")] = None,
) -> None:
    """Draft a commented config from a file or a topic."""
    from streamfair.config import ConnectorConfig
    from streamfair.config.loading import expand
    from streamfair.offline.sampling import sample

    if bool(file) == bool(bootstrap_servers or topic) or bool(bootstrap_servers) != bool(topic):
        raise InputError("Give either a FILE, or --bootstrap-servers and --topic.")
    if out and out.exists():
        raise InputError(f"{out} exists. Move it away, or choose another name.")
    console.start_log()
    kafka = {"type": "kafka", "bootstrap_servers": bootstrap_servers, "topic": topic}
    source = ({"type": "file", "path": file} if file else kafka) | options.pairs("set", settings)
    own = expand(source)
    columns = sample(ConnectorConfig(own.pop("type"), own))
    if not any(columns.values()):
        raise InputError("The sample holds no events. For Avro, add --set schema_registry=URL.")
    for key, value in source.items():
        if key.endswith("password") and "${" not in str(value):
            source[key] = f"${{{key.upper()}}}"  # a secret never goes into the draft
    if file and file != "-":
        source["path"] = os.path.relpath(file, out.parent) if out else str(Path(file).resolve())
    text = _draft(re.sub(r"\W+", "_", topic or Path(file or "").name.split(".")[0])[:100], source, columns)
    console.write(out, text) if out else print(text, end="")
    console.note("Fill in the favorable values, then try it with `streamfair check`.")


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def _draft(name: str, source: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]) -> str:
    import numpy as np

    from streamfair._columns.values import display_text
    from streamfair.events import timestamps, values

    seen = {path: Counter(filter(None, map(display_text, column))) for path, column in columns.items()}
    free = [path for path in seen if seen[path]]

    def take(role: str, fits: Callable[[str], Any]) -> str | None:
        """The first free field with a word of the role in its name."""
        for path in free:
            words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.rpartition(".")[2])
            if any(re.fullmatch(_NAMES[role], word.lower()) for word in words) and fits(path):
                free.remove(path)
                return path
        return None

    def numeric(path: str) -> bool:
        return bool(np.isfinite(values.numbers(list(seen[path]))).mean() > 0.9)

    def few(path: str) -> bool:
        return len(seen[path]) <= _FEW

    def listing(path: str) -> str:
        return ", ".join(f"{_toml(value)} ({n})" for value, n in seen[path].most_common(_FEW))

    def describe(path: str) -> str:
        repeats = len(seen[path]) <= min(_FEW, seen[path].total() / 2)
        return listing(path) if repeats else "numbers" if numeric(path) else "text"

    def field(key: str, path: str | None, why: str) -> str:
        return f"{key} = {_toml(path)}  # {why}" if path else f'# {key} = "path"  # {why}'

    def outcome(key: str, path: str | None) -> str:
        line = f"{key} = {{ path = {_toml(path or 'path')}, favorable = [], unfavorable = [] }}"
        return f"# Seen in {_toml(path)}: {listing(path)}\n{line}" if path else f"# {line}"

    when = take("time", lambda path: (timestamps.times(list(seen[path]), "UTC") > 3e7).all())
    key = take("id", lambda path: len(seen[path]) > 0.9 * len(columns[path]))
    groups = list(iter(lambda: take("group", lambda path: numeric(path) or len(seen[path]) <= 50), None))
    label, decision = take("label", lambda path: len(seen[path]) <= 3), take("decision", few)
    score = take("score", numeric)
    lines = [
        "# Drafted from the names of the fields. Check each line: what is favorable is never guessed.",
        f"name = {_toml(name)}\n\n[source]",
        *(f"{setting} = {_toml(value)}" for setting, value in source.items()),
        "\n[fields]",
        field("id", key, "drops repeats, and joins late labels"),
        field("time", when, "else the record's timestamp"),
        "# Favorable means good for the person. Values in neither list are rejected, unless under `ignore`.",
        outcome("decision", decision),
        field("score", score, "or, for a decision: { path = ..., favorable_above = 0.5 }"),
        outcome("label", label),
    ]
    short = Counter(path.rpartition(".")[2] for path in groups)
    for path in groups:
        title = path.rpartition(".")[2] if short[path.rpartition(".")[2]] == 1 else path
        lines += [
            f"\n[groups.{title if title.isidentifier() and title.isascii() else _toml(title)}]",
            f"path = {_toml(path)}",
        ]
        binned = numeric(path) and not few(path)
        lines += ["bins = [25, 40, 62]  # each edge starts a group" if binned else f"# Seen: {listing(path)}"]
    if not groups:
        lines += [
            "\n# No field looks like a protected attribute. Name one:",
            "# [groups.sex]",
            '# path = "path"',
        ]
    lines += ["\n# The other fields:"]
    lines += [f"#   {_toml(path)}: {describe(path)}" for path in free[:200]]
    return "\n".join(lines) + "\n"
