"""Untidy loan applications on which production selects women less often, and requests made of them."""

import random

from tests.support.streams import START

FEATURES = ["applicant.income", "applicant.job", "debt"]
LEARNER = {"group": "sex", "features": FEATURES}
GROUPS = {"sex": {"path": "applicant.sex", "aliases": {"female": ["F"], "male": ["M"]}}}
OUTPUT = {"type": "kafka", "bootstrap_servers": "127.0.0.1:1", "topic": "decided"}
_JOBS = {
    "clerk": ["clerk", " Clerk", "CLERK"],
    "cook": ["cook", "Cook ", "\uff43ook"],
    None: [None, "", "n/a"],
}


def applications(n, seed=0, first=0):
    """Production approves about 35%, and about half would repay."""
    rng = random.Random(seed)
    for i in range(first, first + n):
        is_woman = rng.random() < 0.4
        income = round(rng.gauss(-0.4 if is_woman else 0.3, 1), 2)
        debt = round(rng.gauss(0, 1), 2)
        job = rng.choices(list(_JOBS), [1, 4, 1] if is_woman else [4, 1, 1])[0]
        merit = income - debt + (0.5 if job == "clerk" else -0.5)
        score = merit + rng.gauss(0, 0.7)
        event = {
            "id": f"loan-{i}",
            "at": START + 10 * i,
            "applicant": {
                "sex": rng.choice(["F", "female", "Female "] if is_woman else ["M", "male"]),
                "income": rng.choice([income, income, str(income), f" {income} "]),
                "job": rng.choice(_JOBS[job]),
                "title": "Ms" if is_woman else "Mr",
            },
            "debt": rng.choice([debt] * 9 + [None, "NaN"]),
            "risk": -score,
            "outcome": {"status": "approved" if score > 0.75 else "denied"},
            "repaid": merit + rng.gauss(0, 1) > 0,
        }
        if rng.random() < 0.05:
            del event["debt"]
        yield event


def value_at(event, path):
    for key in path.split("."):
        event = event.get(key)
    return event


def request_of(events, paths):
    return {
        "inputs": [
            {
                "name": path,
                "shape": [len(events)],
                "datatype": "BYTES",
                "data": [value_at(e, path) for e in events],
            }
            for path in paths
        ]
    }


def outputs_of(answer):
    assert answer.status_code == 200, answer.text
    return {tensor["name"]: tensor["data"] for tensor in answer.json["outputs"]}
