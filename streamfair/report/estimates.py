"""What is shown besides the selection rates where there are weights, probabilities or several groups."""

from streamfair.metrics import AttributeResult, registry
from streamfair.report import groups
from streamfair.report.page import Block, Text

_WEIGHTS = "Rates are weighted, and their intervals rest on the effective size. Decisions counts people."
_PROBABILITIES = (
    "The groups are only probable, so the rates above are estimated by regression on the probabilities, and "
    "a group's Decisions is the sum of its probabilities. The estimates hold if the probabilities are "
    "calibrated, and if what they were computed from bears on the decision only through the group."
)
_SEVERAL = "Alone or in combination: people who are in several groups count in each"


def estimate_blocks(result: AttributeResult, limit: float | None) -> list[Block]:
    blocks: list[Block] = []
    if any(group[registry.EFFECTIVE_SIZE] is not None for group in result.groups.values()):
        is_probable = any(group[registry.WEIGHTED_RATE] is not None for group in result.groups.values())
        blocks.append(Text(_PROBABILITIES if is_probable else _WEIGHTS))
        blocks.append(groups.topic_table(result, "estimates", "Behind the estimates"))
    if result.alone_or_combined is not None:
        blocks.append(groups.selection_table(result.alone_or_combined, limit, _SEVERAL))
    return blocks
