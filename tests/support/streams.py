"""Generated loan events, configs for them, and a naive count to compare with."""

import json
import random
import subprocess
import sys
from collections import Counter
from datetime import date

from streamfair.config import load_config
from streamfair.engine import Service

START = 1_700_000_000
COMMAND = [sys.executable, "-m", "streamfair"]
FIELDS = {
    "time": "at",
    "decision": {"path": "outcome.status", "favorable": ["approved"], "unfavorable": ["denied"]},
    "label": {"path": "repaid", "favorable": [True]},
}


def loans(n, seed=0, step=10):
    rng = random.Random(seed)
    for i in range(n):
        sex, income = rng.choice(["female", "male", "male"]), rng.gauss(0, 1)
        score = round(1 / (1 + 2.7 ** -(income + rng.gauss(0, 1))), 3)
        yield {
            "id": f"loan-{i}",
            "at": START + i * step,
            "applicant": {"person": f"person-{i // 2}", "sex": sex, "income": round(income, 2)},
            "job": rng.choice(["clerk", "cook", None]),
            "version": rng.choice(["1.1", "1.10"]),
            "score": score,
            "outcome": {"status": "approved" if score > 0.5 else "denied"},
            "repaid": income + rng.gauss(0, 1) > 0,
        }


def messy(n, seed=0):
    """Decisions with repeats and bad events, and labels that come early, late, twice, corrected or never."""
    rng, decisions, labels = random.Random(seed), [], []
    for event in loans(n, seed):
        repaid = event.pop("repaid")
        decisions.append(event)
        if rng.random() < 0.05:
            again = rng.choice(decisions[-50:])
            decisions.append(
                again | {"at": event["at"], "outcome": {"status": rng.choice(["approved", "denied"])}}
            )
        if rng.random() < 0.02:
            decisions.append(event | {"outcome": {"status": "refer"}})
        delay = rng.choice([-300, 5, 200, 3_000])
        for extra in range(rng.choice([0, 1, 1, 1, 2, 3])):
            value = repaid if rng.random() < 0.8 else rng.choice([True, False, None, "maybe"])
            labels.append({"id": event["id"], "at": event["at"] + delay + 250 * extra, "repaid": value})
    labels.append({"id": "no such loan", "at": START, "repaid": True})
    return decisions, sorted(labels, key=lambda label: label["at"])


def naive(decisions, labels=None):
    """By sex, the decisions and confusion cells. The first decision of an id stands, and its last label."""
    first = {}
    for event in decisions:
        if event["outcome"]["status"] in ("approved", "denied"):
            first.setdefault(event["id"], event)
    final = {
        e["id"]: e["repaid"]
        for e in (decisions if labels is None else labels)
        if e.get("repaid") in (True, False)
    }
    counts = Counter()
    for key, event in first.items():
        sex, approved = event["applicant"]["sex"], event["outcome"]["status"] == "approved"
        counts.update({(sex, "n"): 1, (sex, "selected"): approved})
        if key in final:
            counts[
                sex, f"{str(final[key] == approved).lower()}_{'positives' if approved else 'negatives'}"
            ] += 1
    return +counts


def cells(result):
    names = ("n", "selected", "true_positives", "false_positives", "true_negatives", "false_negatives")
    groups = result["attributes"]["sex"]["groups"]
    return +Counter({(sex, name): figures[name] for sex, figures in groups.items() for name in names})


def lines(path, events, mode="w"):
    """They are written at once, so that a service that follows the file saves no part of them alone."""
    text = "".join(f"{event if isinstance(event, str) else json.dumps(event)}\n" for event in events)
    with path.open(mode) as file:
        file.write(text)
    return {"type": "file", "path": str(path)}


def toml(value):
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
        )
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def config_file(folder, source, fields=(), name="loans", **tables):
    defaults = {"groups": {"sex": {"path": "applicant.sex"}}, "http": {"listen": "127.0.0.1:0"}}
    tables = {"name": name, "source": source, "fields": FIELDS | dict(fields)} | defaults | tables
    path = folder / f"{name}.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in tables.items()))
    return path


def run(path):
    """The view at the end of the config's sources."""
    with Service.open(load_config(path), follow=False) as service:
        return service.run()


def streamfair(*arguments, **settings):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **settings
    )
