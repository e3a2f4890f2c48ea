"""The search of `audit --explain`: a second pass over the file, which keeps its other columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfair._columns.arrays import Array, factorize, to_arrow
from streamfair._columns.groups import AND, RESERVED, UNKNOWN, GroupIndex
from streamfair._columns.times import UNDATED, day_numbers, day_range
from streamfair._columns.values import column_key
from streamfair.config import Config
from streamfair.engine.connectors import make_source
from streamfair.engine.mappers import make_mappers
from streamfair.errors import InputError
from streamfair.events import DropReason, EventMapper, Events, timestamps
from streamfair.explain.finding import FALSE_FINDING_CHANCE, SegmentSearch
from streamfair.metrics.segments import Segments
from streamfair.offline.sampling import batches, sample
from streamfair.results.assessment import Assessment

MAX_COLUMNS = 200
_MOSTLY = 0.9
_SAMPLED = 200  # values, that tell whether a column holds dates
_ISO_DATE = r"^\s*\d{4}-\d\d-\d\d"


def check_explainable(config: Config) -> None:
    """Refuse what the search would get wrong: each record must be one decision, with its group."""
    if not config.fields.decides:
        raise InputError("--explain compares selection rates. Give --decision, or a score with a cut-off.")
    if all(config.monitor_spec(config.models[0]).probable_part(name) for name in config.attributes):
        raise InputError("--explain needs each row's group, and there are only probabilities. Give --group.")
    is_joined = config.people is not None or config.source_format.is_paired
    if is_joined or config.fields.repeats == "latest" or config.fields.rows is not None:
        raise InputError(
            "--explain needs one record for each decision, and this config joins, revises or unpacks "
            "records. Leave it out, and list the columns in fields.context, which gives segments too."
        )


def explain_file(config: Config, start: date | None, end: date | None) -> dict[str, Segments]:
    """By attribute, the segments among the decisions that an audit of the same period counts."""
    events, columns = _read(config, _other_paths(config))
    rows = _counted(config, events, start, end)
    events = events[rows]
    fields = config.fields
    columns = {path: _with_dates(column.take(rows)) for path, column in columns.items()}
    if fields.time:
        columns[fields.time] = _dates(day_numbers(events.time, config.timezone))
    spec = config.monitor_spec(config.models[0])
    attributes = {name: parts for name, parts in spec.attributes.items() if not spec.probable_part(name)}
    groups = {name: events.group(name) for name in spec.columns if name in attributes}
    search = SegmentSearch(
        columns | groups,
        events.decision,
        counts=events.multiplicity if fields.count else None,
        weights=events.weight if fields.weight else None,
        person=events.person if fields.person else None,
    )
    return {
        name: search.run(
            _crossed([(groups[part], spec.group_index(part)) for part in parts]),
            reference=spec.policy.references.get(name),
            min_size=config.min_group_size,
            declared=list(spec.group_index(name).declared_keys),
            without=parts,
            chance=FALSE_FINDING_CHANCE / len(attributes),
        )
        for name, parts in attributes.items()
    }


def explained(assessment: Assessment, found: Mapping[str, Segments]) -> Assessment:
    """The assessment with the segments of some attributes."""
    results = dict(assessment.attributes)
    for name in found:
        results[name] = dataclasses.replace(results[name], searcher=partial(found.__getitem__, name))
    return dataclasses.replace(assessment, models={**assessment.models, assessment.model: results})


def _other_paths(config: Config) -> list[str]:
    """The columns that have no role, or that only describe a decision."""
    fields = config.fields
    roles = make_mappers(replace(config, learner=None))["source"].wanted.paths
    describing = [*fields.covariates, *fields.slices, *fields.where]
    taken = {column_key(path) for path in roles if path not in describing}
    taken |= {column_key(path) for group in config.groups.values() for path in group.paths}
    if fields.label:
        taken.add(column_key(fields.label.path))
    paths = [path for path in sample(config.source) if column_key(path) not in taken]
    if len(paths) > MAX_COLUMNS:
        raise InputError(
            f"--explain searches up to {MAX_COLUMNS} columns, not {len(paths):,}. Leave some out of the file."
        )
    return paths


def _read(config: Config, paths: Sequence[str]) -> tuple[Events, dict[str, pa.ChunkedArray]]:
    """Every record's event, and its values at `paths`."""
    with suppress(InputError):  # The reader refuses numbers whose decimal mark it cannot tell.
        return _pass(config, paths, numbers=paths)
    return _pass(config, paths, numbers=())


