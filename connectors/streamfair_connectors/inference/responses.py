"""The tensors that a model takes and gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streamfair.catalog.exported import ServedModel
from streamfair.learners import Prediction, Reason
from streamfair.learners.predictor import N_REASONS

Json = dict[str, Any]
ANY_SIZE = -1
_NO_REASON = Reason("", 0.0)


class Output(NamedTuple):
    datatype: str
    row_shape: tuple[int, ...]
    values: Callable[[Prediction], list[Any]]  # of one row

    def described(self, name: str, n_rows: int = ANY_SIZE) -> Json:
        return {"name": name, "datatype": self.datatype, "shape": [n_rows, *self.row_shape]}

    def tensor(self, name: str, predictions: Sequence[Prediction]) -> Json:
        data = [value for prediction in predictions for value in self.values(prediction)]
        return self.described(name, len(predictions)) | {"data": data}


def _padded_reasons(prediction: Prediction) -> list[Reason]:
    return [*prediction.reasons, *[_NO_REASON] * (N_REASONS - len(prediction.reasons))]


_OUTPUTS = {
    "decision": Output("BOOL", (), lambda own: [bool(own.decision)]),
    "probability": Output("FP64", (), lambda own: [own.probability]),
    "reasons": Output("BYTES", (N_REASONS,), lambda own: [str(name) for name, _ in _padded_reasons(own)]),
    "contributions": Output("FP64", (N_REASONS,), lambda own: [size for _, size in _padded_reasons(own)]),
}


def outputs_of(model: ServedModel) -> dict[str, Output]:
    return {name: own for name, own in _OUTPUTS.items() if name != "probability" or model.gives_probability}


def inputs_of(model: ServedModel) -> list[Json]:
    """Text can spell a number too, so it is the type of every input that has been a category."""
    return [
        {"name": name, "datatype": "BYTES" if own.categories else "FP64", "shape": [ANY_SIZE]}
        for name, own in model.inputs.items()
    ]
