"""False alarms and delays of the alerts on simulated streams, beside two common rules, and COMPAS by race.

Every run is seeded, so the figures do not depend on the machine. Unless a row says otherwise, the settings
are the defaults, the groups split 80/20 and the large one is selected at 30%.
"""

import argparse
from datetime import date

import numpy as np
import pandas as pd

from benchmarks.harness import data_folder, table
from streamfair import Monitor
from streamfair.alerts import Accepted
from streamfair.config import PRODUCTION, parse_config
from streamfair.engine.monitor_set import UNSLICED, MonitorSet
from streamfair.events import Events
from streamfair.metrics import EventBatch, intervals
from streamfair.metrics.batch import NO_LABEL
from streamfair.monitor.spec import MonitorSpec
from streamfair.monitor.tracker import Tracker

MILLION = 1_000_000
WINDOW = 10_000  # the common rules recheck this many events
EVERY = 500  # after this many more
BEFORE = 50_000  # events at parity before a fall
SPLIT = [0.8, 0.2]
AT_THE_LIMIT = [0.3, 0.24]
ONE_TO_TWENTY = range(1, 21)
RUN_LENGTHS = [100, 101, 137, 250, 333, 500, 1_000, 1_037, 5_000]


def decide(rng, group, rates):
    return group, rng.random(len(group)) < np.take(rates, group)


def stream(rng, n, shares, rates):
    return decide(rng, np.searchsorted(np.cumsum(shares)[:-1], rng.random(n)), rates)


def phases(rng, shares, *parts):
    """A stream of several parts, each a number of events and the groups' rates."""
    group, decision = np.hstack([stream(rng, n, shares, rates) for n, rates in parts])
    return group, decision > 0


def drifting(rng, n):
    """A ratio of 0.8 while the base rate swings from 10% to 50%, and the small group from 35% to 5%."""
    wave = np.sin(np.arange(n) / 8_000)
    group = (rng.random(n) < 0.2 - 0.15 * wave).astype(np.intp)
    return group, rng.random(n) < (0.3 + 0.2 * wave) * np.where(group, 0.8, 1)


