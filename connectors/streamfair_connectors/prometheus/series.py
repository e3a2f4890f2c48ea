"""The names of the series, after `streamfair_`, and their help texts."""

from collections.abc import Iterator, Mapping

from streamfair.metrics.amounts.measures import AMOUNT_MEASURES
from streamfair.metrics.registry import GAPS, GROUP_MEASURES
from streamfair_connectors.prometheus.learner import LEARNER_SERIES

Labels = Mapping[str, str]
Samples = Iterator[tuple[str, Labels, float | None]]  # a series' name, its labels, and its value if defined

EXPORTED_MEASURES = [measure for measure in GROUP_MEASURES.values() if measure.exported]
EXPORTED_AMOUNTS = [measure for measure in AMOUNT_MEASURES.values() if measure.exported]
EXPORTED_GAPS = [gap for gap in GAPS.values() if gap.exported]
SERIES = {
    "monitor_up": "1 while a monitor runs. 0 while it starts, has failed, or has not saved for five minutes.",
    "monitor_failures_total": "How often a monitor has failed, or failed to start, in this process.",
    "config_refused": "1 while the config in a monitor's file is not the one in force.",
    "events_total": "Records of the source, by outcome: counted, rejected, duplicate or skipped.",
    "faults_total": "Records of the source that were rejected or skipped, by reason.",
    "set_aside_total": "Decisions that were counted without a faulty field, by fault.",
    "decisions_total": "Decisions counted since the start, each as it first came.",
    "overturned_total": "Revisions that changed a decision's outcome, by the outcome that they gave.",
    "window_decisions": "Decisions in a window.",
    "window_labels": "Labeled decisions in a window: the cells of the confusion matrix.",
    "window_non_answers": "Decisions of unknown group in a window that came under one spelling, such as NA.",
    "adjusted_impact_ratio": "With controls: the impact ratio among people who are alike.",
    "adjusted_difference": "With controls: the selection rate less the reference's, like with like.",
    "adjusted_amount_difference": "With controls: the mean amount less the reference's, like with like.",
    "adjusted_bound": "One end of the 95% interval of an adjusted figure.",
    "unmatched_decisions": "With controls: a group's decisions that have no like to be compared with.",
    "gap_reversed": "With controls: 1 if a group's raw and adjusted gaps point opposite ways.",
    "control_proxy_strength": "The chance that a control tells which of two people is in which group.",
    "hidden_decisions": "Decisions in a window whose group is too small or too far down to export.",
    "hidden_groups": "Groups that have decisions in a window and whose counts are not exported.",
    **{
        measure.name: f"{measure.title}. {measure.meaning}"
        for measure in (*EXPORTED_MEASURES, *EXPORTED_AMOUNTS, *EXPORTED_GAPS)
    },
    "group_bound": "The low and high ends of the 95% interval of a group's measure.",
    "gap_bound": "The low and high ends of the 95% interval of a gap between groups.",
    "obstacle": "1 while too little is seen of an attribute to call it ok, by reason.",
    "reference_missing": "1 while a named reference has never occurred, although other groups have.",
    "rule_limit": "A rule's limit.",
    "parity_status": "A group's live status under a rule: 0 too few, 1 ok, 2 watch, 3 breach.",
    "parity_evidence": "A group's progress toward a breach of a rule, from 0 to 1.",
    "parity_breach": "1 while a group is in a breach that is not accepted. Absent while catching up.",
    "parity_accepted": "1 while a group is in a breach that is accepted. Absent while catching up.",
    "parity_breach_step": "0 outside a breach, 1 in one, and one more each time it gets clearly worse.",
    "alert_value": "The ratio or difference of a group in breach, over its latest decisions.",
    "blind_spot": "1 for each thing that the monitor has lost sight of. Absent while catching up.",
    "slice_retired": "1 while a slice has fallen silent and is no longer watched.",
    "parity_drift": "1 for a while after a group's gap has moved. Absent while catching up.",
    "alert_info": "1 for each breach or drift now firing, with what it says in its labels.",
    "labels_total": "Records of the label source that are settled, by outcome.",
    "labels_waiting": "Labels that wait for their decision.",
    "decisions_pending": "Decisions that wait for their label.",
    "decisions_expired_total": "Decisions whose label did not come within the retention.",
    "conflicts_total": "Repeated decisions that differed from the first.",
    "revised_total": "Repeated decisions that replaced the one before.",
    "halves_waiting": "Requests and responses that wait for their other half.",
    "halves_repeated_total": "Requests and responses that came more than once.",
    "people_missing_total": "Decisions whose person was not found.",
    "people_rejected_total": "Records of the people source that were rejected.",
    "learner_boundary": "The score at which the learner decides for a group, where that is set by group.",
    **LEARNER_SERIES,
    "period_start_timestamp_seconds": "The event time at which the config last changed what is counted.",
    "lag_records": "Records of a partition that are not yet counted.",
    "catching_up": "1 until the end that the sources had at the start is reached.",
    "rejecting": "1 while most recent records are rejected.",
    "stale": "1 while the feed has been silent for longer than allowed.",
    "stale_after_seconds": "For how long the feed may be silent.",
    "last_event_timestamp_seconds": "The event time of the last decision counted.",
    "last_read_timestamp_seconds": "When a decision was last counted, or else the monitor's first start.",
    "last_checkpoint_timestamp_seconds": "When the state was last saved.",
}


def kind_of(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"
