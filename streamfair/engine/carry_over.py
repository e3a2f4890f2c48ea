"""Fit a checkpoint's sources and learner to a changed config. What they leave is kept for their return."""

from streamfair.config import Config
from streamfair.config.changes import Changes
from streamfair.errors import InputError
from streamfair.state import State


class CarryOver:
    """It edits `saved`, a checkpoint that has been loaded, and raises if the config cannot go on from it.

    Attributes
    ----------
    texts
        A clause for each change.
    losses
        A sentence for each source that is left with records unread.
    """

    def __init__(self, config: Config, saved: State) -> None:
        kept = saved.get("changes", {})
        before = saved.get("meaning", {})
        self.changes = Changes(before, config)
        self.texts = list(self.changes.texts)
        self.losses: list[str] = []
        self.replaces_learner = False
        self._config = config
        self._earlier_sources: State = dict(kept.get("sources", {}))  # by stream
        self._earlier_learner: State = kept.get("learner", {})
        if saved.get("runner"):
            self._check_runner(saved["runner"])
        self._carry_sources(saved.get("sources", {}))
        if config.learner and saved.get("learner", {}).get("model") == config.learner.model:
            saved["learner"] = self._carry_learner(saved["learner"], before)

    def _check_runner(self, runner: str) -> None:
        """Its offsets, and the events that it holds back by slice, are in a folder of its own."""
        if "fields.slice" in self.changes or any(map(self.changes.streams, self._config.sources)):
            raise InputError(
                f"With --{runner}, the topics and slices of {self._config.state_path} cannot change: "
                f"{'; '.join(self.texts)}. Undo that, or set another [state] path to count afresh."
            )

    def _carry_sources(self, sources: State) -> None:
        for name in filter(sources.__contains__, self._config.sources):
            if streams := self.changes.streams(name):
                old, new = streams
                self._check_read(name, sources[name].get("unread", 0))
                self._earlier_sources[old] = sources.pop(name)
                if new in self._earlier_sources:
                    sources[name] = self._earlier_sources.pop(new)
        if self.changes.alters_people:  # People are stored after aliases and bins, so all are read again.
            sources.pop("people", None)

    def _check_read(self, name: str, n_unread: int) -> None:
        if not n_unread or name == "people":
            return
        problem = f"About {n_unread:,} records were still unread when [{name}] was changed to another stream."
        if self._config.sources[name].options.get("on_gap") != "skip":
            raise InputError(
                f'{problem} Run the earlier config with --until-end first, or set on_gap = "skip" to go on '
                "without them."
            )
        self.losses.append(problem)

    def _carry_learner(self, stored: State, before: State) -> State:
        """The stored learner if it fits. Otherwise the one that it replaced, if that fits, or none."""
        assert self._config.learner is not None
        section = f"learner {self._config.learner.model!r}"
        current = {"meaning": _learner_meaning(before, section), "stored": stored}
        wanted = _learner_meaning(self.changes.meaning, section)
        if current["meaning"] == wanted:
            parameters = self._parameter_changes(stored)
            if not parameters:
                return stored
            self.texts += parameters
        self.replaces_learner = True
        earlier = self._earlier_learner
        self._earlier_learner = current
        if earlier and earlier["meaning"] == wanted and not self._parameter_changes(earlier["stored"]):
            return dict(earlier["stored"])
        return {}

    def _parameter_changes(self, stored: State) -> list[str]:
        from streamfair.catalog.stored import parameter_changes  # It brings in Numba.

        assert self._config.learner is not None
        return parameter_changes(self._config, self._config.learner, stored)

    def state(self) -> State:
        return {"sources": self._earlier_sources, "learner": self._earlier_learner}


def _learner_meaning(sections: State, name: str) -> State:
    """A learner with no features works on the stream's own score, whose scale it has learned."""
    learner = sections[name]
    score = {} if learner["features"] else sections.get("fields.score") or {}
    return {"name": name, "learner": learner, "score": score}