def _pass(
    config: Config, paths: Sequence[str], numbers: Sequence[str]
) -> tuple[Events, dict[str, pa.ChunkedArray]]:
    def mapper(context: Sequence[str]) -> EventMapper:
        fields = replace(config.fields, controls=(), categories=(), context=tuple(context))
        return make_mappers(replace(config, learner=None, fields=fields))["source"]

    plain = mapper(())
    wide = mapper(paths)
    wanted = dataclasses.replace(wide.wanted, numbers=[*plain.wanted.numbers, *numbers])
    events = []
    parts: dict[str, list[pa.Array]] = {path: [] for path in paths}
    for records in batches(make_source(config.source, "source", wanted)):
        decoded = wide.decode(records)
        events.append(plain.check(decoded, records))
        for path, own in parts.items():
            own.append(to_arrow(decoded.columns[path]))
    return Events.concat(events), {path: _joined(own) for path, own in parts.items()}


def _joined(parts: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Documents may give a field another type in each batch."""
    if len({part.type for part in parts}) > 1:
        parts = [
            pa.nulls(len(part), pa.string()) if pa.types.is_nested(part.type) else part.cast(pa.string())
            for part in parts
        ]
    return pa.chunked_array(parts)


def _counted(config: Config, events: Events, start: date | None, end: date | None) -> Array:
    """The rows that are valid, are the first with their id, and lie in the period."""
    rows = np.flatnonzero(events.drop_reason == DropReason.none)
    if config.fields.id:
        rows = rows[np.argsort(events.time[rows], kind="stable")]
        ids = events.id.take(rows).combine_chunks()
        codes = ids.dictionary_encode(null_encoding="encode").indices.to_numpy()
        rows = rows[np.union1d(np.unique(codes, return_index=True)[1], np.flatnonzero(ids.is_null()))]
    if start or end:
        first, last = day_range(start, end)
        days = day_numbers(events.time[rows], config.timezone)
        rows = rows[(days >= first) & (days <= last)]
    return rows


def _with_dates(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Text that is mostly ISO dates, as dates."""
    import pyarrow.compute as pc

    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    first = column.filter(pc.not_equal(column, ""))[:_SAMPLED]
    if (pc.mean(pc.match_substring_regex(first, _ISO_DATE)).as_py() or 0) < _MOSTLY:
        return column
    return _dates(day_numbers(timestamps.times(column.combine_chunks(), "UTC"), "UTC"))


def _dates(days: Array) -> pa.Array:
    return pa.array(days.astype(np.int32), pa.date32(), mask=days == UNDATED)


def _crossed(parts: Sequence[tuple[pa.ChunkedArray, GroupIndex]]) -> pa.Array:
    """Each row's group, under the name that the audit gives it."""
    rows = [index.rows_of(column) for column, index in parts]
    names = [index.names for _, index in parts]
    shape = [len(own) for own in names]
    codes, distinct = factorize(np.ravel_multi_index(rows, shape))
    crossed = []
    for combination in zip(*np.unravel_index(np.array(distinct, np.intp), shape), strict=True):
        own = [known[row] for known, row in zip(names, combination, strict=True)]
        crossed.append(AND.join(own) if set(own).isdisjoint(RESERVED) else RESERVED[UNKNOWN])
    return pa.DictionaryArray.from_arrays(codes, pa.array(crossed, pa.string()))
