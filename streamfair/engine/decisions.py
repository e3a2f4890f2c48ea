"""What `[output]` gets: each decision of the learner, with its reasons and the model's version."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.events import batch
from streamfair.base.tables import rows_of, values_of
from streamfair.engine.connectors import Sink
from streamfair.events import Events
from streamfair.learners import main_reasons
from streamfair.metrics import EventBatch

Contributions = Mapping[str, float]


class Explanations(NamedTuple):
    """What stands behind the new decisions of one batch."""

    version: str  # of the model as the batch found it
    contributions: Sequence[Contributions]


def explain_steps(
    learner: Any, features: Mapping[str, Any], labels: Array, **columns: Any
) -> tuple[Array, Array, list[Contributions]]:
    """The learner's `step_many`, and for each new decision the contributions of the model that made it."""
    if hasattr(learner, "explain_steps"):
        decisions, scores, explained = learner.explain_steps(features, labels, **columns)
        return decisions, scores, [own for own in explained if own is not None]
    _, events, group = batch(features, labels, **columns)
    if not hasattr(learner, "explain_one"):  # a detector of outliers
        decisions, scores = learner.step_many(features, labels, **columns)
        return decisions, scores, [{} for is_new in events["observe"] if is_new]

    # Pre-processing can train its classifier at any row, so it is taken one row at a time.
    explained = []
    for row, (x, own) in enumerate(zip(rows_of(dict(features), len(events)), values_of(group), strict=True)):
        event = events[row : row + 1]
        if event["observe"][0]:
            explained.append(learner.explain_one(x, group=own))
        elif event["origin"][0] >= 0:
            event["decision"] = events["decision"][event["origin"]]
        event["decision"], event["score"] = learner.step_many(
            {name: np.array([value]) for name, value in x.items()},
            event["label"],
            group=[own],
            served=event["decision"],
            production=event["production"],
        )
    return events["decision"] == 1, events["score"].copy(), explained


def send_decisions(
    output: Sink, model: str, decided: EventBatch, events: Events, explanations: Explanations
) -> None:
    assert decided.score is not None
    columns = (events.id.to_pylist(), decided.decision.tolist(), decided.score.tolist())
    for key, decision, score, contributions in zip(*columns, explanations.contributions, strict=True):
        body = {
            "id": key,
            "model": model,
            "favorable": bool(decision),
            "score": score,
            "version": explanations.version,
            "reasons": [reason._asdict() for reason in main_reasons(contributions, bool(decision))],
        }
        output.send(None if key is None else key.encode(), msgspec.json.encode(body), ())
