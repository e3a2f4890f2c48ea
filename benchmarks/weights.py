"""Weights and probable groups in simulation: bias, coverage, alerts and speed."""

import logging
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import streamfair
from benchmarks.harness import table
from streamfair import Monitor
from tests.support.populations import RACES, hourly_tables, population
from tests.support.streams import config_file, run

PARTS = {"looks", "others", "alerts", "speed"}  # Name some of them to run only those.
RATES = [0.6, 0.45, 0.52, 0.6, 0.5, 0.55]
ONE_LOOK = {
    "Weights, lognormal with sigma 0.5, 500 people": (500, RATES[:2], {"spread": 0.5}),
    "Weights, lognormal with sigma 1.5, 5,000 people": (5_000, RATES[:2], {"spread": 1.5}),
    "One approval in 10 sampled, 5,000 people": (5_000, RATES[:2], {"spread": 0, "kept_favorable": 0.1}),
    "Six sharp probabilities, 20,000 people": (20_000, RATES, {"vagueness": 0.3}),
    "Six probabilities like BISG's, 20,000 people": (20_000, RATES, {"vagueness": 1}),
    "Two probabilities like BISG's, 2,000 people": (2_000, RATES[:2], {"vagueness": 1}),
    "Two vague probabilities, 20,000 people": (20_000, RATES[:2], {"vagueness": 10}),
    "Two probabilities, rates of 6% and 4.5%, 20,000 people": (20_000, [0.06, 0.045], {"vagueness": 1}),
    "Two probabilities and weights, 20,000 people": (20_000, RATES[:2], {"vagueness": 1, "spread": 1}),
}
# By decision, the chance of a favorable label for `black` and for everyone else.
LABELS = {True: (0.95, 0.8), False: (0.1, 0.3)}
AMOUNT_SIGMA = 0.8
AMOUNT_RATIO = 1.5
STREAMS = {
    "No weights, known groups": (2, {}),
    "Weights, lognormal with sigma 0.5": (2, {"spread": 0.5}),
    "Weights, lognormal with sigma 1.5": (2, {"spread": 1.5}),
    "One approval in 10 sampled": (2, {"spread": 0, "kept_favorable": 0.1}),
    "Two sharp probabilities": (2, {"vagueness": 0.3}),
    "Two probabilities like BISG's": (2, {"vagueness": 1}),
    "Two vague probabilities": (2, {"vagueness": 10}),
    "Six probabilities like BISG's": (6, {"vagueness": 1}),
    "Counts, in tables of 1,000 people": (2, {"table": 1_000}),
}
HORIZON = 50_000  # events, for which the budget is 5% where false alarms are counted
CHANGE = 10_000  # fair events before a gap opens
PATIENCE = 190_000  # events after that


def monitor_for(people, **settings):
    probabilities = people.chances and {"race": list(people.chances)}
    return Monitor(["race"], probabilities=probabilities, **settings)


def one_look(name, n, rates, design, runs=1_000):
    rng = np.random.default_rng(0)
    truth = rates[1] / rates[0]
    found = []
    for _ in range(runs):
        people = population(rng, n, rates, **design)
        monitor = monitor_for(people, reference={"race": "white"}, false_alarm_chance=0)
        monitor.update_many(**people.columns())
        black = monitor.snapshot().results()["race"].groups["black"]
        bounds = [*black.interval("impact_ratio"), *black.interval("selection_rate")]
        found.append([black.impact_ratio, black["weighted_impact_ratio"], *bounds])
    ratio, weighted, low, high, rate_low, rate_high = np.array(found, float).T
    return [
        name,
        f"{ratio.mean() - truth:+.3f}",
        "" if np.isnan(weighted).all() else f"{weighted.mean() - truth:+.3f}",
        f"{np.mean((low <= truth) & ~(truth > high)):.1%}",
        f"{np.mean((rate_low <= rates[1]) & (rates[1] <= rate_high)):.1%}",
        f"{np.nanmedian(high - low):.3f}",
    ]


def true_figures(rate):
    hits = rate * LABELS[True][0]
    misses = (1 - rate) * LABELS[False][0]
    mean = np.exp(AMOUNT_SIGMA**2 / 2)
    return {
        "true_positive_rate": hits / (hits + misses),
        "false_positive_rate": (rate - hits) / (1 - hits - misses),
        "precision": hits / rate,
        "mean_amount": AMOUNT_RATIO * mean,
        "amount_difference": (AMOUNT_RATIO - 1) * mean,
    }


def other_figures(name, n, rates, design, runs=1_000):
    """How often the intervals of error rates and amounts hold the truth, among the samples that give one."""
    rng = np.random.default_rng(0)
    truths = true_figures(rates[1])
    covered = {measure: [] for measure in truths}
    for _ in range(runs):
        people = population(rng, n, rates, **design)
        is_black = people.group == "black"
        chance = np.where(
            people.decision, np.where(is_black, *LABELS[True]), np.where(is_black, *LABELS[False])
        )
        amount = rng.lognormal(0, AMOUNT_SIGMA, n) * np.where(is_black, AMOUNT_RATIO, 1)
        monitor = monitor_for(people, reference={"race": "white"}, false_alarm_chance=0)
        monitor.update_many(**people.columns(), label=rng.random(n) < chance, amount=amount)
        black = monitor.snapshot().results()["race"].groups["black"]
        for measure, truth in truths.items():
            low, high = np.array(black.interval(measure) or (None, None), float)
            if not np.isnan(low):
                covered[measure].append(low <= truth <= high)
    return [name, *(f"{np.mean(own):.1%}" if len(own) > runs / 2 else "" for own in covered.values())]


