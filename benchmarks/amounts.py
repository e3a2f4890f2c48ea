"""Amounts and funnels: how often intervals cover, false alarms and delays, and the cost of counting.

python -m benchmarks.amounts [coverage] [alerts] [speed]
"""

import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import command, table
from streamfair import Monitor, OutcomeMonitor, Rule, audit
from streamfair._columns.shares import PROBABLE as PLACEHOLDER
from streamfair.metrics import EventBatch, Policy
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.intervals import critical_value
from streamfair.metrics.rules import AmountPolicy
from streamfair.metrics.windows import Now, Times
from streamfair.monitor.attribute import Attribute
from streamfair.monitor.spec import MonitorSpec

SAMPLES = 1_000
STREAMS = 60
EVENTS = 30_000


class Shape(NamedTuple):
    draw: Callable
    mean: float
    deviation: float


def lognormal(sigma):
    mean = np.exp(sigma**2 / 2)
    return Shape(lambda rng, n: rng.lognormal(0, sigma, n), mean, mean * np.sqrt(np.expm1(sigma**2)))


SHAPES = {
    "Normal": Shape(lambda rng, n: rng.normal(10, 1, n), 10, 1),
    "Student's t, 3 degrees": Shape(lambda rng, n: 10 + rng.standard_t(3, n), 10, 3**0.5),
    "Lognormal, sigma 1": lognormal(1),
    "Lognormal, sigma 1.5": lognormal(1.5),
    "Pareto, index 2.5": Shape(lambda rng, n: 1 + rng.pareto(2.5, n), 5 / 3, (20 / 9) ** 0.5),
    "90% zeros": Shape(lambda rng, n: rng.exponential(1, n) * (rng.random(n) < 0.1), 0.1, 0.19**0.5),
}


POLICY = Policy(amount=AmountPolicy(), has_decisions=False)
KNOWN = MonitorSpec({"g": ("g",)}, policy=POLICY, declared={"g": ("a", "b")})
PROBABLE = MonitorSpec({"g": ("g",)}, policy=POLICY, probable={"g": ("a", "b")})
TIMES = Times(Now(0, 0), Now(0, 0))


def sample(rng, shape, sizes, design):
    """The counts of two groups, the first of which gets 0.8 of what the second does. Labels are zero."""
    n = sum(sizes)
    is_first = np.arange(n) < sizes[0]
    attribute = Attribute("g", PROBABLE if design == "probabilities" else KNOWN)
    amount = shape.draw(rng, n)
    weight = shares = None
    if design == "weights":  # The amounts above the mean are sampled a quarter as often.
        pool = shape.draw(rng, 3 * n)
        amount = pool[rng.random(3 * n) < np.where(pool > shape.mean, 0.25, 1)][:n]
        weight = np.where(amount > shape.mean, 4.0, 1.0)
    if design == "probabilities":
        chance = rng.beta(0.3, 0.3 * sizes[1] / sizes[0], n)
        is_first = rng.random(n) < chance
        shares = {"g": np.column_stack([chance, 1 - chance])}
        rows = np.full(n, attribute.groups[PLACEHOLDER])
    else:
        rows = np.where(is_first, attribute.groups["a"], attribute.groups["b"])
    ones = np.ones(n, np.int8)
    amount = amount * np.where(is_first, 0.8, 1)
    batch = EventBatch(ones, ones, amount=amount, amount_label=np.zeros(n), weight=weight, shares=shares)
    attribute.add(batch, rows, TIMES)
    return attribute.counts("all", TIMES)


def covered(rng, shape, sizes, design):
    groups = Comparison("g", sample(rng, shape, sizes, design), POLICY, selective=False)
    amounts = groups.amounts
    z = critical_value()
    first = groups.row_of("a")
    pair = np.array([first]), np.array([groups.row_of("b")]), z
    pooled = shape.deviation * np.sqrt(np.average([0.64, 1], weights=sizes))
    estimates = [
        ([own[[first]] for own in amounts.means.bounds(z)], 0.8 * shape.mean),
        (amounts.difference(*pair), -0.2 * shape.mean),
        (amounts.ratio(*pair), 0.8),
        (amounts.standardized(*pair), -0.2 * shape.mean / pooled),
        ([own[[first]] for own in amounts.biases.bounds(z)], 0.8 * shape.mean),
        (amounts.bias_difference(*pair), -0.2 * shape.mean),
    ]
    return [not (truth < low[0] or truth > high[0]) for (_, low, high), truth in estimates]


def coverage():
    designs = [((30, 30), "plain"), ((30, 1_000), "plain"), ((500, 2_000), "plain")]
    designs += [((200, 1_000), "weights"), ((500, 2_000), "probabilities")]

    def rows():
        for name, shape in SHAPES.items():
            for sizes, design in designs:
                rng = np.random.default_rng(0)
                shares = np.mean([covered(rng, shape, sizes, design) for _ in range(SAMPLES)], axis=0)
                yield [name, f"{sizes[0]:,} and {sizes[1]:,}, {design}", *(f"{own:.1%}" for own in shares)]

    header = [
        "Amounts",
        "Groups",
        "Mean",
        "Difference",
        "Ratio",
        "Standardized",
        "Bias",
        "Difference in bias",
    ]
    table(f"Coverage of 95% intervals, in {SAMPLES:,} samples", header, rows())


