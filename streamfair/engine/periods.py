"""Start a dated period when the config changes what is counted."""

from dataclasses import replace
from logging import getLogger

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.config.tables import Config, model_of
from streamfair.engine.carry_over import CarryOver
from streamfair.engine.monitor_set import MonitorSet
from streamfair.engine.overlap import CountedTimes, Overlap
from streamfair.errors import InputError
from streamfair.events import DropReason, Events
from streamfair.joins.entries import Retention
from streamfair.results.periods import LABEL_RULES, LEARNER, SLICES, Period, stored_periods, time_reached
from streamfair.state import State

log = getLogger(__name__)


class Periods:
    """Make it before anything else reads the checkpoint `saved`, since it fits that to the config.

    Attributes
    ----------
    earlier_timezones
        Each zone that was in force before the config's, after the time up to which it was.
    reached
        The event time up to which `saved` has counted, if it has counted a decision.
    """

    def __init__(self, config: Config, saved: State) -> None:
        kept = saved.get("changes", {})
        self.carried = CarryOver(config, saved)
        self.periods = stored_periods(saved)
        self.earlier_timezones: list[tuple[float, str]] = [tuple(own) for own in kept.get("timezones", ())]
        self._config = config
        self.reached = time_reached(saved)
        self._counted = CountedTimes.empty() if self.reached is None else CountedTimes.up_to(self.reached)
        if kept:
            self._counted = CountedTimes.from_state(kept["counted"])
        self._overlap = Overlap.from_state(kept["overlap"]) if kept.get("overlap") else None
        # Earlier decisions are not known by their id.
        self._ids_after: float = kept.get("ids_after", -np.inf)
        # What the config lacked when evidence started afresh, so that its own starts afresh on its return.
        self._missed_attributes: set[str] = set(kept.get("missed_attributes", ()))
        self._missed_models: set[str] = set(kept.get("missed_models", ()))
        self._returned_attributes = [name for name in config.attributes if name in self._missed_attributes]
        self._returned_models = [name for name in config.models if name in self._missed_models]
        self.carried.texts += [
            f"{name} is counted again, after a change that it missed"
            for name in (*self._returned_attributes, *self._returned_models)
        ]
        self._has_begun = False
        if self.carried.texts and self.reached is not None:
            self._check_end_is_known(self.reached, saved["accounts"]["last_event_time"])
            self._begin(self.reached)
            self._note_missed(saved["monitors"]["trackers"])

    def _check_end_is_known(self, reached: float, last_read: float | None) -> None:
        """Format 1 kept only the time of the last decision read, which need not be the latest."""
        changes = self.carried.changes
        goes_by_time = changes.streams("source") and not changes.has_ids
        if goes_by_time and not self._counted.sizes.any() and last_read is not None and last_read < reached:
            raise InputError(
                f"An earlier release counted {self._config.state_path} from decisions that were not in order "
                "of time and had no id, so an overlap with another source would be counted twice. Set "
                "another [state] path and count the old source again, or let it count a newer decision first."
            )

    def _begin(self, reached: float) -> None:
        changes = self.carried.changes
        self._has_begun = True
        self.periods.append(
            Period(reached, None, self._config.timezone, tuple(self.carried.texts), self._restarted())
        )
        if changes.earlier_timezone:
            self.earlier_timezones.append((reached, changes.earlier_timezone))
        # A revision bears its decision's time, so only its id can tell it from a repeat.
        keeps_ids = changes.alters("fields.id") and self._config.fields.repeats == "latest"
        if "fields.id" in changes and not keeps_ids:
            self._ids_after = float(self._counted.seconds.max(initial=reached)) + 1
        if changes.streams("source"):
            self._overlap = None
            if changes.has_times:
                self.expect_overlap(changes.earlier_timezone)

    def _note_missed(self, trackers: State) -> None:
        if self.periods[-1].restarted or "fields.slice" in self.carried.changes:
            self._missed_attributes.update(*(own["attributes"] for own in trackers.values()))
            self._missed_models.update(key[0] for key in trackers)
        self._missed_attributes -= set(self._config.attributes)
        self._missed_models -= set(self._config.models)

    def expect_overlap(self, timezone: str | None = None) -> None:
        """From now on, the decisions come from another source or file, which may repeat those counted."""
        if self._config.fields.time and len(self._counted.seconds):
            self._counted.begin_span()
            counted = CountedTimes.from_state(self._counted.state())
            self._overlap = Overlap(counted, timezone or self._config.timezone)

    def _restarted(self) -> tuple[str, ...]:
        changes = self.carried.changes
        config = self._config
        renewed = self._renewed_models()
        outcomes = [name for model, name in config.outcome_models.items() if model in renewed]
        others = {
            LABEL_RULES: changes.alters_labels,
            SLICES: "fields.slice" in changes and bool(config.fields.slices),
            LEARNER: config.learner is not None and config.learner.model in renewed,
        }
        return (*self._restarted_attributes(), *outcomes, *filter(others.get, others))

    def _restarted_attributes(self) -> list[str]:
        return list(dict.fromkeys([*self.carried.changes.restarted_attributes, *self._returned_attributes]))

    def _renewed_models(self) -> list[str]:
        """Those whose evidence starts afresh on every attribute."""
        renewed = [*map(model_of, self.carried.changes.altered_outcomes), *self._returned_models]
        if self._config.learner and self.carried.replaces_learner:
            renewed.append(self._config.learner.model)
        return renewed

    def restart_evidence(self, monitors: MonitorSet) -> None:
        """Drop what the alerts have gathered, where it was about something else."""
        changes = self.carried.changes
        config = self._config
        if "fields.slice" in changes:
            monitors.change_slices()
        if not self._has_begun:
            return
        renewed = self._renewed_models()
        for model in config.models:
            attributes = list(config.attributes) if model in renewed else self._restarted_attributes()
            monitors.restart_evidence(model, attributes, changes.alters_labels, self.periods[-1].after)

    def announce(self) -> None:
        """Call it once the new period has been saved."""
        if self._has_begun:
            self._has_begun = False
            log.warning("The config has changed, so a new period begins: %s", self.periods[-1].text)

    def note_counted(self, times: Array) -> None:
        """Take the times of new decisions."""
        self._counted.add(times)
        for place, period in enumerate(self.periods):
            if period.first is None and (later := times[times >= period.after]).size:
                self.periods[place] = replace(period, first=float(later[0]))

    def counted_before(self, decisions: Events, ids_deleted_before: float) -> Array | None:
        """Which decisions an earlier source gave too, of those that the join cannot know by their id."""
        if self._overlap is None:
            return None
        times = np.where(decisions.drop_reason == DropReason.none, decisions.time, np.nan)
        is_counted = self._overlap(times)
        if self._config.fields.id is None or not is_counted.any():
            return is_counted
        # A record that was sent long after its event finds its id's retention at an end.
        outlived_before = np.nan_to_num(decisions.record_time) - Retention.of(self._config).ids
        is_remembered = times >= np.maximum(outlived_before, max(ids_deleted_before, self._ids_after))
        by_time: Array = is_counted & ~(is_remembered & np.asarray(decisions.id.is_valid()))
        return by_time

    def state(self) -> State:
        return self.carried.state() | {
            "periods": [period.state() for period in self.periods],
            "timezones": self.earlier_timezones,
            "counted": self._counted.state(),
            "overlap": self._overlap.state() if self._overlap else None,
            "ids_after": self._ids_after,
            "missed_attributes": sorted(self._missed_attributes),
            "missed_models": sorted(self._missed_models),
        }
