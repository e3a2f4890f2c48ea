"""A dry run of a config on the first records of its sources. It changes no state and commits no offset."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from logging import getLogger
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array, to_list
from streamfair._columns.groups import FIRST_GROUP, RESERVED, UNKNOWN, GroupIndex, members
from streamfair._columns.shares import named
from streamfair.config import Config, ConnectorConfig
from streamfair.engine import proxies
from streamfair.engine.carry_over import CarryOver
from streamfair.engine.connectors import make_sink
from streamfair.engine.mappers import make_mappers
from streamfair.engine.references import absent_references
from streamfair.errors import InputError
from streamfair.events import DropReason, EventMapper, Events, Records
from streamfair.events.outcomes import FAVORABLE, MISSING, UNFAVORABLE
from streamfair.events.reasons import is_rejected
from streamfair.events.schema import OUTCOME
from streamfair.metrics.findings import with_nulls
from streamfair.offline import sanity_checks
from streamfair.offline.sampling import SAMPLE_SIZE, first_records
from streamfair.offline.scan import Batch, PairScan, RandomSample, scan
from streamfair.offline.shapes import WITH_HEADERS, Shape, recognise
from streamfair.results.tally import Tally
from streamfair.state.store import open_store

log = getLogger(__name__)

_N_DECODED = 5
_N_REJECTED = 3  # for each reason
_IN_FLIGHT = 0.05  # the share of responses that may be ahead of their requests at the end of a log
_OUTCOMES = {FAVORABLE: "favorable", UNFAVORABLE: "unfavorable", MISSING: "-"}


class Rejection(msgspec.Struct, frozen=True):
    """A rejected record, with what it holds at the mapped paths."""

    reason: str
    partition: int
    offset: int
    raw: dict[str, Any]


@dataclass
class SourceCheck:
    """What the first records of one source hold."""

    mapper: EventMapper
    indexes: dict[str, GroupIndex]  # of the attributes that this source gives
    tally: Counter[str] = field(default_factory=Counter)
    decoded: list[dict[str, Any]] = field(default_factory=list)  # the first events, by field
    rejected: list[Rejection] = field(default_factory=list)
    rows: dict[str, Counter[int]] = field(default_factory=dict)  # events by attribute and row of its index
    present: set[str] = field(default_factory=set)  # the paths that have had a value
    sample: RandomSample = field(default_factory=lambda: RandomSample(proxies.SAMPLE))
    first: list[Records] = field(default_factory=list)  # the first batch
    halves: dict[str, int] = field(default_factory=dict)  # of a model server's log, as `Pairing` tallies them
    unpaired: str | None = None  # why no request has met its response
    n_unmatched: int = 0  # rows of responses whose request is nowhere in the log

    @property
    def account(self) -> Tally:
        return Tally(self.tally, joins=self.halves)

    def groups(self, attribute: str) -> dict[str, int]:
        """The events of each group, the largest first. Non-answers are among those of no group."""
        index = self.indexes[attribute]
        compared = index.compared
        sizes = Counter[str]()
        for row, n in self.rows.get(attribute, {}).items():
            sizes[index.names[compared[row]]] += n
        return dict(sizes.most_common())

    def non_answers(self, attribute: str) -> dict[str, int]:
        index = self.indexes[attribute]
        compared = index.compared
        rows = self.rows.get(attribute, Counter()).most_common()
        return {index.names[row]: n for row, n in rows if row >= FIRST_GROUP and compared[row] == UNKNOWN}

    @property
    def values(self) -> dict[str, str]:
        """By path, the values of the decision and the label, with their counts."""
        values: dict[str, str] = {}
        for coder in self.mapper.outcomes.values():  # Of the stages in one column, the first sees everyone.
            values.setdefault(coder.spec.path, coder.listing())
        return values

    @property
    def never_present(self) -> list[str]:
        configured = [path for path in self.mapper.wanted.paths if path not in self.mapper.implied_paths]
        return [path for path in configured if self.tally and path not in self.present]

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.account.to_dict(),
            "decoded": self.decoded,
            "groups": {name: self.groups(name) for name in self.mapper.groups},
            "non_answers": {name: self.non_answers(name) for name in self.mapper.groups},
            "values": self.values,
            "never_present": self.never_present,
            "partial_lists": list(self.mapper.partial_lists),
            "rejected": [msgspec.structs.asdict(rejection) for rejection in self.rejected],
        }


@dataclass(frozen=True)
class ConfigCheck:
    config: Config
    sources: dict[str, SourceCheck]  # by the name of the source's table
    shape: Shape  # that the records of [source] seem to have

    @property
    def advice(self) -> str | None:
        """What to set, if the records have another shape than the config says."""
        declared = self.config.source_format.format
        if self.shape.format != "json":
            return None if self.shape.format == declared else self.shape.advice
        if declared == "json" and self.config.fields.rows is None:
            return self.shape.advice
        return None if self.config.source_format.is_paired else self.shape.unreadable

    @property
    def doubts(self) -> list[str]:
        """Why decisions may go uncounted, or count twice, although no record is rejected."""
        doubts = [text for own in self.sources.values() for text in own.mapper.partial_lists.values()]
        # A list that the config does not reach into is no reason for doubt.
        if self.advice and (doubts or self.shape.format != "json"):
            doubts.append(self.advice)
        source = self.sources["source"]
        if source.n_unmatched > _IN_FLIGHT * source.tally["counted"]:
            doubts.append(
                f"The log has no request for {source.n_unmatched:,} of its responses' rows, so those are not "
                "counted. Check whether the logger drops requests."
            )
        return doubts

    @property
    def verdict(self) -> str:
        """What to say in the end, if there is no mistake."""
        if not self.sources["source"].tally:
            return "The source is empty so far."
        if self.doubts:
            return " ".join(["The config runs, but its figures may be wrong.", *self.doubts])
        return "The config works."

    @property
    def notes(self) -> list[str]:
        notes = [note for own in self.sources.values() for note in sanity_checks.outcome_notes(own.mapper)]
        if self.config.fields.repeats == "latest":
            notes.append("These figures count every revision. `run` counts each decision once, as revised.")
        return notes

    def raise_on_mistakes(self) -> None:
        """Raise `InputError` for the first thing that would keep a service from seeing."""
        for name, own in self.sources.items():
            try:
                self._check_source(own)
            except InputError as error:
                if name == "source" and self.advice:
                    raise InputError(f"{self.advice} As it is: {error}") from None
                raise
        self._check_every_decision_counts()

    def _check_source(self, own: SourceCheck) -> None:
        sanity_checks.check_doubts(own.account.doubts)
        sanity_checks.check_outcomes(own.mapper)
        events = own.account.events
        if own.unpaired and not events["rejected"]:
            raise InputError(own.unpaired)
        if own.tally:
            sanity_checks.check_counted(own.tally)
        if events["rejected"] > events["counted"]:
            raise InputError(sanity_checks.describe_rejections(own.tally))
        self._check_groups(own)
        if sample := own.sample.n_offered and own.sample.events():
            sanity_checks.check_amounts(
                own.mapper,
                bool(np.isfinite(sample.amount).any()),
                bool(np.isfinite(sample.amount_label).any()),
            )
        if own.sample.n_offered:
            found = proxies.find_proxies(own.sample.events(), own.mapper)
            proxies.refuse_restatements(found, "Take it out of learner.features.")

    def _check_every_decision_counts(self) -> None:
        """One of a row's several scores, or the first of its applicants, is a doubt and no mistake."""
        fields = self.config.fields
        lists = tuple(f"{path}." for path in self.sources["source"].mapper.partial_lists)
        if self.advice and not fields.decision and fields.scored and fields.scored.path.startswith(lists):
            raise InputError(" ".join(self.doubts))

    def _check_groups(self, own: SourceCheck) -> None:
        seen = {name: [group for group in own.groups(name) if group not in RESERVED] for name in own.indexes}
        for name in own.mapper.groups:
            if own.tally and not seen[name]:
                raise InputError(sanity_checks.describe_no_groups(name, own.non_answers(name)))
        for message in absent_references(self.config, seen).values():
            raise InputError(f"{message} If it comes later in the stream, raise --records.")

    def to_dict(self) -> dict[str, Any]:
        """What `check --json` prints."""
        return {name: own.to_dict() for name, own in self.sources.items()}


