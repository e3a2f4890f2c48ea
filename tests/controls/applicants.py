"""Applicants whose groups differ in their controls, and a short way to their adjusted figures."""

import numpy as np
import pandas as pd

from streamfair import Monitor

REFERENCE = {"sex": "male"}


def applicants(n=3_000, ratio=1.0, seed=0):
    """Women have lower bands and scores, and `ratio` times the chances of men like them."""
    rng = np.random.default_rng(seed)
    female = rng.random(n) < 0.3
    band = rng.binomial(3, np.where(female, 0.35, 0.65))
    score, debt, age = rng.normal(-0.4 * female, 1, (3, n))
    chance = np.array([0.15, 0.35, 0.55, 0.8])[band] + 0.1 * np.tanh(score)
    return pd.DataFrame(
        {
            "sex": np.where(female, "female", "male"),
            "female": female.astype(float),
            "band": np.array(list("abcd"))[band],
            "score": score,
            "debt": debt,
            "age": age,
            "approved": (rng.random(n) < chance * np.where(female, ratio, 1)).astype(int),
            "price": 5 - 0.3 * band - 0.2 * score + 0.1 * female + rng.normal(0, 0.5, n),
            "weight": rng.lognormal(0, 0.6, n),
        }
    )


def fed(frame, controls, settings=None, **columns):
    """`columns` name more of the frame's, by their argument. The decision is there unless it is None."""
    monitor = Monitor(["sex"], controls=controls, **({"reference": REFERENCE} | (settings or {})))
    given = {name: frame[own] for name, own in ({"decision": "approved"} | columns).items() if own}
    monitor.update_many(groups=frame, controls=frame, **given)
    return monitor


def adjusted(frame, controls, settings=None, **columns):
    monitor = fed(frame, controls, {"false_alarm_chance": 0} | (settings or {}), **columns)
    return monitor.snapshot().results()["sex"].adjusted


def reasons(result):
    return [obstacle.reason for obstacle in result.obstacles]


def oversampled(n, ratio):
    """Every denial and one approval in ten, with about six people to a branch."""
    rng = np.random.default_rng(0)
    frame = applicants(n).assign(branch=rng.integers(n // 12, size=n))
    frame["approved"] = (rng.random(n) < np.where(frame.female, 0.6 * ratio, 0.6)).astype(int)
    frame["weight"] = np.where(frame.approved, 10, 1)
    return frame[rng.random(n) < 1 / frame.weight]


def with_cut_offs(n, ratio, passes):
    """Women are 0.7 deviations lower in three numbers. `passes` joins what two cut-offs say of a person."""
    rng = np.random.default_rng(3)
    frame = applicants(n)
    score, debt, age = rng.normal(-0.7 * frame.female, 1, (3, n))
    chance = np.where(passes(score > 0, debt > 0), 0.9, 0.05) * np.where(frame.female, ratio, 1)
    numbers = {"score": 700 + 60 * score, "debt": 0.35 - 0.08 * debt, "age": 45 + 10 * age}
    return frame.assign(**numbers, approved=rng.random(n) < chance)
