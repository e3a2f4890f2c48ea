"""Map records to a table of checked events."""

import time
from collections import abc
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair.columns import Array, factorize, identity, spelling, to_list, translate
from streamfair.events import values
from streamfair.events.decoding import Decoder
from streamfair.events.fields import Fields, Group, identities
from streamfair.events.outcomes import IGNORED, MISSING, UNKNOWN, Outcomes
from streamfair.events.records import Fault, Records, Wanted
from streamfair.metrics.counts import MAX_SCORE, four_digits

# No time zone explains a clock that is further ahead than this.
MAX_AHEAD = 15 * 3_600
GROUP, NUMBER, CATEGORY = "group:", "number:", "category:"


class Mapping:
    """Turns records into a table with one row for each, whether or not it is valid.

    The columns are `partition`, `offset`, `record_time`, `fault`, `time` and `label`; those of `id`,
    `person`, `slice`, `decision` and `score` that are mapped; `group:NAME` for each attribute; and
    `number:PATH` and `category:PATH` for each feature.
    """

    def __init__(
        self,
        fields: Fields,
        groups: abc.Mapping[str, Group],
        features: abc.Sequence[str] = (),
        timezone: str = "UTC",
        keyed: bool = False,
    ) -> None:
        self.fields, self.groups, self.features, self.timezone = fields, groups, features, timezone
        specs = {"decision": fields.decision, "label": fields.label}
        self.outcomes = {role: Outcomes(spec) for role, spec in specs.items() if spec}
        numbers = [*features, *(group.path for group in groups.values() if group.bins)]
        numbers += [fields.scored.path] if fields.scored else []
        paths = [fields.id, fields.person, fields.time, *fields.slices, *fields.where]
        paths += [*(spec.path for spec in specs.values() if spec), *(group.path for group in groups.values())]
        self.wanted = Wanted(
            list(dict.fromkeys(path for path in [*paths, *numbers] if path is not None)),
            numbers=numbers,
            time=None if fields.time_format else fields.time,
            keyed=keyed,
        )
        self.first_rejected: dict[str, tuple[int, int]] = {}  # by reason, a partition and an offset
        self.decode = Decoder(self.wanted.paths)

    def __call__(self, records: Records) -> pa.Table:
        raw, faults = self.decode(records)
        fields, now = self.fields, time.time()

        def mark(where: Array, fault: Fault) -> None:
            faults[where & (faults == 0)] = fault  # the first fault found stands

        for path, allowed in fields.where.items():
            mark(~_among(raw[path], identities(allowed)), Fault.filtered)
        columns: dict[str, Any] = {"label": np.full(len(records), MISSING, np.int8)}
        for role, outcomes in self.outcomes.items():
            codes = outcomes(raw[outcomes.spec.path], faults == 0)
            if role == "decision":
                mark(codes == IGNORED, Fault.ignored_value)
                mark(codes == MISSING, Fault.missing_decision)
            mark(codes == UNKNOWN, Fault[f"unknown_{role}"])
            columns[role] = np.maximum(codes, MISSING)
        if spec := fields.scored:
            score = values.numbers(raw[spec.path])
            mark(np.abs(score) > MAX_SCORE, Fault.bad_score)
            if spec.cut_off is not None:
                mark(np.isnan(score), Fault.bad_score)
                favorable = score > spec.cut_off if spec.favors_high else score < spec.cut_off
                columns["decision"] = favorable.view(np.int8)
            columns["score"] = four_digits(np.where(faults == 0, score, np.nan))
        for role, place in (("id", fields.id), ("person", fields.person)):
            if place is not None:
                columns[role] = values.ids(raw[place])
        if self.wanted.keyed and records.keys:  # a tombstone names its row by its key alone
            keys = values.ids([(key and key.decode(errors="replace")) or None for key in records.keys])
            columns["id"] = pa.array(np.where(faults == Fault.tombstone, keys, columns["id"]), pa.string())
        if fields.id is not None:
            mark(np.asarray(columns["id"].is_null()), Fault.missing_id)

        stamps = np.full(len(records), np.nan) if records.times is None else records.times
        stamps = np.where((stamps >= 0) & (stamps <= now + MAX_AHEAD), stamps, np.nan)
        if fields.time is None:
            columns["time"] = np.nan_to_num(stamps, nan=now)
        else:
            when = values.times(raw[fields.time], self.timezone, fields.time_format)
            mark(~(when >= 0), Fault.bad_time)
            mark(when > now + MAX_AHEAD, Fault.future_time)
            when = np.where((when >= 0) & (when <= now + MAX_AHEAD), when, np.nan)
            stamps = when if records.times is None else stamps
            columns["time"] = np.where(np.isnan(when), np.nan_to_num(stamps, nan=now), when)

        if fields.slices:
            columns["slice"] = _slices([raw[path] for path in fields.slices])
        for name, group in self.groups.items():
            columns[GROUP + name] = _group(raw[group.path], group)
        for path in self.features:
            columns[NUMBER + path], columns[CATEGORY + path] = values.feature(raw[path])
        for fault in set(faults[faults >= Fault.too_large].tolist()):
            row = np.argmax(faults == fault)
            self.first_rejected.setdefault(
                Fault(fault).name, (int(records.partitions[row]), int(records.offsets[row]))
            )
        origin = {"partition": records.partitions, "offset": records.offsets, "record_time": stamps}
        return pa.table(origin | {"fault": faults} | columns)


def features_of(events: pa.Table, paths: abc.Sequence[str]) -> dict[str, Any]:
    """The feature columns of mapped events, as learners take them."""
    columns = {}
    for path in paths:
        floats, categories = events[NUMBER + path].to_numpy(), events[CATEGORY + path].combine_chunks()
        if categories.null_count == len(events):
            columns[path] = floats
        elif np.isnan(floats).all():
            columns[path] = categories
        else:
            columns[path] = [
                x if c is None else c for x, c in zip(floats.tolist(), to_list(categories), strict=True)
            ]
    return columns


def _among(column: Any, keys: set[str | None]) -> Array:
    return translate(column, lambda value: identity(value) in keys, bool)


def _group(column: Any, group: Group) -> pa.Array:
    if group.bins:
        amounts = values.numbers(column)
        codes = np.where(
            np.isfinite(amounts), np.searchsorted(group.bins, amounts, "right"), len(group.bins) + 1
        )
        return values.coded(codes, [*group.bin_names, None])
    aliases = {key: name for name, others in group.aliases.items() for key in identities((name, *others))}
    return values.text(column, (lambda v: aliases.get(identity(v)) or spelling(v)) if aliases else spelling)


def _slices(columns: list[Any]) -> pa.Array:
    if len(columns) == 1:
        return values.text(columns[0], spelling)
    codes, distinct = factorize(list(zip(*map(to_list, columns), strict=True)))
    return values.coded(
        codes, [" / ".join(spelling(part) or "(unknown)" for part in key) for key in distinct]
    )
