"""Take a service's learner out of its state. It is safe while the service runs."""

from contextlib import suppress
from pathlib import Path

from streamfair.catalog import resume_estimator
from streamfair.catalog.exported import write_exported
from streamfair.config import Config
from streamfair.config.changes import Changes
from streamfair.errors import InputError
from streamfair.learners import version_of
from streamfair.results.shadow import Standing
from streamfair.state.archive import read_archive
from streamfair.state.store import open_store


def export(config: Config, out: Path) -> str:
    """Write the learner of the last checkpoint to a private file. Returns its version."""
    spec = config.learner
    if spec is None:
        raise InputError("The config has no [learner], so there is nothing to export. Add one, and run it.")
    _check_out(out)
    with open_store(config.state_path, owner=False) as store, store.transaction(write=False):
        state = store.load()
    if changes := Changes(state.get("meaning", {}), config).texts:
        raise InputError(
            f"The learner was trained with another config: {'; '.join(changes)}. Export it with that one, or "
            "run the service with this one first."
        )
    saved = state.get("learner", {})
    if saved.get("model") != spec.model:
        raise InputError(
            f"{config.state_path} holds no learner {spec.model!r}. Run the service with it first."
        )
    if restatements := Standing.from_state(config, saved).restatements:
        raise InputError(f"The learner is not exported. {restatements[0]}")
    estimator = resume_estimator(config, spec, saved)
    if not spec.flags_outliers and not estimator.schema:
        raise InputError(f"The learner {spec.model!r} has learned no label yet. Export it once it has.")
    write_exported(out, estimator, config)
    return version_of(estimator)


def _check_out(out: Path) -> None:
    """An earlier model may be replaced, and no other file."""
    if not out.parent.is_dir():
        raise InputError(f"Cannot write {out}: there is no such folder. Choose another place.")
    if not out.exists():
        return
    with suppress(InputError):
        if out.is_file() and "estimator" in read_archive(out):
            return
    raise InputError(f"{out} exists, and is no model of this release. Move it away, or choose another name.")
