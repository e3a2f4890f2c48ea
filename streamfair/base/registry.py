"""The stable ids under which estimators are saved.

An id never changes. A class can be moved or renamed, as long as its entry here follows it.
"""

from pkgutil import resolve_name

from streamfair.errors import InputError

# These lie above this package, so each is imported only when it is needed.
BUILT_IN = {
    "fair-tree": "streamfair.learners:FairHoeffdingTree",
    "fair-boosting": "streamfair.learners:FairBoosting",
    "boundary-shift": "streamfair.learners:BoundaryShift",
    "fabboo": "streamfair.learners:FABBOO",
    "reweighing": "streamfair.preprocessing:Reweighing",
    "massaging": "streamfair.preprocessing:Massaging",
    "fair-sampling": "streamfair.preprocessing:FairSampling",
    "repaired": "streamfair.preprocessing:Repaired",
    "disparate-impact-remover": "streamfair.preprocessing:DisparateImpactRemover",
    "fair-od": "streamfair.anomaly:FairOD",
}
_registered: dict[str, type] = {}


def register(estimator_id: str, kind: type) -> None:
    """Let your own subclass of an estimator be saved and loaded. A file never causes an import of your code.

    Each parameter of the constructor must be kept as an attribute of the same name. A subclass that learns
    something of its own extends `state` and `restore`.

    Parameters
    ----------
    estimator_id
        The name that its files carry. Register the same one before loading them.
    kind
        The subclass.

    Examples
    --------
    >>> from streamfair import base, learners
    >>> class CautiousTree(learners.FairHoeffdingTree):
    ...     def predict_one(self, x, *, group=None):
    ...         return self.score_one(x) > 0.8
    >>> base.register("acme.cautious-tree", CautiousTree)
    """
    if estimator_id in BUILT_IN:
        raise InputError(f"{estimator_id!r} is the id of one of streamfair's estimators. Choose another.")
    _registered[estimator_id] = kind


def class_of(estimator_id: str) -> type:
    if estimator_id in _registered:
        return _registered[estimator_id]
    if estimator_id not in BUILT_IN:
        raise InputError(
            f"There is no estimator {estimator_id!r}. If it is your own subclass, first call "
            f"streamfair.base.register({estimator_id!r}, YourClass)."
        )
    kind: type = resolve_name(BUILT_IN[estimator_id])
    return kind


def id_of(kind: type) -> str:
    for estimator_id in [*BUILT_IN, *_registered]:
        if class_of(estimator_id) is kind:
            return estimator_id
    raise InputError(
        f"{kind.__name__} is your own subclass, so it needs an id to be saved under. Call "
        f"streamfair.base.register('your-id', {kind.__name__}) before saving it and before loading it."
    )
