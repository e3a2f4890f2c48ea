"""The learners' speed beside MOA and River, on wide and awkward inputs, and their memory over time.

MOA's jar comes with the capymoa package, or from the path in MOA_JAR.
"""

import importlib.util
import os
import resource
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from river import ensemble, tree

from benchmarks.harness import data_folder, load, seconds, table
from streamfair import datasets, learners
from streamfair.state import encode_state

BOOST_ROWS = 50_000  # MOA's boosting is slow, so it and its rivals take this much of a stream


def moa_jar():
    if "MOA_JAR" in os.environ:
        return os.environ["MOA_JAR"]
    spec = importlib.util.find_spec("capymoa")
    if spec is None:
        raise SystemExit("MOA is needed: run `pip install --no-deps capymoa`, or set MOA_JAR.")
    return Path(spec.origin).parent / "jar" / "moa.jar"


def moa_speed(X, y, learner, passes):
    frame, header = X.assign(label=y.astype(str)), ["@relation stream"]
    for name in frame:
        kind = "numeric"
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name], values = pd.factorize(frame[name], use_na_sentinel=False)
            kind = "{" + ",".join(map(str, range(len(values)))) + "}"
        header.append(f"@attribute {name} {kind}")
    with tempfile.NamedTemporaryFile("w", suffix=".arff") as file:
        file.write("\n".join([*header, "@data", frame.to_csv(header=False, index=False)]))
        file.flush()
        source = Path(__file__).with_name("learners_moa.java")
        command = ["java", "-cp", moa_jar(), source, file.name, learner, str(passes)]
        return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def batch_speed(make, X, y, group):
    return len(y) / seconds(lambda: make().predict_learn_many(X, y, group=group))


def loop_speed(make, rows, y, group=None):
    def ours():
        model = make()
        decide = model.uses_group_to_decide
        for x, label, name in zip(rows, y, group, strict=False):
            model.predict_one(x, group=name) if decide else model.predict_one(x)
            model.learn_one(x, label, group=name)

    def theirs():
        model = make()
        for x, label in zip(rows, y, strict=False):
            model.predict_one(x)
            model.learn_one(x, label)

    return len(rows) / seconds(theirs if group is None else ours)


def compared(stream, name, ours, peer, theirs):
    return stream, name, f"{ours:,.0f}", peer, f"{theirs:,.0f}", f"{ours / theirs:.1f}"


def beside_moa(stream, makers, peer, learner, passes, n_rows=None):
    """The medians of five rounds in which all take turns, since the machine's speed drifts."""
    X, y, group = (part.iloc[:n_rows] for part in load(data_folder(), stream))
    rounds = [
        [moa_speed(X, y, learner, passes), *(batch_speed(make, X, y, group) for make in makers)]
        for _ in range(5)
    ]
    theirs, *ours = np.median(rounds, axis=0)
    for make, speed in zip(makers, ours, strict=True):
        yield compared(stream, make.__name__, speed, peer, theirs)


def batches():
    trees = [learners.FairHoeffdingTree]
    boosters = [learners.FairBoosting, learners.BoundaryShift, learners.FABBOO]
    for stream in ("adult", "census"):
        yield from beside_moa(stream, trees, "MOA HoeffdingTree", "trees.HoeffdingTree", 4)
        yield from beside_moa(
            stream, boosters, "MOA OnlineSmoothBoost", "meta.OnlineSmoothBoost -s 10", 2, BOOST_ROWS
        )


def single_events():
    X, y, group = load(data_folder(), "default")
    rows, y, group = X.astype(float).to_dict("records"), y.tolist(), group.tolist()
    theirs = loop_speed(tree.HoeffdingTreeClassifier, rows, y)
    ours = loop_speed(learners.FairHoeffdingTree, rows, y, group)
    yield compared("default", "FairHoeffdingTree", ours, "River's tree, native path", theirs)
    X, y, group = load(data_folder(), "adult")
    rows, y, group = X.fillna("?").to_dict("records"), y.tolist(), group.tolist()
    plain = partial(tree.HoeffdingTreeClassifier, nominal_attributes=list(X.select_dtypes(exclude="number")))
    theirs = loop_speed(plain, rows[:20_000], y)
    ours = loop_speed(learners.FairHoeffdingTree, rows, y, group)
    yield compared("adult", "FairHoeffdingTree", ours, "River's tree", theirs)
    theirs = loop_speed(lambda: ensemble.AdaBoostClassifier(plain(), n_models=10, seed=0), rows[:3_000], y)
    for make in (learners.FairBoosting, learners.BoundaryShift, learners.FABBOO):
        yield compared("adult", make.__name__, loop_speed(make, rows, y, group), "River's AdaBoost", theirs)


def awkward(n=100_000):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.standard_normal((n, 200)))
    X, y, two = wide.iloc[:, :10], (wide[0] + wide[1] * wide[2] > 0).to_numpy(), rng.integers(2, size=n)
    ids = pd.Series(rng.permutation(n)).astype(str)
    cases = {
        "10 features": (X, two),
        "200 features": (wide.iloc[: n // 5], two),
        "and a category of 100,000 values": (X.assign(id=ids), two),
        "and 1,000 texts of 1,000 characters": (X.assign(text=ids.str[-3:].str.pad(1_000)), two),
        "500 groups": (X, rng.integers(500, size=n)),
        "100 rows": (X.iloc[:100], two),
    }
    for name, (frame, group) in cases.items():
        labels, group, rows = y[: len(frame)], group[: len(frame)], frame.iloc[:5_000].to_dict("records")
        one = rows, labels.tolist(), group.tolist()
        speeds = [
            (batch_speed(make, frame, labels, group), loop_speed(make, *one))
            for make in learners.BY_NAME.values()
        ]
        yield name, *(f"{many:,.0f} / {single:,.0f}" for many, single in speeds)


def frozen():
    for stream in ("adult", "census"):
        X, y, group = (part.iloc[:BOOST_ROWS] for part in load(data_folder(), stream))
        yield (
            stream,
            len(X.columns),
            *(decision_time(make(), X, y, group) for make in learners.BY_NAME.values()),
        )


def decision_time(model, X, y, group):
    model.learn_many(X, y, group=group)
    predictor = model.freeze()
    events = list(zip(X.iloc[:5_000].to_dict("records"), group, strict=False))
    took = seconds(lambda: [predictor.decide(x, group=name) for x, name in events])
    return f"{took / len(events) * 1e6:.0f}"


def memory():
    models = [make() for make in learners.BY_NAME.values()]
    seen = 0
    for X, y, group in datasets.RecurringDrift(10_000_000, position=100_000).batches():
        for model in models:
            model.predict_learn_many(X, y, group=group)
        seen += len(y)
        if seen in (1_000_000, 10_000_000):
            sizes = (sum(map(len, encode_state(model.state())[1])) for model in models)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            yield f"{seen:,}", *(f"{size / 1024:,.0f} kB" for size in sizes), f"{peak:.0f} MB"


def main():
    # First, while the peak memory of the process is still its own.
    table("Size of the state", ["Events", *learners.BY_NAME, "Peak of the process"], memory())
    header = ["Stream", "Learner", "Events/s", "Peer", "Its events/s", "Ratio"]
    table("predict_learn_many on raw columns", header, batches())
    table("predict_one and learn_one", header, single_events())
    table("Events a second, in a batch / one at a time", ["Input", *learners.BY_NAME], awkward())
    table(
        "Microseconds for a frozen decision with reasons", ["Stream", "Features", *learners.BY_NAME], frozen()
    )


if __name__ == "__main__":
    main()
