"""Read a period back from the history. It is safe while the service runs."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from streamfair.columns import Array
from streamfair.engine.config import Config
from streamfair.engine.history import COLUMNS, merge_histograms, read_histogram
from streamfair.engine.meaning import fingerprint, reconcile
from streamfair.engine.results import Tables, by_outcome, by_reason, figures
from streamfair.engine.store import Store, explained
from streamfair.metrics import Counts
from streamfair.metrics.counts import RESERVED, WIDTH
from streamfair.times import day_range, to_date

_SUMS = ", ".join(f"total({column})" for column in COLUMNS)
_WITHIN = "WHERE day BETWEEN ? AND ?"


@dataclass(frozen=True)
class Period:
    """What was counted from one day to another, both included. Labels stand under their decision's day."""

    config: Config = field(repr=False)
    start: date | None
    end: date | None
    tables: Tables
    days: dict[tuple[str, str], dict[date, Counts]]  # by model and attribute, over all slices
    scores: dict[tuple[str, str], dict[str, Array]]  # the first model's histograms: slice, attribute; group
    tally: dict[str, int]  # of the source's records in the period: counted, duplicate, and each fault
    joins: dict[str, int]  # as in `View`, since the start
    alerts: list[dict[str, Any]]  # transitions, each with its model and slice
    gaps: list[dict[str, Any]]  # records that were lost and skipped, whenever that was
    offsets: dict[str, dict[int, int]]  # by source and partition, where reading has got to
    fingerprint: str  # of the config

    def to_dict(self) -> dict[str, Any]:
        counted = {"events": by_outcome(self.tally), "reasons": by_reason(self.tally), "breaches": []}
        return counted | figures(self.config, self.tables)


def read_period(config: Config, start: date | None = None, end: date | None = None) -> Period:
    within = day_range(start, end)
    path = config.state_path
    with explained(path), closing(Store(path, owner=False)) as store, store.transaction(write=False):
        state, query = store.load(), store.db.execute
        reconcile(state.get("meaning", {}), config)

        def counts(keys: str) -> dict[Any, Counts]:
            rows = query(f"SELECT {keys}, name, {_SUMS} FROM counts {_WITHIN} GROUP BY {keys}, name", within)
            return {key: _counts(list(group)) for key, group in groupby(sorted(rows), lambda row: row[:3])}

        tables: dict[tuple[str, str], dict[str, Counts]] = defaultdict(dict)
        for (model, part, attribute), table in counts("model, slice, attribute").items():
            tables[model, part][attribute] = table
        days: dict[tuple[str, str], dict[date, Counts]] = defaultdict(dict)
        for (model, attribute, day), table in counts("model, attribute, day").items():
            days[model, attribute][to_date(day)] = table
        pieces: dict[tuple[str, str, str], list[Array]] = defaultdict(list)
        for part, attribute, name, data in query(
            f"SELECT slice, attribute, name, data FROM scores {_WITHIN}", within
        ):
            held = pieces[part, attribute, name]
            held.append(read_histogram(data))
            if len(held) % 16 == 0 and sum(map(len, held)) > 200_000 + 4 * len(held[0]):
                held[:] = [merge_histograms(held)]
        scores: dict[tuple[str, str], dict[str, Array]] = defaultdict(dict)
        for (part, attribute, name), held in pieces.items():
            scores[part, attribute][name] = merge_histograms(held)
        alerts = query(f"SELECT body FROM journal {_WITHIN} AND kind = 'alert' ORDER BY rowid", within)
        return Period(
            config,
            start,
            end,
            dict(tables),
            dict(days),
            dict(scores),
            tally=dict(query(f"SELECT name, sum(n) FROM tallies {_WITHIN} GROUP BY name", within)),
            joins=state.get("joins", {}),
            alerts=[msgspec.json.decode(body) for (body,) in alerts],
            gaps=[
                msgspec.json.decode(body) for (body,) in query("SELECT body FROM journal WHERE kind = 'gap'")
            ],
            offsets={name: source["positions"] for name, source in state.get("sources", {}).items()},
            fingerprint=fingerprint(config),
        )


def _counts(rows: list[tuple[Any, ...]]) -> Counts:
    cells = dict.fromkeys(RESERVED, (0.0,) * WIDTH) | {row[3]: row[4:] for row in rows}
    return Counts(tuple(cells), np.array(list(cells.values())))
