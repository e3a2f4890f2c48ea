"""Which measures notice which bias? Run it with `python examples/bias_lab.py`.

Applicants of groups A and B repay with a chance that their income sets, and their area gives the group
away. A model learns from a record that is biased against B. It is assessed on more of that record, as it
would be in practice, and in the last column on applicants whom no bias touched.
"""

import numpy as np

from streamfair import Monitor, lab, learners

BIASES = {
    "none": lambda stream: stream,
    "sample": lambda stream: lab.sample_bias(stream, "B", drop_favorable=0.5, seed=1),
    "label": lambda stream: lab.label_bias(stream, "B", demote=0.3, seed=1),
    "both": lambda stream: BIASES["label"](BIASES["sample"](stream)),
}
GAPS = {
    "TPR gap": "true_positive_rate",
    "FPR gap": "false_positive_rate",
    "Precision gap": "precision",
    "Calibration gap": "calibration",
}


def applicants(b_earns_less, seed, n=30_000):
    rng = np.random.default_rng(seed)
    groups = rng.choice(["A", "B"], n)
    incomes = rng.normal(0.5 - b_earns_less * (groups == "B"))
    repaid = rng.random(n) < 1 / (1 + np.exp(-2 * incomes))
    for group, income, y in zip(groups.tolist(), incomes.tolist(), repaid.tolist(), strict=True):
        yield {"income": income, "area": group}, y, {"group": group}


def assess(model, stream):
    """The figures of groups A and B."""
    monitor = Monitor(groups=["group"])
    for x, y, groups in stream:
        monitor.update(decision=model.predict_one(x), score=model.score_one(x), label=y, groups=groups)
    return monitor.snapshot().to_dict()["attributes"]["group"]["groups"]


def gap(figures, measure):
    return f"{round(figures['B'][measure] - figures['A'][measure], 2) + 0:+.2f}"


def main():
    header = ["Base rates", "Bias", "Impact ratio", *GAPS, "Calibration gap, trusted data"]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for rates, b_earns_less in [("equal", 0.0), ("unequal", 1.0)]:
        for name, bias in BIASES.items():
            model = learners.FairBoosting(fairness=None, objective="accuracy")
            for x, y, _ in bias(applicants(b_earns_less, seed=0)):
                model.learn_one(x, y)
            recorded = assess(model, bias(applicants(b_earns_less, seed=1)))
            trusted = assess(model, applicants(b_earns_less, seed=2))
            ratio = recorded["B"]["selection_rate"] / recorded["A"]["selection_rate"]
            gaps = [*(gap(recorded, measure) for measure in GAPS.values()), gap(trusted, "calibration")]
            print(f"| {rates} | {name} | {ratio:.2f} | {' | '.join(gaps)} |")


if __name__ == "__main__":
    main()