def first_alarm(rng, shape, rule, gap, change_at=0):
    """The event of the first breach in a stream where a fifth of the people get `gap` deviations less."""
    is_first = rng.random(EVENTS) < 0.2
    shift = gap * shape.deviation * (is_first & (np.arange(EVENTS) >= change_at))
    monitor = Monitor(["g"], rules=[rule], per_events=EVENTS)
    monitor.update_many(amount=shape.draw(rng, EVENTS) - shift, groups={"g": is_first})
    raised = [own.at.event for own in monitor.drain_transitions() if own.alert.kind == "breach"]
    return min(raised, default=np.inf) - change_at


def alerts():
    def rows():
        for name, shape in SHAPES.items():
            rules = {
                "own units": Rule("limit", "mean_amount", difference=0.2 * shape.deviation),
                "standardized": Rule("limit", "standardized_amount", difference=0.2),
            }
            for scale, rule in rules.items():
                rng = np.random.default_rng(1)
                false = sum(np.isfinite(first_alarm(rng, shape, rule, 0.2)) for _ in range(STREAMS))
                delays = [
                    np.median([first_alarm(rng, shape, rule, gap, 10_000) for _ in range(15)])
                    for gap in (0.3, 0.5, 1)
                ]
                yield [
                    name,
                    scale,
                    f"{false} of {STREAMS}",
                    *(f"{own:,.0f}" if own < np.inf else "not in time" for own in delays),
                ]

    header = ["Amounts", "Limit", "False alarms at the limit", "Delay at 0.3", "At 0.5", "At 1"]
    table(f"Alerts at a limit of 0.2 deviations, with a budget of 5% in {EVENTS:,} events", header, rows())
    false = sum(np.isfinite(funnel_alarm(np.random.default_rng(seed), 0.8, 0.8)) for seed in range(STREAMS))
    delay = np.median([funnel_alarm(np.random.default_rng(seed), 1, 0.6) for seed in range(15)])
    header = ["False alarms with every stage at the limit", "Events at the stage until a ratio of 0.6 alarms"]
    table("A funnel of three stages", header, [[f"{false} of {STREAMS}", f"{delay:,.0f}"]])


def funnel_alarm(rng, others, second):
    """The same for a funnel, given the impact ratio of its second stage and that of the others."""
    is_first = rng.random(EVENTS) < 0.2
    ratios = {"one": others, "two": second, "three": others}
    outcomes = {name: rng.random(EVENTS) < 0.5 * np.where(is_first, own, 1) for name, own in ratios.items()}
    funnel = OutcomeMonitor(["g"], stages=list(ratios), per_events=EVENTS)
    funnel.update_many(outcomes=outcomes, groups={"g": is_first})
    changes = (own for monitor in funnel.values() for own in monitor.drain_transitions())
    return min((own.at.event for own in changes if own.alert.kind == "breach"), default=np.inf)


def spent():
    """Seconds, with those of child processes. `os.times` counts in hundredths, which is too coarse."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def processor_seconds(work):
    times = []
    for _ in range(3):
        start = spent()
        work()
        times.append(spent() - start)
    return min(times)


def speed(n=2_000_000):
    rng = np.random.default_rng(2)
    columns = {
        "g": pa.array(np.array(["a", "b", "c", "d", "e"])[rng.integers(5, size=n)]),
        "decision": rng.random(n) < 0.6,
        "amount": rng.lognormal(10, 0.5, n).round(2),
    }

    def many(chance, names):
        monitor = Monitor(["g"], 10_000, false_alarm_chance=chance)
        for start in range(0, n, 100_000):
            part = {name: column[start : start + 100_000] for name, column in columns.items()}
            monitor.update_many(groups={"g": part["g"]}, **{name: part[name] for name in names})
        monitor.snapshot()

    def audited(path, names):
        favorable = True if "decision" in names else None
        audit(path, groups="g", favorable=favorable, **{name: name for name in names})

    def commanded(path, names):
        options = {
            "decision": ["--decision", "decision", "--favorable", "true"],
            "amount": ["--amount", "amount"],
        }
        command(
            "streamfair", "audit", path, "--group", "g", *(word for name in names for word in options[name])
        )

    def row(way, work, given):
        cases = (["decision"], ["amount"], ["decision", "amount"])
        plain, *others = (processor_seconds(partial(work, given, names)) for names in cases)
        return [way, f"{n / plain:,.0f}", *(f"{n / own:,.0f} ({own / plain:.2f})" for own in others)]

    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table(columns), Path(folder, "in.parquet"))
        pyarrow.csv.write_csv(pa.table(columns), Path(folder, "in.csv"))
        rows = [
            row("The command, with its start, CSV", commanded, Path(folder, "in.csv")),
            row("`audit`, CSV", audited, Path(folder, "in.csv")),
            row("`audit`, Parquet", audited, Path(folder, "in.parquet")),
            row("`update_many`", many, 0.05),
            row("`update_many`, no alerts", many, 0),
        ]
    title = "Events in a second of processor time, and in brackets the time over that of decisions"
    table(title, ["Way", "Decisions", "Amounts", "Both"], rows)


if __name__ == "__main__":
    parts = [part for part in (coverage, alerts, speed) if part.__name__ in sys.argv]
    for part in parts or (coverage, alerts, speed):
        part()
