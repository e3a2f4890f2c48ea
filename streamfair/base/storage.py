"""Save an estimator to a file and load it again, with no pickle."""

import importlib
import inspect
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from streamfair._columns.arrays import Array
from streamfair.errors import InputError
from streamfair.state import State, decode_state, encode_state

FORMAT = 1


class Stored:
    """An estimator that its constructor's parameters and its `state()` describe in full."""

    def state(self) -> State:
        """All that has been learned. The arrays are the live ones, not copies."""
        raise NotImplementedError

    def restore(self, state: State) -> None:
        """Continue from a `state()`. Call it on a fresh instance with the same parameters."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that only its owner can read, whole or not at all."""
        try:
            outline, buffers = encode_state(
                {"format": FORMAT, "model": _describe(self), "state": self.state()}
            )
        except TypeError as error:
            raise InputError(f"{error} Use text, numbers or tuples as groups and feature names.") from error
        path = Path(path)
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(handle, "wb") as file:
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                    for index, part in enumerate([outline, *buffers]):
                        archive.writestr(str(index), part)
                file.flush()
                os.fsync(handle)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. It goes on exactly as the saved one would have."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                outline, *buffers = map(archive.read, archive.namelist())
            saved = decode_state(outline, buffers)
            if saved["format"] != FORMAT:
                raise InputError(f"It has format {saved['format']}, and this version reads {FORMAT}.")
            model = _build(saved["model"])
            model.restore(saved["state"])
        except Exception as error:
            raise InputError(f"{path} is damaged, or is not a model that can be read: {error}") from error
    return model


def stored(model: Any) -> Stored:
    """Refuse, by name, a model that is not one of streamfair's."""
    if not isinstance(model, Stored) or not type(model).__module__.startswith("streamfair."):
        raise InputError(
            f"{type(model).__name__} is not one of streamfair's estimators, so it cannot be saved without "
            "pickle. Use a streamfair learner in its place, or pickle the whole model yourself."
        )
    return model


def restore_array(live: Array, saved: Array, name: str) -> None:
    """Fill a fresh array from a saved one. Kernels check no bounds, so the layouts must be the same."""
    if (saved.shape, saved.dtype) != (live.shape, live.dtype):
        raise InputError(
            f"The saved {name!r} array (shape {saved.shape}) does not fit this model (shape {live.shape}). "
            "Restore it with the parameters and the version that saved it."
        )
    live[...] = saved


def _describe(model: Any) -> State:
    kind = type(stored(model))
    values = {name: getattr(model, name) for name in inspect.signature(kind).parameters}
    inner = {name: _describe(value) for name, value in values.items() if hasattr(value, "learn_one")}
    plain = {name: value for name, value in values.items() if name not in inner}
    return {"package": kind.__module__.split(".")[1], "class": kind.__name__, "plain": plain, "inner": inner}


def _build(description: State) -> Stored:
    kind = getattr(importlib.import_module(f"streamfair.{description['package']}"), description["class"])
    if not issubclass(kind, Stored):
        raise InputError(f"{description['class']} is not an estimator.")
    inner = {name: _build(value) for name, value in description["inner"].items()}
    return stored(kind(**description["plain"], **inner))
