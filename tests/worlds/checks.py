"""Put a world through `audit`, `run` and `Monitor`. Each must give its truth, and say what it left out."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from streamfair import Monitor
from streamfair.cli import app
from streamfair.config import load_config
from streamfair.engine import Service
from tests.support.streams import config_file
from tests.worlds.formats import CLOCKS, FINISHED, GROWING, cells
from tests.worlds.world import DAY, START, WRITTEN, make_world, truth

FIELDS = {
    "id": "id",
    "time": "at",
    "score": "score",
    "amount": "price",
    "context": ["price"],
    "decision": {"path": "status", "favorable": "approved", "unfavorable": "denied", "ignore": "withdrawn"},
    "label": {"path": "repaid", "favorable": "yes", "unfavorable": "no"},
}


def check_world(seed, folder):
    for check in (check_audit, check_run, check_monitor):
        world = make_world(seed)
        (own := folder / check.__name__).mkdir()
        check(world, own)


def assert_figures(figures, counted, n_late=0):
    """The figures of the attribute, given the decisions that count. `n_late` labels may be left out."""
    found = {
        name.lower(): (g["n"], g["selected"], g["labeled"], g["true_positives"], g["mean_score"])
        for name, g in figures["groups"].items()
        if g["n"]
    }
    expected = truth(counted)
    assert found.keys() == expected.keys()
    for name, (n, selected, labeled, true_positives, mean_score) in expected.items():
        lacking = labeled - found[name][2]
        n_late -= lacking
        assert lacking >= 0 and n_late >= 0
        assert 0 <= true_positives - found[name][3] <= lacking
        assert (*found[name][:2], found[name][4]) == pytest.approx((n, selected, mean_score), abs=1e-6)
    means = {name.lower(): g["mean_amount"] for name, g in figures["groups"].items() if g["n_amounts"]}
    assert means == pytest.approx(counted.groupby("group").amount.mean().dropna().to_dict())
    unknown = counted[counted.group.isna()]
    listed = {name.lower(): n for name, n in figures["non_answers"].items()}
    assert figures["unknown"] == len(unknown)
    assert listed.items() >= Counter(unknown.sex[~unknown.sex.isin(["", "?"])].str.lower()).items()

    rates = counted.groupby("group").favorable.agg(["mean", "size"]).query("size >= 30")["mean"]
    ratio = rates.min() / rates.max() if len(rates) > 1 else None
    assert figures["demographic_parity_ratio"] == pytest.approx(ratio)
    if ratio is None or ratio < 0.799 or 2 * len(unknown) > len(counted):
        assert figures["status"] != "ok"


def assert_accounts(result, world, counted, damaged=0):
    """Every row is counted or has a reason, and so has every field that a counted row lacks."""
    rows = world.rows
    status = rows.status.str.strip().str.lower()
    assert result["events"] == {
        "read": len(rows) + damaged,
        "counted": len(counted),
        "duplicate": rows.favorable.count() - len(counted),
        "rejected": status.isin(["referred", ""]).sum() + damaged,
        "skipped": (status == "withdrawn").sum(),
    }
    aside = Counter(result["set_aside"])
    assert aside["bad_time"] + aside["future_time"] == counted.time.isna().sum()
    assert aside["bad_amount"] == (counted.price == "Exempt").sum()
    assert aside["missing_id"] == (counted.id == "").sum()
    assert aside["bad_score"] == (counted.number.isna() & (counted.score != "")).sum()
    if world.labels is None:
        assert aside["unknown_label"] == counted.repaid.isin(["not funded", "pending"]).sum()
    else:
        assert result["labels"]["read"] == len(world.labels)


def write_config(world, folder, options=None):
    labels = {}
    if world.labels is not None:
        write = FINISHED[world.rng.choice(list(GROWING))]
        write(cells(world.labels, ["id", "at", "repaid"], world.rng.choice(list(CLOCKS))), folder / "labels")
        labels = {"labels": {"type": "file", "path": "labels", "time": "at"}}
    source = {"type": "file", "path": "decisions.log"} | (options or {})
    return config_file(folder, source, FIELDS, groups={"sex": {"path": "sex"}}, **labels)


def check_audit(world, folder):
    """A finished file, in any format and order, in all and for a period."""
    rng, path = world.rng, folder / "decisions.log"
    options = FINISHED[rng.choice(list(FINISHED))](cells(world.rows, WRITTEN, rng.choice(list(CLOCKS))), path)
    config = write_config(world, folder, options)

    def audit(*words):
        words = ["audit", str(path), "--config", str(config), "--json", *words]
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    counted, result = world.counted(by_time=True), audit()
    assert_accounts(result, world, counted)
    assert_figures(result["attributes"]["sex"], counted)
    last_day = pd.Timestamp(START + 0.7 * world.days * DAY, unit="s").normalize()
    early = counted[counted.time < last_day.timestamp() + DAY]
    assert_figures(audit("--to", f"{last_day:%Y-%m-%d}")["attributes"]["sex"], early)


def check_run(world, folder):
    """A file that grows and is rotated, with damaged lines, under a service that is stopped and killed."""
    rng, path = world.rng, folder / "decisions.log"
    head, lines = GROWING[rng.choice(list(GROWING))](cells(world.rows, WRITTEN, rng.choice(list(CLOCKS))))
    damaged = int(rng.integers(3))
    for _ in range(damaged):
        lines.insert(rng.integers(10, len(lines)), "{broken\n")
    config = load_config(write_config(world, folder))
    # What comes after the service has caught up is matched only within the retention.
    may_pause = world.days < 90 or (world.order == "time" and world.labels is None)
    cuts = sorted(rng.integers(len(lines), size=rng.integers(4) if may_pause else 0))
    path.write_bytes(head.encode())
    for number, (start, end) in enumerate(pairwise([0, *cuts, len(lines)])):
        if start and rng.random() < 0.4:
            path.rename(f"{path}.{number}")
            path.write_bytes(head.encode())
        with path.open("ab") as file:
            file.write("".join(lines[start:end]).encode())
        with Service.open(config) as service:
            while service.step():
                if rng.random() < 0.5:
                    service.checkpoint()
            # Otherwise the last steps are lost, as in a crash. Until a row is saved, no file is known.
            if start == 0 or rng.random() < 0.7:
                service.checkpoint()
    with Service.open(config, follow=False) as service:
        snapshot = service.run()
    counted, result = world.counted(by_time=False), snapshot.to_dict()
    assert_figures(result["attributes"]["sex"], counted, n_late_labels(world, result))
    assert_accounts(result, world, counted, damaged)
    assert_context(snapshot.snapshots["production", ""].counts["all"]["sex"].sums, counted)
    if world.order == "time":
        assert_window(snapshot.snapshots["production", ""], counted)


def assert_context(sums, counted):
    """Each group's decisions, and the favorable ones, are in the cell of their price."""
    found = Counter()
    if table := sums.get("context:price"):
        for (group, _, value), (n, _, favorable, _) in zip(table.keys, table.values, strict=True):
            found.update(
                {
                    (group.lower(), value == "exempt", "n"): n,
                    (group.lower(), value == "exempt", "ok"): favorable,
                }
            )
    sizes = counted.groupby(["group", counted.price == "Exempt"]).favorable.agg(n="size", ok="sum")
    assert +found == +Counter(sizes.stack().to_dict())


