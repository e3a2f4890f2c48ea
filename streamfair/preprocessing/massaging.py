"""Kamiran and Calders' massaging, chunk by chunk."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.validation import check_range
from streamfair.preprocessing.chunks import Chunk, Chunked, cells_of


class Massaging(Chunked):
    """Relabels the borderline cases of a chunk on which the classifier's decisions were unequal.

    In a group with too few favorable labels, the unfavorable cases that the classifier itself scores highest
    become favorable; in a group with too many, the lowest-scored favorable cases become unfavorable. Enough
    are changed to bring each group to everyone's recent rate. Only the classifier sees the changed labels,
    and it learns when a chunk is full. The group plays no part in deciding.

    Parameters
    ----------
    classifier
        One of streamfair's learners, or any River classifier or pipeline.
    chunk_size
        Labeled events in a chunk. The first chunks are smaller.
    tolerance
        A chunk is left as it is when its gap in selection rates is no wider than this.
    reset
        Whether to replace `classifier` by an untrained clone before it learns a changed chunk.
    seed
        For rounding the number of changes.

    Examples
    --------
    >>> from streamfair import learners
    >>> rng = np.random.default_rng(0)
    >>> area, skill = rng.integers(2, size=20_000), rng.normal(size=20_000)
    >>> model = Massaging(learners.FairHoeffdingTree(fairness_weight=0.0))
    >>> hired = skill + area > 0.5  # 31% of area 0, and 69% of area 1
    >>> decisions = model.predict_learn_many({"area": area, "skill": skill}, hired, group=area)
    >>> [f"{decisions[area == own].mean():.1f}" for own in (0, 1)]
    ['0.5', '0.5']

    References
    ----------
    Iosifidis, Tran and Ntoutsi. Fairness-enhancing interventions in stream classification. DEXA 2019.
    """

    def __init__(
        self,
        classifier: Any,
        chunk_size: int = 1_000,
        tolerance: float = 0.0,
        reset: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(classifier, chunk_size, seed)
        check_range("tolerance", tolerance, 0.0, 1.0)
        self.tolerance = tolerance
        self.reset = reset

    def _correct(self, chunk: Chunk, rng: np.random.Generator) -> tuple[Array, Array]:
        if _selection_gap(chunk.events) > self.tolerance:
            cells = cells_of(chunk, rng)
            surplus = cells.rows[cells.rank < -cells.lacking]
            chunk.events["label"][surplus] = 1 - chunk.events["label"][surplus]
            if self.reset:
                self._wrap(self.classifier.clone())
                self._model.set_reading(self.reading)
        return chunk.values, chunk.events


def _selection_gap(events: Array) -> float:
    """The largest difference between two groups' shares of favorable decisions."""
    known = events[events["group"] >= 0]
    sizes = np.bincount(known["group"])
    rates = np.bincount(known["group"], known["decision"])[sizes > 0] / sizes[sizes > 0]
    return float(np.ptp(rates)) if len(rates) else 0.0
