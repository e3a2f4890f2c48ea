"""Map records to checked events.

A record is dropped only when what it is there for cannot be read: a decision's outcome, a late label's id and
outcome, or a person's id. A fault in any other field costs that field.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.times import MAX_AHEAD
from streamfair._columns.values import canonical_key
from streamfair.events import sizes, timestamps, values
from streamfair.events.amounts import AmountReader
from streamfair.events.decoding import Decoder, id_in_key
from streamfair.events.documents import Decoded
from streamfair.events.fields import Fields, Group, Score, canonical_keys
from streamfair.events.findings import Findings
from streamfair.events.formats.doubts import FeedTraits, UpdateFinder
from streamfair.events.formats.key_changes import key_change_columns
from streamfair.events.formats.rows import FORMER_ID, RowDecoder, Unpack, items_at
from streamfair.events.groups import group_names, slice_names
from streamfair.events.outcomes import FAVORABLE, IGNORED, MISSING, UNLISTED, OutcomeCoder
from streamfair.events.reasons import DropReason, FieldFault, is_rejected
from streamfair.events.records import Records, Wanted
from streamfair.events.schema import CATEGORY, GROUP, NUMBER, TRAIT, Events
from streamfair.events.stages import OutcomeReader
from streamfair.events.traits import LABEL_UNIT, UNDECLARED, UNIT, trait_column
from streamfair.metrics.counts import MAX_SCORE, round_scores

Content = Literal["decisions", "labels", "people"]


class EventMapper:
    """Turns records into `Events`, one for each of their rows, whether or not it is valid.

    Parameters
    ----------
    fields, groups, features
        What to read. Features are paths.
    timezone
        Of times that name no zone.
    content
        What the records are. People are rows of a table by key, where a tombstone deletes.
    forwarded
        Whether rejected records are sent on, for which their keys are needed.
    unpack
        What gives the rows of a record. By default each record is one row, or has the list `fields.rows`.
    origins
        Paths that should have one value in all rows, such as the name of their model.
    """

    def __init__(
        self,
        fields: Fields,
        groups: Mapping[str, Group],
        features: Sequence[str] = (),
        timezone: str = "UTC",
        content: Content = "decisions",
        forwarded: bool = False,
        unpack: Unpack | None = None,
        origins: Sequence[str] = (),
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.fields = fields
        self.groups = groups
        self.features = features
        self._described = list(dict.fromkeys([*features, *fields.covariates]))
        self.content = content
        self._timezone = timezone
        self._wall_clock = wall_clock
        specs = {"decision": fields.decision, "label": fields.label}
        self.outcomes = {role: OutcomeCoder(spec) for role, spec in specs.items() if spec}
        self._read_outcomes = OutcomeReader(fields)
        self.outcomes |= self._read_outcomes.coders
        self.amounts = _amount_readers(fields, content)
        self._find_traits = FeedTraits(origins, fields.decision)
        self._changed_at = unpack.changed_at if unpack else None
        self._has_former_ids = bool(unpack and unpack.row_key and fields.id)
        self.implied_paths = [*origins, *(unpack.paths if unpack else ())]  # that the format asks for
        is_plain = content == "decisions" and fields.repeats != "latest" and not (unpack or fields.rows)
        self._find_updates = UpdateFinder() if is_plain else None
        self.wanted = self._wanted(forwarded)
        if unpack is None and fields.rows is not None:
            unpack = items_at(fields.rows)
        paths = list(dict.fromkeys([*self.wanted.paths, *self._find_traits.neighbors]))
        lists = self.wanted.lists
        self.decode = Decoder(paths, lists) if unpack is None else RowDecoder(paths, unpack, fields.id, lists)
        self.first_rejected: dict[str, tuple[int, int]] = {}  # by reason, a partition and an offset

    def _number_paths(self) -> list[str]:
        numbers = [*self._described, *(group.path for group in self.groups.values() if group.bins)]
        numbers += [path for group in self.groups.values() for path in group.probabilities.values()]
        numbers += self.fields.sizes
        numbers += [reader.path for reader in self.amounts.values()]
        if self.fields.scored:
            numbers.append(self.fields.scored.path)
        return numbers

    def _wanted(self, forwarded: bool) -> Wanted:
        fields = self.fields
        numbers = self._number_paths()
        paths = [
            *(path for path in (fields.id, fields.person, fields.time) if path is not None),
            *fields.slices,
            *fields.where,
            *(coder.spec.path for coder in self.outcomes.values()),
            *(path for group in self.groups.values() for path in group.paths),
            *numbers,
            *self.implied_paths,
        ]
        return Wanted(
            paths=list(dict.fromkeys(paths)),
            numbers=numbers,
            lists=[group.path for group in self.groups.values() if group.path and not group.bins],
            time=None if fields.time_format else fields.time,
            keyed=self.content == "people",
            forwarded=forwarded,
        )

    def __call__(self, records: Records) -> Events:
        events = self.check(self.decode(records), records)
        columns = {}
        if self._find_updates and (updates := self._find_updates(records)) is not None:
            updates &= events.drop_reason != DropReason.filtered
            columns[TRAIT + UNDECLARED] = trait_column(updates, ["debezium"])
        if records.takes_over is not None and records.takes_over[0]:
            columns["takes_over"] = np.arange(len(events)) == 0
        return events.with_columns(columns) if columns else events

    @property
    def partial_lists(self) -> dict[str, str]:
        """By its path, a sentence on each list of several items from which only one has been taken."""
        return {
            path: f"{path!r} holds up to {n:,} items, and only one is read. If each is a decision, the "
            "others are not counted: set fields.rows, or the source's format."
            for path, n in self.decode.longest_lists.items()
            if n > 1
        }

    def check(self, decoded: Decoded, records: Records) -> Events:
        """Map the rows that were decoded from some records."""
        raw, reasons, wrong_types, parents = decoded
        if parents is not None:
            times = None if records.times is None else records.times[parents]
            records = Records(records.partitions[parents], records.offsets[parents], pa.table({}), times)
        findings = Findings(reasons)
        self._filter(raw, findings)
        self._note_wrong_types(wrong_types, findings)
        columns: dict[str, Any] = {"partition": records.partitions, "offset": records.offsets}
        columns |= self._find_traits(raw, findings.kept)
        if records.multiplicity is not None:
            columns["multiplicity"] = records.multiplicity
        if self.fields.sizes:
            columns |= self._sizes(raw, findings)
        if coder := self.outcomes.get("decision"):
            codes = coder(raw[coder.spec.path], _n_kept(records, findings))
            columns["decision"] = findings.drop_undecided(codes)
        if score := self.fields.scored:
            columns |= _scores(raw[score.path], score, findings)
        if self._read_outcomes.coders:
            columns |= self._named_outcomes(raw, findings, has_decision="decision" in columns)
        if coder := self.outcomes.get("label"):
            columns["label"] = self._labels(coder(raw[coder.spec.path], _n_kept(records, findings)), findings)
        columns |= self._amounts(raw, findings)
        columns |= self._ids(raw, records, findings)
        columns |= self._times(raw, records, findings)
        columns |= self._descriptions(raw, findings)
        if self._changed_at:
            columns["changed_at"] = values.numbers(raw[self._changed_at])
        if self._has_former_ids:
            columns |= key_change_columns(values.ids(raw[FORMER_ID]), columns, findings)
        self._note_first_rejected(records, reasons)
        return Events.of(columns | {"drop_reason": reasons, "field_faults": findings.field_faults})

    def _filter(self, raw: Mapping[str, Any], findings: Findings) -> None:
        """A row whose key has changed comes with few of its values, and is filtered by those alone."""
        for path, allowed in self.fields.where.items():
            is_out = ~_among(raw[path], canonical_keys(allowed))
            findings.drop(is_out, DropReason.filtered)
            if self._has_former_ids:
                is_out &= (findings.reasons == DropReason.key_changed) & ~_among(raw[path], {None})
                findings.reasons[is_out] = DropReason.filtered

    def _note_wrong_types(self, wrong_types: Mapping[str, list[int]], findings: Findings) -> None:
        outcome = self.outcomes.get("label" if self.content == "labels" else "decision")
        for path, rows in wrong_types.items():
            findings.set_aside(rows, FieldFault.wrong_type)
            if outcome and path == outcome.spec.path:
                findings.drop(np.isin(np.arange(len(findings.reasons)), rows), DropReason.wrong_type)

    def _sizes(self, raw: Mapping[str, Any], findings: Findings) -> dict[str, Array]:
        """The count and the weight. Rows with a count may be a table's, with its totals among them."""
        for are_totals in sizes.total_rows(raw, self.fields, self.groups):
            findings.drop(are_totals, DropReason.total_row)
        columns, dropped = sizes.read_sizes(raw, self.fields)
        for reason, rows in dropped.items():
            findings.drop(rows, reason)
        return columns

    def _named_outcomes(
        self, raw: Mapping[str, Any], findings: Findings, has_decision: bool
    ) -> dict[str, Array]:
        columns, whole_funnel, is_unlisted, is_out_of_order = self._read_outcomes(raw, findings.kept)
        findings.set_aside(is_unlisted, FieldFault.unknown_outcome)
        findings.set_aside(is_out_of_order, FieldFault.out_of_order)
        if whole_funnel is None or has_decision:
            return columns
        return columns | {"decision": findings.drop_undecided(whole_funnel)}

    def _labels(self, codes: Array, findings: Findings) -> Array:
        if self.content == "labels":
            findings.drop(codes == UNLISTED, DropReason.unknown_label)
            findings.drop((codes == MISSING) | (codes == IGNORED), DropReason.ignored_value)
        else:
            findings.set_aside(codes == UNLISTED, FieldFault.unknown_label)
        return np.maximum(codes, MISSING)

    def _amounts(self, raw: Mapping[str, Any], findings: Findings) -> dict[str, Array]:
        """Where the stream has no decisions, every event is counted as a favorable one."""
        columns = {}
        if self.content == "decisions" and self.fields.is_judged and not self.fields.decides:
            columns["decision"] = np.full(len(findings.reasons), FAVORABLE, np.int8)
        if reader := self.amounts.get("amount"):
            columns["amount"], is_bad, columns[TRAIT + UNIT] = reader(raw[reader.path], findings.kept)
            findings.set_aside(is_bad, FieldFault.bad_amount)
            if not self.fields.decides:
                findings.set_aside(np.isnan(columns["amount"]) & ~is_bad, FieldFault.no_amount)
            if self.fields.scored and self.fields.scored.path == reader.path:
                columns["score"] = round_scores(columns["amount"])
        if reader := self.amounts.get("amount_label"):
            columns["amount_label"], is_bad, units = reader(raw[reader.path], findings.kept)
            columns[TRAIT + LABEL_UNIT] = units
            is_missing = np.isnan(columns["amount_label"])
            if self.content == "labels":
                findings.drop(is_bad, DropReason.unknown_label)
                findings.drop(is_missing, DropReason.ignored_value)
            else:
                findings.set_aside(is_bad, FieldFault.bad_amount_label)
            columns["label"] = np.where(is_missing, MISSING, FAVORABLE)
        return columns

    def _ids(self, raw: Mapping[str, Any], records: Records, findings: Findings) -> dict[str, pa.Array]:
        columns = {}
        if self.fields.person is not None:
            columns["person"] = values.ids(raw[self.fields.person])
        if self.fields.id is None:
            return columns
        ids = values.ids(raw[self.fields.id])
        if self.content == "people":
            ids = _with_tombstones_named(ids, self.fields.id, records, findings)
        absent = np.asarray(ids.is_null())
        if self.content == "decisions":
            findings.set_aside(absent, FieldFault.missing_id)
        else:
            findings.drop(absent, DropReason.missing_id)
        return columns | {"id": ids}

    def _times(self, raw: Mapping[str, Any], records: Records, findings: Findings) -> dict[str, Array]:
        """An event's time is its own, or else its record's. With no path for one, it is when it was read."""
        now = self._wall_clock()
        stamps = np.full(len(records), np.nan) if records.times is None else _plausible(records.times, now)
        if self.fields.time is None:
            return {"record_time": stamps, "time": np.where(np.isnan(stamps), now, stamps)}
        written = timestamps.times(raw[self.fields.time], self._timezone, self.fields.time_format)
        own = _plausible(written, now)
        unusable = np.isnan(own)
        if unusable.any():
            ahead = written > now
            findings.set_aside(unusable & ahead, FieldFault.future_time)
            findings.set_aside(unusable & ~ahead, FieldFault.bad_time)
        return {
            "record_time": own if records.times is None else stamps,
            "time": np.where(unusable, stamps, own),
        }

    def _descriptions(self, raw: Mapping[str, Any], findings: Findings) -> dict[str, Any]:
        """The slice, the groups, the features and the covariates."""
        columns = {}
        if self.fields.slices:
            columns["slice"] = slice_names([raw[path] for path in self.fields.slices])
        for name, group in self.groups.items():
            if group.probabilities:
                shares, is_bad = sizes.read_shares(raw, name, group)
                findings.set_aside(is_bad, FieldFault.bad_probabilities)
                columns |= shares
            else:
                columns[GROUP + name] = group_names(raw[group.path], group)
        for path in self._described:
            columns[NUMBER + path], columns[CATEGORY + path] = values.feature(raw[path])
        return columns

    def _note_first_rejected(self, records: Records, reasons: Array) -> None:
        dropped = reasons[reasons != DropReason.none]
        for reason in np.unique(dropped[is_rejected(dropped)]).tolist():
            row = np.argmax(reasons == reason)
            place = int(records.partitions[row]), int(records.offsets[row])
            self.first_rejected.setdefault(DropReason(reason).name, place)


