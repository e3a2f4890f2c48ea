"""The result of `check`, as blocks for people to read."""

from collections.abc import Mapping

from streamfair.offline.check import ConfigCheck, Rejection, SourceCheck
from streamfair.report.events import tally_blocks
from streamfair.report.page import Block, Section, Table, Text

_MAX_LISTED = 20  # groups
_MAX_RECORD = 300  # characters


def check_summary(result: ConfigCheck) -> list[Section]:
    return [Section(f"[{name}]", _blocks(own)) for name, own in result.sources.items()]


def _blocks(own: SourceCheck) -> list[Block]:
    blocks = tally_blocks(own.account)
    if own.decoded:
        rows = [[str(value) for value in event.values()] for event in own.decoded]
        blocks.append(Table("The first events", "", list(own.decoded[0]), rows))
    for name in own.mapper.groups:
        blocks.append(Text(f"Groups of {name}: {_listing(own.groups(name))}"))
        if non_answers := own.non_answers(name):
            blocks.append(Text(f"Non-answers among its unknown: {_listing(non_answers)}"))
    blocks += [Text(f"Values of {path}: {listing}") for path, listing in own.values.items()]
    if own.never_present:
        blocks.append(Text(f"Never present: {', '.join(own.never_present)}", "watch"))
    return [*blocks, *map(_rejection, own.rejected)]


def _listing(sizes: Mapping[str, int]) -> str:
    listed = [f"{name} ({n:,})" for name, n in sizes.items()]
    if len(listed) > _MAX_LISTED:
        listed[_MAX_LISTED:] = [f"of {len(listed):,}"]
    return ", ".join(listed)


def _rejection(record: Rejection) -> Text:
    found = {path: value for path, value in record.raw.items() if value is not None}
    place = f"partition {record.partition}, offset {record.offset}"
    return Text(f"Rejected as {record.reason} at {place}: {str(found or '')[:_MAX_RECORD]}")