def n_late_labels(world, result):
    """How many labels a service may leave unjoined, all of which it must show as such.

    In a label file that is out of order, one that bears a stray time can be past the retention both by
    that time and by the stream's.
    """
    if world.labels is None or world.days < 90:
        return 0
    is_stray = world.labels.time > START + 400 * DAY
    if world.order == "time" and world.labels.time[~is_stray].is_monotonic_increasing:
        return 0
    return min(is_stray.sum(), result["labels"]["waiting"] + result["labels"]["orphaned"])


def assert_window(snapshot, counted):
    """The last 30 days end at the last decision that is no stray, and hold 59 to 60 of their 60 parts."""
    times = counted.time[counted.time < START + 400 * DAY]
    figures = snapshot.attributes("30d")["sex"]
    n = figures["unknown"] + sum(group["n"] for group in figures["groups"].values())
    assert (times > times.max() - 29.5 * DAY).sum() <= n <= (times > times.max() - 30 * DAY).sum()


def check_monitor(world, folder):
    """Single events and batches, through a save and a merge."""
    rng, counted = world.rng, world.counted(by_time=False)
    monitor = Monitor(["sex"], "30d")
    for start, end in pairwise([0, *sorted(rng.integers(len(counted), size=3)), len(counted)]):
        part, way = counted[start:end], rng.choice(["one", "many", "merge"])
        columns = {
            "decision": part.favorable == 1,
            "label": part.label,
            "score": part.number,
            "amount": part.amount,
            "time": part.time,
        }
        if way == "one":
            for sex, event in zip(part.sex, pd.DataFrame(columns).to_dict("records"), strict=True):
                monitor.update(groups={"sex": sex}, **event)
        elif way == "many":
            monitor.update_many(groups={"sex": part.sex.astype("category")}, **columns)
        else:
            other = Monitor(["sex"], "30d")
            other.update_many(groups={"sex": np.array(part.sex, str)}, **columns)
            monitor.merge(other)
        monitor.save(folder / "saved")
        monitor = Monitor.load(folder / "saved")
    assert_figures(monitor.snapshot("all").to_dict()["attributes"]["sex"], counted)
    if world.order == "time":
        assert_window(monitor.snapshot(), counted)
