"""Save an estimator and load it again, with no pickle.

A saved estimator is a description, from which a fresh one is built, and the state that it then restores.
A parameter that a description lacks takes its default. So a new parameter's default must keep the old
behavior, or else a migration must write the old behavior in.
"""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from river import base

from streamfair._columns.arrays import Array
from streamfair._columns.groups import declared_keys
from streamfair.base.encoding import Encoder
from streamfair.base.groups import Groups
from streamfair.base.reading import Reading
from streamfair.base.registry import class_of, id_of
from streamfair.errors import InputError
from streamfair.state import FORMAT, State
from streamfair.state.archive import read_archive, write_archive
from streamfair.state.migrations import estimators as migrations

# What a state with a key missing, or with a value of the wrong kind, raises on its way in.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


class Stored(base.Estimator):
    """An estimator that its constructor's parameters, its `reading` and its `state()` describe in full."""

    reading = Reading()

    def state(self) -> State:
        """All that has been learned. The arrays are the live ones, not copies."""
        raise NotImplementedError

    def restore(self, state: State) -> None:
        """Continue from a `state()`. Call it on a fresh instance with the same parameters."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The value in effect for each parameter. A class resolves here a default such as None."""
        return _parameters(self)

    def declare_groups(self, groups: Iterable[Any]) -> None:
        """Treat these values as groups, although they look like non-answers.

        Examples
        --------
        >>> from streamfair import learners
        >>> model = learners.BoundaryShift(cutoff=600)
        >>> model.declare_groups(["NA"])  # North America
        >>> for region in ("EU", "NA", "unknown"):
        ...     model.observe_one({"score": 640}, True, group=region)
        >>> list(model.boundaries)
        ['EU', 'NA']
        """
        keys = declared_keys([groups] if isinstance(groups, str) else groups)
        if not keys.issubset(self.reading.declared):
            self.set_reading(self.reading._replace(declared=tuple(sorted(keys.union(self.reading.declared)))))

    def set_reading(self, reading: Reading) -> None:
        """Set how text is read, here and in every estimator inside this one."""
        self.reading = reading
        for part in vars(self).values():
            if isinstance(part, Stored | Groups | Encoder):
                part.set_reading(reading)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        clone = super().clone(new_params, include_attributes)
        clone.declare_groups(self.reading.declared)
        return clone

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that only its owner can read, whole or not at all."""
        saved = {"format": FORMAT, **pack(self)}
        try:
            write_archive(Path(path), saved)
        except TypeError as error:
            raise InputError(f"{error} Use text, numbers or tuples as groups and feature names.") from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. It goes on as the saved one would.

    Examples
    --------
    >>> import tempfile
    >>> from streamfair import learners
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     learners.FairHoeffdingTree(fairness_weight=0.5).save(f"{folder}/loans.model")
    ...     learners.load(f"{folder}/loans.model").fairness_weight
    0.5
    """
    saved = read_archive(Path(path))
    try:
        return unpack(migrations.file_from_format_1(saved) if saved["format"] == 1 else saved)
    except InputError as error:
        raise InputError(f"{path} cannot be loaded. {error}") from error
    except _MALFORMED as error:
        raise InputError(f"{path} is damaged, or does not hold a model: {error!r}") from error


def pack(model: Any) -> State:
    """An estimator as plain data and arrays."""
    return {"estimator": _describe(model), "state": model.state()}


def unpack(packed: State) -> Any:
    """The estimator that `pack` was given."""
    try:
        model = _build(packed["estimator"])
        _set_readings(model, packed["estimator"])
        model.restore(packed["state"])
    except InputError:
        raise
    except _MALFORMED as error:
        raise damaged() from error
    return model


def damaged() -> InputError:
    return InputError("The saved model is damaged. Restore an earlier copy, or start afresh.")


def stored(model: Any) -> Stored:
    """Refuse, by name, a model from another library."""
    if not isinstance(model, Stored):
        raise InputError(
            f"{type(model).__name__} is not one of streamfair's estimators, so it cannot be saved without "
            "pickle. Use a streamfair learner in its place, or pickle the whole model yourself."
        )
    return model


def restore_array(live: Array, saved: Array, name: str) -> None:
    """Fill a fresh array from a saved one. Kernels check no bounds, so the shapes must be the same.

    Records are matched by the names of their fields. A field that was not saved keeps its fresh value.
    """
    if saved.shape != live.shape or bool(saved.dtype.names) != bool(live.dtype.names):
        raise InputError(
            f"The saved {name!r} array (shape {saved.shape}) does not fit this model (shape {live.shape}). "
            "Restore it into a model with the same parameters."
        )
    if live.dtype.names and saved.dtype.names:
        for field in set(live.dtype.names).intersection(saved.dtype.names):
            restore_array(live[field], saved[field], f"{name}.{field}")
    else:
        live[...] = saved


def inner_estimators(model: Any) -> dict[str, Any]:
    """Those parameters of an estimator that are estimators."""
    return {name: value for name, value in _parameters(model).items() if hasattr(value, "learn_one")}


def _parameters(model: Any) -> dict[str, Any]:
    names = inspect.signature(type(model)).parameters
    if lacking := [name for name in names if not hasattr(model, name)]:
        raise InputError(
            f"{type(model).__name__} cannot be saved, as it does not keep its parameter {lacking[0]!r}. "
            "Name each parameter in the constructor, and keep it as an attribute of that name."
        )
    return {name: getattr(model, name) for name in names}


def _describe(model: Any) -> State:
    estimator_id = id_of(type(stored(model)))
    inner = inner_estimators(model)
    return {
        "id": estimator_id,
        "parameters": {name: value for name, value in _parameters(model).items() if name not in inner},
        "inner": {name: _describe(estimator) for name, estimator in inner.items()},
        "literal_text": model.reading.literal,
        "declared_groups": list(model.reading.declared),
    }


def _build(description: State) -> Stored:
    kind = class_of(description["id"])
    if unknown := description["parameters"].keys() - inspect.signature(kind).parameters.keys():
        raise InputError(
            f"{kind.__name__} has no parameter {min(unknown)!r}. Upgrade to the release that saved it."
        )
    inner = {name: _build(part) for name, part in description["inner"].items()}
    return stored(kind(**description["parameters"], **inner))


def _set_readings(model: Stored, description: State) -> None:
    """From the outside in, since an estimator hands its own reading to those inside it."""
    model.set_reading(Reading(description["literal_text"], tuple(description["declared_groups"])))
    for name, part in description["inner"].items():
        _set_readings(getattr(model, name), part)
