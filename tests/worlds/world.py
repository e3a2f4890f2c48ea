"""Small generated worlds of decisions, with the mess that real ones have, and their truth in pandas.

A row has what a user's file would hold (`id`, `at`, `sex`, `status`, `repaid`, `score`, `price`), and beside
it what that means (`time`, `group`, `favorable`, `label`, `number`, `amount`). Only the truth reads the
second kind.
"""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd

DAY = 86_400
START = 1_650_000_000
MAX_STRAYS = 20  # in a row
WRITTEN = ["id", "at", "sex", "status", "repaid", "score", "price"]
NON_ANSWERS = [
    "",
    "NA",
    "N/A",
    "(null)",
    "Unknown",
    "Sex Not Available",
    "Prefer not to say",
    "Declined",
    "?",
]
MESSES = [
    *(
        "spellings",
        "non-answers",
        "mostly non-answers",
        "bad labels",
        "bad scores",
        "bad times",
        "missing ids",
    ),
    *("other decisions", "repeats", "stray times", "late labels"),
]
ORDERS = ["time", "time", "newest first", "shuffled", "by group", "by decision"]


@dataclass
class World:
    rng: np.random.Generator
    messes: set[str]
    order: str
    days: float
    rows: pd.DataFrame  # in the file's order
    labels: pd.DataFrame | None  # where they come from a file of their own

    def counted(self, by_time):
        """The decisions that count. An id's first is its earliest, or else the first in the file."""
        rows = self.rows[self.rows.favorable.notna()]
        rows = rows.sort_values("time", kind="stable") if by_time else rows
        return rows[(rows.id == "") | ~rows.id.duplicated()]


def truth(counted):
    """By group: the decisions, those favorable and those labeled, the true positives and the mean score."""
    return {
        group: (
            len(own),
            own.favorable.sum(),
            own.label.count(),
            ((own.label == 1) & (own.favorable == 1)).sum(),
            round(own.number.mean(), 6) if own.number.count() else None,
        )
        for group, own in counted.groupby("group")
    }


def make_world(seed):
    rng = np.random.default_rng(seed)
    messes = {mess for mess in MESSES if rng.random() < (0.1 if mess.startswith("mostly") else 0.45)}
    order, days = rng.choice(ORDERS), rng.choice([0.5, 20, 80, 300])
    rows = _tidy(rng, int(rng.integers(250, 700)), days)
    _spoil_groups(rng, rows, messes)
    _spoil_fields(rng, rows, messes)
    labels = _late_labels(rng, rows, messes) if "late labels" in messes else None
    if "repeats" in messes:
        rows = pd.concat([rows, _repeats(rng, rows, days)], ignore_index=True)
    rows = _arranged(rng, rows, order)
    if "stray times" in messes:
        _add_strays(rng, rows)
    return World(rng, messes, order, days, rows, labels)


def _tidy(rng, n, days):
    groups = rng.choice(["female", "male", "non-binary", "hōkū"][: rng.integers(2, 5)], n)
    rates = dict(zip(sorted(set(groups)), rng.uniform(0.15, 0.85, 4), strict=False))
    favorable, label = rng.random(n) < [rates[group] for group in groups], rng.random(n) < 0.6
    number = rng.integers(1, 1_000, n) / 1_000
    return pd.DataFrame(
        {
            "id": [f"{i:05}" for i in rng.permutation(n)],
            "time": START + np.sort(rng.choice(int(days * DAY / 2), n, replace=False)) * 2.0,
            "bad_time": None,
            "sex": groups,
            "group": groups,
            "status": np.where(favorable, "approved", "denied"),
            "favorable": favorable.astype(float),
            "repaid": np.where(label, "yes", "no"),
            "label": label.astype(float),
            "score": number.astype(str),
            "number": number,
            "price": np.select(
                [number < 0.05, number < 0.1], ["", "Exempt"], [f"${5e3 * x:,.0f}" for x in number]
            ),
            "amount": np.where(number < 0.1, np.nan, (5e3 * number).round()),
        }
    )


def _spoil(rng, rows, share, column, written, **meanings):
    chosen = rng.random(len(rows)) < share
    rows.loc[chosen, column] = rng.choice(written, chosen.sum())
    for name, meaning in meanings.items():
        rows.loc[chosen, name] = meaning


def _spoil_groups(rng, rows, messes):
    if "spellings" in messes:
        styles = [str, str, str.upper, str.title, "{} ".format]
        for column in ("sex", "status", "repaid"):
            rows[column] = [styles[rng.integers(len(styles))](value) for value in rows[column]]
    if "non-answers" in messes:
        _spoil(rng, rows, 0.2, "sex", NON_ANSWERS, group=None)
    if "mostly non-answers" in messes:
        _spoil(rng, rows, 0.7, "sex", NON_ANSWERS, group=None)


def _spoil_fields(rng, rows, messes):
    if "bad labels" in messes:
        _spoil(rng, rows, 0.25, "repaid", ["", "NA", "not funded", "pending"], label=np.nan)
    if "bad scores" in messes:
        _spoil(rng, rows, 0.1, "score", ["", "NaN", "error", "inf"], number=np.nan)
    if "bad times" in messes:
        _spoil(rng, rows, 0.04, "bad_time", ["", "never", "0", "2999-01-01T00:00:00Z"], time=np.nan)
    if "missing ids" in messes:
        _spoil(rng, rows, 0.04, "id", [""])
    if "other decisions" in messes:
        _spoil(rng, rows, 0.15, "status", ["withdrawn", "referred", ""], favorable=np.nan)


def _late_labels(rng, rows, messes):
    """Move the labels to a file of their own, up to a month later. A decision without an id gets none."""
    labeled = rows[(rows.id != "") & rows.time.notna() & (rng.random(len(rows)) < 0.8)]
    rows.loc[~rows.index.isin(labeled.index), "label"] = np.nan
    labels = labeled.assign(time=labeled.time + rng.integers(-600, 30 * DAY, len(labeled)))
    labels = pd.concat([labels, labels.sample(frac=0.1, random_state=rng)], ignore_index=True)
    labels = _arranged(rng, labels, rng.choice(["time", "time", "newest first", "shuffled"]))
    if "stray times" in messes:
        _add_strays(rng, labels)
    return labels


def _repeats(rng, rows, days):
    """Rows that are sent again later under their id, some of them with the decision overturned."""
    again = rows[(rows.id != "") & rows.time.notna() & rows.favorable.notna()].sample(
        frac=0.3, random_state=rng
    )
    again = again.assign(
        time=again.time + 1 + 2 * rng.integers(int(min(days, 80) * DAY / 2), size=len(again))
    )
    _spoil(rng, again, 0.3, "status", ["approved"], favorable=1.0)
    return again[again.time < rows.time.max()]


def _arranged(rng, rows, order):
    rows = rows.iloc[np.argsort(rows.time.ffill().bfill().to_numpy(), kind="stable")]
    if order == "newest first":
        rows = rows[::-1]
    elif order == "shuffled":
        rows = rows.sample(frac=1, random_state=rng)
    elif order != "time":
        rows = rows.sort_values("sex" if order == "by group" else "status", kind="stable")
    return rows.reset_index(drop=True)


def _add_strays(rng, rows):
    """Stamp a run of rows with today's date, or with one from a clock that is hours ahead."""
    start = rng.integers(max(len(rows) - 120, 1))
    run = rows.index.isin(range(start, start + rng.choice([1, 3, MAX_STRAYS])))
    alone = ~rows.id.duplicated(keep=False) & rows.time.notna()
    rows.loc[run & alone, "time"] = int(time.time()) + rng.choice([0, 14 * 3_600])
