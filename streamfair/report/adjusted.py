"""The adjusted figures beside the raw ones, and what must be said about them."""

from collections.abc import Iterable, Iterator

from streamfair._columns.words import in_words
from streamfair.metrics import AttributeResult
from streamfair.metrics.adjusted.results import AdjustedResult, Control
from streamfair.metrics.amounts.findings import amount_form
from streamfair.metrics.findings import p_value_text
from streamfair.report.groups import badge, ratio_text
from streamfair.report.page import Block, Cell, Figure, Table, Text, figure, span

_METHODS = {
    "mantel_haenszel": "within strata (Mantel-Haenszel)",
    "bands": "within strata, with numbers in narrow bands",
    "regression": "by regression",
}
_NOTE = (
    "Each group is compared with the reference among people who are alike in the controls. Those with "
    "no like have next to no part in that. Beside a figure is its 95% interval."
)


def adjusted_blocks(
    result: AttributeResult, limit: float | None, accepted: Iterable[str] = ()
) -> list[Block]:
    adjusted = result.adjusted
    if adjusted is None:
        return []
    columns = {name: dict(_cells(result, adjusted, name, limit)) for name in adjusted.groups}
    rows: list[list[Cell]] = [
        [name, *cells.values(), badge(adjusted.groups[name], name in accepted)]
        for name, cells in columns.items()
    ]
    header = ["Group", *next(iter(columns.values()), ()), "Adjusted status"]
    title = f"Like with like, by {in_words(own.name for own in adjusted.controls)}: {adjusted.status}"
    return [Table(title, _NOTE, header, rows), Text(" ".join(_method_sentences(adjusted)))]


def _cells(
    result: AttributeResult, adjusted: AdjustedResult, name: str, limit: float | None
) -> Iterator[tuple[str, Cell]]:
    raw = result.groups[name]
    own = adjusted.groups[name]
    yield "With no like", figure(own["unmatched"], ",.0f")
    if result.has_decisions:
        is_reference = name == result.reference
        ratio, p_value = (own[measure] for measure in ("impact_ratio", "p_value"))
        beside = "reference" if is_reference else span(own.interval("impact_ratio"))
        yield "Raw ratio", figure(raw.impact_ratio, ".3f")
        yield "Adjusted ratio", figure(None) if ratio is None else Figure(ratio_text(ratio, limit), beside)
        difference = None if is_reference else own["difference"]
        yield "Adjusted difference", figure(difference, "z.1%", own.interval("difference"))
        yield "p-value", figure(None) if p_value is None else Figure(p_value_text(p_value))
    if result.amount:
        form = amount_form(result.amount.deviation and result.amount.deviation / 10)
        gap = figure(own["amount_difference"], form, own.interval("amount_difference"))
        if name == result.amount.reference:
            gap = Figure("reference")
        yield "Raw difference in amount", figure(raw["amount_difference"], form)
        yield "Adjusted difference in amount", gap


def _method_sentences(adjusted: AdjustedResult) -> Iterator[str]:
    for what, method in (("Decisions", adjusted.method), ("Amounts", adjusted.amount_method)):
        if method:
            yield f"{what} are compared {_METHODS[method]}."
    if numbers := [own.name for own in adjusted.controls if own.used_as != "categories"]:
        yield f"Read as quantities: {', '.join(numbers)}. If one holds codes, name it as a category."
    yield from filter(None, map(_untidy_values, adjusted.controls))


def _untidy_values(control: Control) -> str | None:
    counts = {"is missing": control.missing, "is text among numbers": control.text}
    found = " and ".join(f"{words} for {n:,}" for words, n in counts.items() if n)
    return f"{control.name} {found}, who are compared with one another." if found else None


def adjusted_banners(results: Iterable[AttributeResult]) -> list[Text]:
    """Where the raw and the adjusted figures tell different stories, and why to doubt the second."""
    banners = []
    for result in results:
        if adjusted := result.adjusted:
            notes = [*_explained(result, adjusted), *map(str, adjusted.reversals[:1]), adjusted.proxy_note]
            banners += [Text(f"By {result.name}. {note}", "watch") for note in notes if note]
    return banners


def _explained(result: AttributeResult, adjusted: AdjustedResult) -> Iterator[str]:
    """The worst raw finding that the controls take away."""
    for finding in result.findings:
        group = adjusted.groups.get(finding.group)
        if group and group.rules[finding.rule.name] == "ok":
            yield f"The raw figure is outside a limit, and the adjusted one is not. {finding}"
            return