def first_alarm(rng, n, n_groups, rate, design, **budget):
    """The event of the first breach in a stream where `black` has this rate, and all others 0.6."""
    rates = [0.6, rate, *[0.6] * (n_groups - 2)]
    if size := design.get("table"):
        rows = hourly_tables(rng, size, [np.broadcast_to(own, n)[::size] for own in rates], n // size)
        monitor = Monitor(["race"], **budget)
        monitor.update_many(decision=rows.decision, groups=rows, count=rows.people, time=rows.time)
        return min(
            (own.at.event for own in monitor.drain_transitions() if own.alert.kind == "breach"),
            default=np.inf,
        )
    people = population(rng, n, rates, **design)
    monitor = monitor_for(people, **budget)
    for start in range(0, n, 25_000):
        monitor.update_many(**people.columns(slice(start, start + 25_000)))
        for change in monitor.drain_transitions():
            if change.alert.kind == "breach":
                return change.at.event
    return np.inf


def alerts(name, n_groups, design, runs=200):
    rng = np.random.default_rng(0)
    at_limit = [first_alarm(rng, HORIZON, n_groups, 0.48, design, per_events=HORIZON) for _ in range(runs)]
    delays = []
    for ratio in (0.6, 0.7):
        rate = np.repeat([0.6, 0.6 * ratio], [CHANGE, PATIENCE])
        delay = np.median([first_alarm(rng, len(rate), n_groups, rate, design) for _ in range(15)]) - CHANGE
        delays.append(f"{delay:,.0f}" if np.isfinite(delay) else f"over {PATIENCE:,}")
    return [name, f"{np.isfinite(at_limit).sum()} of {runs}", *delays]


def cpu_seconds(work):
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speeds(n=1_000_000):
    people = population(np.random.default_rng(0), n, RATES, vagueness=1, spread=1)
    frame = pd.DataFrame({"ok": people.decision, "race": people.group, "w": people.weight, **people.chances})
    frame = frame.round(4).assign(w=lambda own: own.w + 1e-4)

    def count(weighted, probable, **settings):
        monitor = Monitor(["race"], 10_000, probabilities={"race": RACES} if probable else None, **settings)
        groups = {"race": people.chances if probable else frame.race}
        monitor.update_many(
            decision=people.decision, groups=groups, weight=people.weight if weighted else None
        )
        monitor.snapshot()

    def audit(path, weighted, probable):
        groups = {"probabilities": {"race": RACES}} if probable else {"groups": "race"}
        streamfair.audit(path, decision="ok", favorable=True, weight="w" if weighted else None, **groups)

    def serve(path, weighted, probable):
        decision = {"path": "ok", "favorable": True}
        fields = {"time": None, "label": None, "decision": decision, "weight": "w" if weighted else None}
        race = {"probabilities": {name: name for name in RACES}} if probable else {"path": "race"}
        with tempfile.TemporaryDirectory() as own:
            run(config_file(Path(own), {"type": "file", "path": str(path)}, fields, groups={"race": race}))

    def row(name, work):
        plain, *others = (
            cpu_seconds(partial(work, *given)) for given in [(False, False), (True, False), (False, True)]
        )
        return [name, f"{n / plain:,.0f}", *(f"{n / own:,.0f} ({plain / own:.0%})" for own in others)]

    yield row("`update_many`", count)
    yield row("`update_many` with no alerts", partial(count, false_alarm_chance=0))
    with tempfile.TemporaryDirectory() as folder:
        parquet, csv, json = (Path(folder, name) for name in ("a.parquet", "a.csv", "a.jsonl"))
        frame.to_parquet(parquet)
        frame.to_csv(csv, index=False)
        frame.to_json(json, orient="records", lines=True)
        yield row("`audit` of Parquet", partial(audit, parquet))
        yield row("`audit` of CSV", partial(audit, csv))
        yield row("`run` on JSON Lines", partial(serve, json))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # A service logs its breaches.
    wanted = PARTS.intersection(sys.argv) or PARTS
    if "looks" in wanted:
        header = ["Data", "Bias", "Bias if weighted", "Ratio covered", "Rate covered", "Width"]
        table("One look, at a true ratio of 0.75", header, (one_look(n, *own) for n, own in ONE_LOOK.items()))
    if "others" in wanted:
        header = [
            "Data",
            "True positive rate",
            "False positive rate",
            "Precision",
            "Mean amount",
            "Difference",
        ]
        table("Coverage of other figures", header, (other_figures(n, *own) for n, own in ONE_LOOK.items()))
    if "alerts" in wanted:
        header = ["Data", "False alarms at 0.8", "Delay at 0.6", "Delay at 0.7"]
        table("Alerts", header, (alerts(name, *own) for name, own in STREAMS.items()))
    if "speed" in wanted:
        table("Events a CPU second", ["Counting", "Plain", "Weights", "Six probabilities"], speeds())