def check(config: Config, n_records: int) -> ConfigCheck:
    """Try the stored state, the learner and the sinks, and then read `n_records` of each source."""
    _check_state_and_learner(config)
    for name, table in config.sinks.items():
        make_sink(table, name).close()
    spec = config.monitor_spec(config.models[0])
    sources = {}
    for name, mapper in make_mappers(config).items():
        given = [key for key, parts in config.attributes.items() if set(parts) <= set(mapper.groups)]
        own = SourceCheck(mapper, {attribute: spec.group_index(attribute) for attribute in given})
        if name == "source" and config.source_format.is_paired:
            _look_at_pairs(own, config, n_records)
        else:
            _look_at_rows(own, config, name, n_records)
        sources[name] = own
    return ConfigCheck(config, sources, _shape(_from_the_start(config.source), sources["source"]))


def _shape(table: ConnectorConfig, own: SourceCheck) -> Shape:
    """A topic is read once more, since its headers show the shape and the config may not ask for them."""
    return recognise(table, first_records(table, WITH_HEADERS) if table.type == "kafka" else own.first)


def _look_at_rows(own: SourceCheck, config: Config, name: str, n_records: int) -> None:
    for batch in scan(_from_the_start(config.sources[name]), own.mapper, name=name, limit=n_records):
        raw = {path: to_list(column) for path, column in own.mapper.decode(batch.records).columns.items()}
        own.present |= {path for path in raw if any(value not in (None, "") for value in raw[path])}
        _look(own, batch, raw, config)