def in_runs(rng, n, length, rates):
    return decide(rng, np.arange(n) // length % 2, rates)


def repeated(rng, n, repeats, spread):
    """Persons at the limit, each with identical decisions that lie within `spread` events of each other.

    `repeats` is their number, or a range to draw it from.
    """
    counts = rng.choice(np.atleast_1d(repeats), int(1.02 * n / np.mean(repeats)))
    person = np.repeat(np.arange(len(counts)), counts)[:n]
    if spread:
        person = person[np.argsort(np.arange(len(person)) + spread * rng.random(len(person)))]
    n_persons = person.max() + 1
    group, decision = stream(rng, n_persons, SPLIT, AT_THE_LIMIT)
    return group[person], decision[person], rng.integers(1, 2**63, n_persons)[person]


def transitions(group, decision, **settings):
    monitor = Monitor(["group"], **settings)
    monitor.update_many(decision=decision, groups={"group": group})
    return monitor.drain_transitions()


def transitions_with_persons(group, decision, person_hash):
    """As `Monitor` would give them, without the time that hashing a million ids takes."""
    tracker = Tracker(MonitorSpec({"group": ("group",)}))
    batch = EventBatch(decision.view(np.int8), np.full(len(group), NO_LABEL, np.int8), person=person_hash)
    tracker.add(batch, {"group": group})
    return tracker.drain_transitions()


def events_of(changes, kind, state="firing", step=1):
    """The events at which alerts of one kind changed in one way."""
    alike = [change for change in changes if (change.alert.kind, change.state) == (kind, state)]
    return np.array([change.at.event for change in alike if getattr(change.alert, "step", 1) == step])


def common_rules(group, decision):
    """The events at which a window's ratio, and its whole 95% interval, are under 0.8."""
    n_groups = group.max() + 1
    cells = (np.arange(len(group)) // EVERY * n_groups + group) * 2 + decision
    totals = np.bincount(cells, minlength=len(group) // EVERY * n_groups * 2)
    totals = totals.reshape(-1, n_groups, 2).cumsum(0)
    window = totals[WINDOW // EVERY :] - totals[: -WINDOW // EVERY]
    hits = window[..., 1]
    n = window.sum(2)
    top = np.arange(len(n))[:, None], (hits / n).argmax(1, keepdims=True)
    ratio = intervals.ratio(hits, n, hits[top], n[top], intervals.critical_value())
    return [
        WINDOW + EVERY * (1 + np.flatnonzero((bound < 0.8).any(1))) for bound in (ratio.value, ratio.high)
    ]


def seeded(runs):
    return map(np.random.default_rng, range(runs))


def share(found):
    return f"{np.mean([bool(len(events)) for events in found]):.1%}"


def waits(found, start=0):
    return np.array([min(events[events > start], default=np.inf) - start for events in found])


def figure(wait):
    return f"{wait:,.0f}" if np.isfinite(wait) else "none"


def median_wait(found, start=0):
    return figure(np.median(waits(found, start)))


def within(found, bound, start=0):
    """The median and the longest wait, and how many of the runs kept to a bound."""
    own = waits(found, start)
    return figure(np.median(own)), figure(own.max()), f"{np.mean(own <= bound):.1%} within {bound:,}"


def false_alarms(runs):
    for name, make in {
        "Two groups": lambda rng: stream(rng, MILLION, SPLIT, AT_THE_LIMIT),
        "Drifting base rates and shares": lambda rng: drifting(rng, MILLION),
        "12 groups, 11 of them at the limit": lambda rng: stream(
            rng, MILLION, [1 / 12] * 12, [0.3] + [0.24] * 11
        ),
    }.items():
        found = []
        for rng in seeded(runs):
            events = make(rng)
            ours = transitions(*events)
            found.append([events_of(ours, "breach"), events_of(ours, "drift"), ours, *common_rules(*events)])
        yield name, *map(share, zip(*found, strict=True))


def untidy_false_alarms(runs):
    for length in (100, 1_000, 5_000):
        found = [transitions(*in_runs(rng, MILLION, length, AT_THE_LIMIT)) for rng in seeded(runs)]
        yield f"Alternating runs of {length:,}", share(found)
    by_group = np.repeat([0, 1], [800_000, 200_000])
    yield "Sorted by group", share(transitions(*decide(rng, by_group, AT_THE_LIMIT)) for rng in seeded(runs))
    unknowns = (stream(rng, MILLION, [0.56, 0.14, 0.3], [*AT_THE_LIMIT, 0.3]) for rng in seeded(runs))
    names = np.array([0, 1, np.nan])
    found = (events_of(transitions(names[group], decision), "blindness") for group, decision in unknowns)
    yield "A steady 30% of unknown groups, blindness only", share(found)


def repeat_false_alarms(runs):
    for name, repeats in {"2": 2, "5": 5, "20": 20, "1 to 20": ONE_TO_TWENTY}.items():
        found = (transitions(*repeated(rng, MILLION, repeats, 0)[:2]) for rng in seeded(runs))
        yield name, "back to back", "no", share(found)
    for name, repeats, where, spread in [
        ("1 to 20", ONE_TO_TWENTY, "back to back", 0),
        ("1 to 20", ONE_TO_TWENTY, "anywhere", 100 * MILLION),
    ]:
        found = (transitions_with_persons(*repeated(rng, MILLION, repeats, spread)) for rng in seeded(runs))
        yield name, where, "yes", share(found)


def delays(runs):
    for name, n_runs, shares, rate, fallen, lasting in [
        ("Ratio 0.6", runs, SPLIT, 0.3, 0.18, 30_000),
        ("Ratio 0.4", runs, SPLIT, 0.3, 0.12, 30_000),
        ("Ratio 0.4 for 500,000 events", runs // 4, SPLIT, 0.3, 0.12, 500_000),
        ("Ratio 0.85, inside the limit", runs // 4, SPLIT, 0.3, 0.255, 100_000),
        ("Ratio 0.4, selection rate 2%", runs // 4, SPLIT, 0.02, 0.008, 150_000),
        ("Ratio 0.4, a group of 2%", runs // 4, [0.98, 0.02], 0.3, 0.12, 100_000),
        ("Ratio 0.4, one of 12 equal groups", runs // 4, [1 / 12] * 12, 0.3, 0.12, 40_000),
        ("Denials 2% to 6%", runs // 4, SPLIT, 0.98, 0.94, 100_000),
    ]:
        fair = [rate] * len(shares)
        parts = [(BEFORE, fair), (lasting, [*fair[:-1], fallen]), (min(lasting, 100_000), fair)]
        ours = []
        others = []
        for rng in seeded(n_runs):
            events = phases(rng, shares, *parts)
            ours.append(transitions(*events))
            others.append(common_rules(*events))
        yield (
            name,
            n_runs,
            median_wait([events_of(run, "breach") for run in ours], BEFORE),
            median_wait([events_of(run, "breach", "resolved") for run in ours], BEFORE + lasting),
            median_wait([events_of(run, "drift") for run in ours], BEFORE),
            *(median_wait(other, BEFORE) for other in zip(*others, strict=True)),
        )


def breaches(streams, **settings):
    return [events_of(transitions(*events, **settings), "breach") for events in streams]


def run_delays(runs):
    for length in RUN_LENGTHS:
        bound = max(3 * length, 1_000)
        found = breaches(in_runs(rng, 3 * bound, length, [0.3, 0.06]) for rng in seeded(runs))
        yield f"Alternating runs of {length:,}", *within(found, bound)
    for name, order, sizes in [("large", [0, 1], [80_050, 20_000]), ("small", [1, 0], [20_050, 80_000])]:
        found = breaches(decide(rng, np.repeat(order, sizes), [0.3, 0.06]) for rng in seeded(runs))
        yield f"Sorted, {name} group first, from the second's start", *within(found, 1_000, sizes[0])


def by_version(rng, n_versions, rates):
    """The transitions of a service that is sliced by versions of 1,000 decisions, each with its slice."""
    fields = {"decision": {"path": "ok", "favorable": [True]}, "slice": "version"}
    tables = {"source": {"type": "file"}, "fields": fields, "groups": {"group": {"path": "group"}}}
    monitors = MonitorSet(parse_config({"name": "versions", "windows": [], **tables}), {}, None)
    group, decision = stream(rng, 1_000 * n_versions, SPLIT, rates)
    version = np.arange(len(group)) // 1_000
    columns = {
        "group:group": list(map(str, group)),
        "slice": list(map(str, version)),
        "decision": decision.view("i1"),
    }
    events = Events.of(columns)
    monitors.count(PRODUCTION, events.to_batch(), events)
    return [change for (_, name), change in monitors.drain_transitions() if name == UNSLICED]


def other_delays(runs):
    young = breaches(stream(rng, 30_000, SPLIT, [0.3, 0.18]) for rng in seeded(runs))
    yield "Ratio 0.6 from the first event", *within(young, 4_500)
    young = breaches(stream(rng, 400_000, SPLIT, [0.91, 0.8]) for rng in seeded(runs))
    yield "Denials of 20% against 9% from the first event", *within(young, 400_000)
    versions = [events_of(by_version(rng, 30, [0.3, 0.18]), "breach") for rng in seeded(runs)]
    yield "30 versions of 1,000 decisions at 0.6", *within(versions, 8_000)

    worse = [phases(rng, SPLIT, (100_000, [0.3, 0.216]), (100_000, [0.3, 0.126])) for rng in seeded(runs)]
    gap = Accepted(attribute="group", group=1, ratio=0.7, reason="Reviewed", until=date.max)
    for name, accepted in [("A breach", []), ("A gap accepted to 0.7", [gap])]:
        found = [events_of(transitions(*events, accepted=accepted), "breach", step=2) for events in worse]
        yield f"{name} falls from 0.72 to 0.42", *within(found, 20_000, 100_000)

    renamed = []
    for rng in seeded(runs):
        start = rng.integers(5_000, 10_000)
        group, decision = stream(rng, start + 5_000, SPLIT, [0.3, 0.3])
        changes = transitions(np.where(np.arange(len(group)) < start, group, np.nan), decision)
        renamed.append(events_of(changes, "blindness") - start)
    yield "The group's field is renamed", *within(renamed, 1_000)


def compas(runs):
    frame = pd.read_parquet(data_folder() / "compas.parquet")
    decision = frame.decile_score < 5
    changes = transitions(frame.race, decision)
    yield "As recorded", "; ".join(f"at {change.at}: {change.alert}" for change in changes)
    shuffled = [frame.race.sample(frac=1, random_state=seed).to_numpy() for seed in range(runs)]
    yield "Shuffled", share(transitions(race, decision) for race in shuffled)


COMMON = ["Window threshold", "Repeated interval"]
WAITS = ["Stream", "Median", "Longest", "Runs"]
# By name: the title, the header and what makes the rows.
TABLES = {
    "compas": ("COMPAS in screening order, a score under 5 being favorable", ["Race", "Alerts"], compas),
    "delays": (
        "Median delay in events",
        ["Fall from parity", "Runs", "Breach", "Resolved after parity returns", "Drift", *COMMON],
        delays,
    ),
    "runs": ("Events until a breach at a ratio of 0.2", WAITS, run_delays),
    "others": ("Events until an alert", WAITS, other_delays),
    "false": (
        "Runs with a false alarm in a million events at a true ratio of 0.8",
        ["Stream", "Breach", "Drift", "Any", *COMMON],
        false_alarms,
    ),
    "untidy": ("Runs with any false alarm, on untidy streams", ["Stream", "Any"], untidy_false_alarms),
    "repeats": (
        "Runs with any false alarm, by identical decisions a person",
        ["Decisions a person", "Spread", "With `person`", "Any"],
        repeat_false_alarms,
    ),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_known_args()[0]
    for name in arguments.tables:
        title, header, rows = TABLES[name]
        table(title, header, rows(arguments.runs))


if __name__ == "__main__":
    main()
