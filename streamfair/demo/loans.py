"""A generated stream of loan decisions whose bias sets in midway, and a config that monitors it."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from streamfair.config import Config, parse_config

EVENTS = 40_000
FEATURES = ("applicant.income", "amount", "debt_ratio", "credit_years", "employment")
_CHUNK = 5_000
_RAMP = 1_500  # events, over which the bias grows to its full size
_JOBS = np.array(["salaried", "self-employed", "contract"])


def loan_events(
    n: int = EVENTS,
    *,
    bias_from: int | None = None,
    start: float = 1_704_067_200,
    interval: float = 1,
    seed: int = 0,
) -> Iterator[bytes]:
    """Loan decisions as JSON documents, `interval` seconds apart from the time `start`.

    Women and men repay equally often. From the event `bias_from`, by default the middle one, the lender's
    model marks women down, until they are approved at about 0.6 times the rate of men. Unlike a real
    lender's, the stream tells at once whether each applicant repays, or would have.

    >>> event = msgspec.json.decode(next(loan_events()))
    >>> event["decided_at"], list(event["applicant"]), list(event["outcome"])
    ('2024-01-01T00:00:00.000Z', ['sex', 'age', 'income'], ['status'])
    """
    rng, encode = np.random.default_rng(seed), msgspec.json.Encoder().encode
    bias_from = n // 2 if bias_from is None else bias_from
    for first in range(0, n, _CHUNK):
        number = np.arange(first, first + _CHUNK)
        female, job = rng.random(_CHUNK) < 0.45, rng.choice(len(_JOBS), _CHUNK, p=[0.65, 0.2, 0.15])
        income, amount, debt, history, misjudged = rng.standard_normal((5, _CHUNK))
        merit = 0.6 + 1.6 * income - amount - 0.7 * debt + 0.5 * history - 0.3 * job
        penalty = 1.25 * female * np.clip((number - bias_from) / _RAMP, 0, 1)
        score = np.round(1 / (1 + np.exp(penalty - merit - 0.6 * misjudged)), 3)
        milliseconds = np.round(1_000 * (start + interval * number)).astype("datetime64[ms]")
        columns = (
            number,
            np.datetime_as_string(milliseconds, timezone="UTC"),
            np.where(female, "female", "male"),
            rng.triangular(18, 35, 80, _CHUNK).astype(int),
            np.round(np.exp(10.8 + 0.4 * income), -2),
            np.round(np.exp(9.5 + 0.6 * amount), -2),
            np.round(1 / (1 + np.exp(1 - debt / 2)), 3),
            np.round(np.exp(1.8 + history / 2), 1),
            _JOBS[job],
            score,
            merit + rng.logistic(size=_CHUNK) > 0,
        )
        for i, when, sex, age, pay, asked, ratio, years, work, chance, repaid in zip(
            *(column[: n - first].tolist() for column in columns), strict=True
        ):
            yield encode(
                {
                    "application_id": f"{start:.0f}-{i}",  # a second stream is not the first one's duplicate
                    "decided_at": when,
                    "applicant": {"sex": sex, "age": age, "income": pay},
                    "amount": asked,
                    "debt_ratio": ratio,
                    "credit_years": years,
                    "employment": work,
                    "score": chance,
                    "outcome": {"status": "approved" if chance > 0.5 else "denied"},
                    "repaid": repaid,
                }
            )


def loan_config(folder: Path) -> Config:
    """A monitor of `loans.jsonl` in a folder, with the default learner in shadow and its state beside it."""
    table = {
        "name": "loans",
        "source": {"type": "file", "path": str(folder / "loans.jsonl")},
        "fields": {
            "id": "application_id",
            "time": "decided_at",
            "decision": {"path": "outcome.status", "favorable": "approved", "unfavorable": "denied"},
            "score": "score",
            "label": {"path": "repaid", "favorable": True, "unfavorable": False},
            "context": ["employment", "applicant.income", "amount", "debt_ratio"],
        },
        "groups": {"sex": {"path": "applicant.sex"}, "age": {"path": "applicant.age", "bins": [30, 62]}},
        "windows": [5_000, "7d"],
        "learner": {"group": "sex", "features": FEATURES},
        "state": {"path": str(folder / "loans.state")},
    }
    return parse_config(table)
