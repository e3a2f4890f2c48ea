"""False alarms and delays of the alerts on simulated streams, beside two common rules, and COMPAS by race.

Every run is seeded, so the figures do not depend on the machine.
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.harness import data_folder, table
from streamfair import Monitor, Rule
from streamfair.alerts import Breach, Drift
from streamfair.metrics import FOUR_FIFTHS, intervals

WINDOW, EVERY = 10_000, 500  # the common rules recheck the last WINDOW events after EVERY more
BEFORE = 50_000  # events at parity before a fall
SPLIT = [0.8, 0.2]
DENIALS = Rule("denials", "unfavorable_rate", ratio=0.8)


def stream(rng, n, shares, rates):
    group = np.searchsorted(np.cumsum(shares)[:-1], rng.random(n))
    return group, rng.random(n) < np.take(rates, group)


def drifting(rng, n):
    """A ratio of 0.8 while the base rate swings from 10% to 50%, and the small group from 35% to 5%."""
    wave = np.sin(np.arange(n) / 8_000)
    group = (rng.random(n) < 0.2 - 0.15 * wave).astype(np.intp)
    return group, rng.random(n) < (0.3 + 0.2 * wave) * np.where(group, 0.8, 1)


def watch(group, decision, rule=FOUR_FIFTHS):
    """The events at which alerts changed, by kind of alert and of change."""
    monitor = Monitor(["group"], rules=[rule])
    monitor.update_many(decision=decision, groups={"group": group})
    changes = monitor.drain_transitions()
    return {
        (kind, state): np.array([c.at.event for c in changes if type(c.alert) is kind and c.state == state])
        for kind in (Breach, Drift)
        for state in ("firing", "resolved")
    }


def common_rules(group, decision):
    """The events at which a window's ratio, and its whole 95% interval, are under 0.8."""
    n_groups = group.max() + 1
    cells = (np.arange(len(group)) // EVERY * n_groups + group) * 2 + decision
    totals = (
        np.bincount(cells, minlength=len(group) // EVERY * n_groups * 2).reshape(-1, n_groups, 2).cumsum(0)
    )
    window = totals[WINDOW // EVERY :] - totals[: -WINDOW // EVERY]
    hits, n = window[..., 1], window.sum(2)
    top = np.arange(len(n))[:, None], (hits / n).argmax(1, keepdims=True)
    ratio = intervals.ratio(hits, n, hits[top], n[top], intervals.critical_value())
    return [
        WINDOW + EVERY * (1 + np.flatnonzero((bound < 0.8).any(1))) for bound in (ratio.value, ratio.high)
    ]


def false_alarms(runs):
    n = 1_000_000
    for name, make in {
        "Two groups": lambda rng: stream(rng, n, SPLIT, [0.3, 0.24]),
        "Drifting base rates and shares": lambda rng: drifting(rng, n),
        "12 groups, 11 of them at the limit": lambda rng: stream(rng, n, [1 / 12] * 12, [0.3] + [0.24] * 11),
    }.items():
        alarmed = []
        for seed in range(runs):
            events = make(np.random.default_rng(seed))
            ours = watch(*events)
            alarms = [ours[Breach, "firing"], ours[Drift, "firing"], *common_rules(*events)]
            alarmed.append([len(found) > 0 for found in alarms])
        yield name, *(f"{share:.1%}" for share in np.mean(alarmed, 0))


def median_wait(runs, start):
    wait = np.median([min(events[events > start], default=np.inf) - start for events in runs])
    return f"{wait:,.0f}" if np.isfinite(wait) else "none"


def fall(runs, shares, rate, fallen, lasting, rule=FOUR_FIFTHS):
    """The last group's rate falls for a while. Returns the runs' alerts and the common rules' alarms."""
    fair = [rate] * len(shares)
    phases = [(BEFORE, fair), (lasting, [*fair[:-1], fallen]), (min(lasting, 100_000), fair)]
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        events = np.hstack([stream(rng, n, shares, rates) for n, rates in phases])
        yield watch(events[0], events[1] > 0, rule), *common_rules(*events)


def delays(runs):
    for name, *setting in [
        ("Ratio 0.6", runs, SPLIT, 0.3, 0.18, 30_000),
        ("Ratio 0.4", runs, SPLIT, 0.3, 0.12, 30_000),
        ("Ratio 0.4 for 500,000 events", runs // 4, SPLIT, 0.3, 0.12, 500_000),
        ("Ratio 0.85, inside the limit", runs // 4, SPLIT, 0.3, 0.255, 100_000),
        ("Ratio 0.4, selection rate 2%", runs // 4, SPLIT, 0.02, 0.008, 150_000),
        ("Ratio 0.4, a group of 2%", runs // 4, [0.98, 0.02], 0.3, 0.12, 100_000),
        ("Ratio 0.4, one of 12 equal groups", runs // 4, [1 / 12] * 12, 0.3, 0.12, 40_000),
        ("Denials 2% to 6%, by a rule on denials", runs // 4, SPLIT, 0.98, 0.94, 100_000, DENIALS),
    ]:
        ours, *others = zip(*fall(*setting), strict=True)
        yield (
            name,
            setting[0],
            median_wait([run[Breach, "firing"] for run in ours], BEFORE),
            median_wait([run[Breach, "resolved"] for run in ours], BEFORE + setting[4]),
            median_wait([run[Drift, "firing"] for run in ours], BEFORE),
            *(median_wait(other, BEFORE) for other in others),
        )


def compas(runs):
    frame = pd.read_parquet(data_folder() / "compas.parquet")

    def fired(race):
        monitor = Monitor(["race"])
        monitor.update_many(decision=frame.decile_score < 5, groups={"race": race})
        return monitor.drain_transitions()

    yield "As recorded", "; ".join(f"at {change.at}: {change.alert}" for change in fired(frame.race))
    shuffled = sum(bool(fired(frame.race.sample(frac=1, random_state=seed))) for seed in range(runs))
    yield "Shuffled", f"{shuffled} of {runs} runs"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_known_args()[0].runs
    others = ["Window threshold", "Repeated interval"]
    table("COMPAS in screening order, a score under 5 being favorable", ["Race", "Alerts"], compas(runs))
    header = ["Fall from parity", "Runs", "Breach", "Resolved after parity returns", "Drift", *others]
    table("Median delay in events", header, delays(runs))
    title = f"Runs with a false alarm in a million events at a true ratio of 0.8, of {runs}"
    table(title, ["Stream", "Breach", "Drift", *others], false_alarms(runs))


if __name__ == "__main__":
    main()