def _amount_readers(fields: Fields, content: Content) -> dict[str, AmountReader]:
    """By the column of the events that each fills. Records of labels hold no amount."""
    spec = fields.amounts
    if spec is None:
        return {}
    paths = {"amount": None if content == "labels" else spec.path, "amount_label": spec.label}
    return {column: AmountReader(path, spec) for column, path in paths.items() if path}


def _with_tombstones_named(ids: pa.Array, path: str, records: Records, findings: Findings) -> pa.Array:
    """A tombstone has no value to read an id from, so its key names the person."""
    unnamed = np.flatnonzero((findings.reasons == DropReason.tombstone) & np.asarray(ids.is_null()))
    if records.keys is None or not len(unnamed):
        return ids
    named = ids.to_pylist()
    for row in unnamed.tolist():
        named[row] = id_in_key(records.keys[row].as_py(), path)
    return values.ids(named)


def _among(column: Any, keys: set[str | None]) -> Array:
    return map_distinct(column, lambda value: canonical_key(value) in keys, bool)


def _plausible(times: Array, now: float) -> Array:
    return np.where((times >= 0) & (times <= now + MAX_AHEAD), times, np.nan)


def _n_kept(records: Records, findings: Findings) -> Array:
    """For how many rows that are kept each record stands."""
    return findings.kept if records.multiplicity is None else np.where(findings.kept, records.multiplicity, 0)


def _scores(column: Any, spec: Score, findings: Findings) -> dict[str, Array]:
    """The scores and, where they have a cut-off, the decisions that they give."""
    scores = values.numbers(column)
    bad = np.abs(scores) > MAX_SCORE
    columns = {"score": round_scores(np.where(bad, np.nan, scores))}
    if spec.cut_off is None:
        findings.set_aside(bad, FieldFault.bad_score)
        return columns
    findings.drop(bad | np.isnan(scores), DropReason.bad_score)
    favorable = scores > spec.cut_off if spec.favors_high else scores < spec.cut_off
    return columns | {"decision": favorable.view(np.int8)}