def _look_at_pairs(own: SourceCheck, config: Config, n_records: int) -> None:
    names = [name for name in config.sources if name in ("requests", "source")]
    pairs = PairScan(config, own.mapper)
    for batch in pairs({name: _from_the_start(config.sources[name]) for name in names}, n_records):
        _look(own, batch, {}, config)
    own.present = pairs.present
    own.halves = dict(pairs.halves)
    own.n_unmatched = pairs.n_unmatched
    if len(pairs.sides) == 1:
        found = "requests" if True in pairs.sides else "responses"
        own.unpaired = f"The log holds only {found}, and a decision needs both halves. Have both logged."
    elif pairs.sides and not own.tally["counted"]:
        own.unpaired = "No request has the id of a response. If they lie far apart, raise --records."


def _check_state_and_learner(config: Config) -> None:
    saved = {}
    if config.state_path.exists():
        with open_store(config.state_path, owner=False) as store:
            saved = store.load()
        if changes := CarryOver(config, saved).texts:
            log.warning("This config would start a new period: %s.", "; ".join(changes))
    if config.learner is not None:
        from streamfair.engine.shadow import ShadowLearner  # It brings in Numba.

        ShadowLearner(config, saved.get("learner", {}))


def _from_the_start(table: ConnectorConfig) -> ConnectorConfig:
    """A source that starts at its end would have nothing to look at."""
    if table.options.get("start") != "latest":
        return table
    return replace(table, options=table.options | {"start": "earliest"})


def _look(own: SourceCheck, batch: Batch, raw: dict[str, list[Any]], config: Config) -> None:
    own.first = own.first or [batch.records[:SAMPLE_SIZE]]
    own.tally = batch.tally
    own.sample.add(batch.counted)
    own.decoded += _decoded(batch.counted[: _N_DECODED - len(own.decoded)], own.mapper)
    for attribute, index in own.indexes.items():
        own.rows.setdefault(attribute, Counter()).update(_people(batch.counted, attribute, index, config))
    reasons = batch.events.drop_reason
    for reason in np.unique(reasons[is_rejected(reasons)]).tolist():
        room = _N_REJECTED - sum(kept.reason == DropReason(reason).name for kept in own.rejected)
        own.rejected += _rejections(batch.events, raw, np.flatnonzero(reasons == reason)[:room])


def _people(events: Events, attribute: str, index: GroupIndex, config: Config) -> Counter[int]:
    """The people in each row of an attribute's index. A probable group has the sum of their shares."""
    parts = config.attributes[attribute]
    rows = index.rows_of(members([events.group(part) for part in parts]))
    probable = next((part for part in parts if config.groups[part].probabilities), None)
    people = Counter[int]()
    for row, n in enumerate(np.bincount(rows, events.multiplicity).tolist()):
        if probable is None or index.compared[row] < FIRST_GROUP:
            people[row] = round(n)
            continue
        sizes = np.where(rows == row, events.multiplicity, 0) @ events.shares(probable)
        for group, size in zip(config.groups[probable].probable_groups, sizes.tolist(), strict=True):
            if size:
                people[index[named(index.names[row], group)]] += round(size)
    return +people


def _rejections(events: Events, raw: dict[str, list[Any]], rows: Array) -> list[Rejection]:
    return [
        Rejection(
            reason=DropReason(events.drop_reason[row]).name,
            partition=int(events.partition[row]),
            offset=int(events.offset[row]),
            raw={path: column[row] for path, column in raw.items()},
        )
        for row in rows.tolist()
    ]


def _decoded(events: Events, mapper: EventMapper) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {"time": [_clock_time(time) for time in events.time.tolist()]}
    for name in filter(events.has, ("id", "slice", "score")):
        columns[name] = events.column(name).to_pylist()
    for name in filter(events.has, ("amount", "amount_label")):
        columns[name] = with_nulls(events.column(name).to_numpy())
    for name, is_mapped in {"decision": mapper.fields.decides, "label": mapper.fields.label}.items():
        if is_mapped:
            columns[name] = [_OUTCOMES[code] for code in events.column(name).to_pylist()]
    for name in mapper.fields.named_outcomes:
        columns[OUTCOME + name] = [_OUTCOMES[code] for code in events.outcome(name).tolist()]
    for name in mapper.groups:
        columns[name] = events.group(name).to_pylist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _clock_time(seconds: float) -> str:
    return "-" if np.isnan(seconds) else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
