"""Mitigation before the model: change what a classifier is trained on, or the features that it sees."""

from collections.abc import Callable

from streamfair.learners import Learner
from streamfair.preprocessing.massaging import Massaging
from streamfair.preprocessing.remover import DisparateImpactRemover
from streamfair.preprocessing.repaired import Repaired
from streamfair.preprocessing.reweighing import Reweighing
from streamfair.preprocessing.sampling import FairSampling

BY_NAME: dict[str, Callable[..., Learner]] = {
    "reweighing": Reweighing,
    "massaging": Massaging,
    "fair-sampling": FairSampling,
    "disparate-impact-remover": lambda classifier, **options: Repaired(
        classifier, DisparateImpactRemover(**options)
    ),
}

__all__ = ["BY_NAME", "DisparateImpactRemover", "FairSampling", "Massaging", "Repaired", "Reweighing"]
