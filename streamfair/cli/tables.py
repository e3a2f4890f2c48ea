"""An audit's figures as tables for the terminal."""

from collections.abc import Mapping
from typing import Any

from streamfair.cli.console import say, show_table

Figures = Mapping[str, Any]
_ERRORS = {
    "TPR": "true_positive_rate",
    "FNR": "false_negative_rate",
    "FPR": "false_positive_rate",
    "Precision": "precision",
    "Accuracy": "accuracy",
}
_GAPS = {
    "Demographic parity difference": "demographic_parity_difference",
    "Demographic parity ratio": "demographic_parity_ratio",
    "Equal opportunity difference": "equal_opportunity_difference",
    "Equalized odds difference": "equalized_odds_difference",
    "Standardized mean difference": "standardized_mean_difference",
}


def figure(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def _with_interval(figures: Figures, name: str, form: str = ".3f") -> str:
    bounds = figures["intervals"].get(name)
    shown = figure(figures[name], form)
    return f"{shown} ({figure(bounds[0], form)} to {figure(bounds[1], form)})" if bounds else shown


def show_events(result: Figures) -> None:
    from streamfair.events.reasons import REMEDIES

    for kind in ("events", "labels"):
        if kind in result:
            counts = [f"{n:,} {name}" for name, n in result[kind].items() if n or name in ("read", "counted")]
            say(f"{kind.capitalize()}: {', '.join(counts)}.")
    for reason, n in result["reasons"].items():
        say(f"  {n:,} {reason}" + (f": {REMEDIES[reason]}" if reason in REMEDIES else ""))


def show_results(result: Figures) -> None:
    show_events(result)
    for part, models in [("", result), *result.get("slices", {}).items()]:
        for model, own in [(result["model"], models), *models.get("models", {}).items()]:
            where = [model] * ("models" in result or model != "production") + [f"slice {part}"] * bool(part)
            for name, figures in own["attributes"].items():
                _show_attribute(", ".join([name, *where]), figures)
    for breach in result["breaches"]:
        who = f"{breach['attribute']} {breach['group']} against {breach['against']}"
        say(
            f"Alert firing: {breach['rule']}, {breach['model']}, {who}, at {figure(breach['value'])}.",
            "bold red",
        )
    say()
    say("Rates are about the favorable outcome, with 95% intervals. - is undefined.", "dim")
    say("watch: outside a limit, but chance could explain it. breach: chance is unlikely to.", "dim")


def _show_attribute(title: str, figures: Figures) -> None:
    groups = figures["groups"]
    say()
    say(f"{title}: {figures['status']}", "bold")
    show_table(
        ["Group", "Decisions", "Selection rate", "Impact ratio", "Status"],
        (
            [
                name,
                f"{g['n']:,}",
                _with_interval(g, "selection_rate", ".1%"),
                _with_interval(g, "impact_ratio"),
                g["status"],
            ]
            for name, g in groups.items()
        ),
    )
    if any(g["labeled"] for g in groups.values()):
        say()
        show_table(
            ["Group", "Labeled", *_ERRORS],
            (
                [name, f"{g['labeled']:,}", *(figure(g[rate], ".2%") for rate in _ERRORS.values())]
                for name, g in groups.items()
            ),
        )
    say()
    for label, name in _GAPS.items():
        if figures[name] is not None:
            say(f"{label}: {_with_interval(figures, name)}")
    for name, meaning in (("unknown", "have no group"), ("overflow", "are past the limit on groups")):
        if figures[name]:
            say(f"Not compared: {figures[name]:,} that {meaning}.")
    if figures["error_rates_undefined"]:
        say(figures["error_rates_undefined"])
