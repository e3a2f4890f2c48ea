"""Coverage of the adjusted intervals, false alarms and delays of the adjusted alerts, and what controls cost.

Every run is seeded, so only the speeds depend on the machine.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.harness import table
from streamfair import Monitor
from streamfair._columns.covariates import Covariate
from streamfair.metrics.batch import NO_LABEL, EventBatch
from streamfair.monitor.spec import MonitorSpec
from streamfair.monitor.tracker import Tracker

MILLION = 1_000_000
BEFORE = 50_000  # events at parity before a fall


def logistic(z):
    return 1 / (1 + np.exp(-z))


# Each world gives the controls of people who are in the smaller group or not, and the larger group's chances.
def four_strata(rng, small):
    band = rng.binomial(3, np.where(small, 0.3, 0.7))
    return {"band": band}, np.array([0.1, 0.3, 0.5, 0.8])[band]


def hidden_by_the_mix(rng, small):
    band = rng.binomial(3, np.where(small, 0.75, 0.4))
    return {"band": band}, np.array([0.1, 0.3, 0.5, 0.8])[band]


def thin_strata(rng, small):
    """Five decisions a branch, in a file of 2,000."""
    place = rng.beta(np.where(small, 1.5, 2.5), np.where(small, 2.5, 1.5))
    branch = (400 * place).astype(int)
    return {"branch": branch * 7919 % 400}, 0.1 + 0.8 * branch / 400


def one_steep_number(rng, small):
    score = rng.normal(700 - 70 * small, 60)
    return {"score": score}, logistic((score - 660) / 20)


def three_numbers(rng, small):
    score, debt, log_income = rng.normal(-0.5 * small, 1, (3, len(small)))
    controls = {"score": 700 + 60 * score, "debt": 0.35 - 0.08 * debt, "income": np.exp(11 + log_income / 2)}
    return controls, logistic(0.5 + score + 0.6 * debt + 0.4 * log_income)


def two_cut_offs(rng, small):
    """The score and the debt must both pass. The income and the age play no part."""
    score, debt, log_income, age = rng.normal(-0.5 * small, 1, (4, len(small)))
    controls = {"score": 700 + 60 * score, "debt": 0.35 - 0.08 * debt, "income": np.exp(11 + log_income / 2)}
    return controls | {"age": 45 + 10 * age}, np.where((score > -0.2) & (debt > -0.2), 0.9, 0.05)


def eight_categories(rng, small):
    levels = rng.binomial(3, np.where(small, 0.42, 0.5), (8, len(small)))
    controls = {f"c{place}": own for place, own in enumerate(levels)}
    return controls, logistic(0.4 * (levels.sum(0) - 12))


WORLDS = (four_strata, thin_strata, one_steep_number, three_numbers, two_cut_offs, eight_categories)


def draw(rng, world, n, ratio):
    """The smaller group has a fifth of the people, and `ratio` times the chances of their likes."""
    small = rng.random(n) < 0.2
    controls, chances = world(rng, small)
    decision = rng.random(n) < chances * np.where(small, ratio, 1)
    return {"decision": decision, "groups": {"g": np.where(small, "small", "large")}, "controls": controls}


def fed(events, **settings):
    monitor = Monitor(["g"], controls=list(events["controls"]), **settings)
    monitor.update_many(**events)
    return monitor


def as_prices(rng, events, world):
    """A skewed price that follows the chances, and is 0.1 higher for the smaller group."""
    small = events["groups"]["g"] == "small"
    controls, chances = world(rng, small)
    amount = 5 - chances + 0.1 * small + rng.lognormal(-1, 0.7, len(small))
    return {"amount": amount, "groups": events["groups"], "controls": controls}


def with_weights(rng, events):
    """The smaller group was sampled three times as often, and the weights vary besides."""
    small = events["groups"]["g"] == "small"
    return events | {"weight": np.where(small, 1, 3) * rng.lognormal(0, 0.5, len(small))}


def with_probabilities(rng, world, n, ratio, follows_group=True):
    """The true group is hidden. The controls follow it, or else another draw from the same probabilities."""
    chance = rng.beta(0.25, 0.75, n)
    small, twin = rng.random((2, n)) < chance
    controls, chances = world(rng, small if follows_group else twin)
    decision = rng.random(n) < chances * np.where(small, ratio, 1)
    return {
        "decision": decision,
        "groups": {"g": {"small": chance, "large": 1 - chance}},
        "controls": controls,
    }


def covered(make, figure, truth, runs, **settings):
    """How often the interval holds the truth, and for a ratio its median."""
    found = []
    for seed in range(runs):
        monitor = fed(
            make(np.random.default_rng(seed)), reference={"g": "large"}, false_alarm_chance=0, **settings
        )
        small = monitor.snapshot().results()["g"].adjusted.groups["small"]
        found.append([small[figure], *(small.interval(figure) or (None, None))])
    value, low, high = np.array(found, float).T
    median = f" ({np.nanmedian(value):.3f})" if figure == "impact_ratio" else ""
    return f"{np.mean((low <= truth) & ~(truth > high)):.1%}{median}"


def coverage(world, n, runs):
    return [
        name_of(world),
        covered(lambda rng: draw(rng, world, n, 1), "difference", 0, runs),
        covered(lambda rng: draw(rng, world, n, 0.8), "impact_ratio", 0.8, runs),
        covered(lambda rng: as_prices(rng, draw(rng, world, n, 1), world), "amount_difference", 0.1, runs),
        covered(lambda rng: with_weights(rng, draw(rng, world, n, 0.8)), "impact_ratio", 0.8, runs),
    ]


def probable_coverage(world, n, runs):
    def figure(name, truth, **design):
        make = partial(with_probabilities, world=world, n=n, **design)
        return covered(make, name, truth, runs, probabilities={"g": ["small", "large"]})

    return [
        name_of(world),
        f"{n:,}",
        figure("difference", 0, ratio=1),
        *(figure("impact_ratio", 0.8, ratio=0.8, follows_group=own) for own in (False, True)),
    ]


def alarms(monitor):
    changes = monitor.drain_transitions()
    return [own.at.event for own in changes if own.state == "firing" and own.alert.kind == "breach"]


def false_alarms(world, ratio, runs):
    """The alerts are fed alone, which takes half the time."""
    n_alarmed = 0
    for seed in range(runs):
        events = draw(np.random.default_rng(seed), world, MILLION, ratio)
        controls = {name: Covariate.read(own) for name, own in events["controls"].items()}
        tracker = Tracker(MonitorSpec({"g": ("g",)}, controls=tuple(controls)))
        batch = EventBatch(events["decision"].astype(np.int8), np.full(MILLION, NO_LABEL, np.int8))
        rows = tracker.attributes["g"].groups.rows_of(events["groups"]["g"] == "small")
        tracker.alerts.add(replace(batch, covariates=controls), {"g": rows})
        n_alarmed += bool(alarms(tracker))
    return f"{n_alarmed} of {runs}"


def delay(world, runs):
    """The median events from a fall to a ratio of 0.6 until the alarm."""
    delays = []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        monitor = fed(draw(rng, world, BEFORE, 1))
        monitor.update_many(**draw(rng, world, BEFORE, 0.6))
        delays.append(min(alarms(monitor), default=np.inf) - BEFORE)
    return f"{np.median(delays):,.0f}"


def speed(world):
    events = draw(np.random.default_rng(0), world, MILLION, 1)
    start = time.process_time()
    fed(events).snapshot().results()
    return f"{MILLION / (time.process_time() - start):,.0f}"


def name_of(world):
    return world.__name__.replace("_", " ").capitalize()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=400, help="for each figure of coverage")
    parser.add_argument("--runs", type=int, default=20, help="of a million events, for each count of alarms")
    asked, _ = parser.parse_known_args()
    if asked.files:
        table(
            "How often the 95% interval holds the truth",
            ["Controls", "Difference", "Ratio", "Amount", "Weighted"],
            [coverage(world, 2_000, asked.files) for world in WORLDS],
        )
        sizes = [(world, 2_000) for world in WORLDS] + [(four_strata, 20_000), (three_numbers, 20_000)]
        table(
            "The same with probable groups",
            ["Controls", "Decisions", "Difference", "Ratio, by probabilities", "Ratio, by group"],
            [probable_coverage(*own, asked.files) for own in sizes],
        )
    if asked.runs:
        table(
            "Adjusted alerts",
            ["Controls", "Alarms, no gap", "Alarms, at the limit", "Delay", "Events a second"],
            [
                [
                    name_of(world),
                    *(false_alarms(world, ratio, asked.runs) for ratio in (1, 0.8)),
                    *(delay(world, asked.runs), speed(world)),
                ]
                for world in (*WORLDS, hidden_by_the_mix)
            ],
        )
