"""Write the Grafana dashboard and the PrometheusRule: python -m deploy.generate"""

import textwrap
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

from streamfair.metrics.amounts.measures import ALL_GROUP_MEASURES
from streamfair.metrics.registry import ACCURACY, GAPS, IMPACT_RATIO, PARITY_RATIO, PERCENT
from streamfair.metrics.rules import STATUSES

HERE = Path(__file__).parent
SOURCE = style.DataSourceRef("prometheus", "${datasource}")
# Label matchers, each narrower than the last.
MONITOR = 'monitor="$monitor"'
MODELS = f'{MONITOR}, attribute="$attribute", slice=~"$slice"'
MODEL = f'{MODELS}, model="$model"'
WINDOW = f'{MODEL}, window="$window"'
SIDE_BY_SIDE = f'{MODELS}, window="$window"'
GROUP = "{{group}} {{slice}}"


def words(*pairs):
    """Show the values 0, 1 and so on as (text, color)."""
    results = {
        str(i): model.ValueMappingResult(text, color, index=i) for i, (text, color) in enumerate(pairs)
    }
    return [model.ValueMap(results)]


STATUS = words(*zip((s.replace("_", " ") for s in STATUSES), ("gray", "green", "orange", "red"), strict=True))


def panel(kind, title, description, queries, span, height):
    """`queries` maps each legend to its PromQL. The queries are named A, B and so on."""
    made = kind.Panel().title(title).description(description).datasource(SOURCE).span(span).height(height)
    for name, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).datasource(SOURCE).expr(expression).legend_format(legend)
        made.with_target(query.instant() if kind is stat else query.range())
    return made


def number(title, description, expression):
    made = panel(stat, title, description, {title: expression}, 4, 4).no_value("no data")
    made.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
    return made.graph_mode(style.BigValueGraphMode.NONE).reduce_options(
        common.ReduceDataOptions().calcs(["lastNotNull"])
    )


def chart(title, description, queries, unit="percentunit", span=8, height=8):
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    made = panel(timeseries, title, description, queries, span, height).unit(unit).axis_soft_min(0)
    made.legend(legend.display_mode(style.LegendDisplayMode.LIST)).line_width(2)
    return made.tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))


def properties(**values):
    return [model.DynamicConfigValue(name.replace("__", "."), value) for name, value in values.items()]


def by_group(topic):
    """A chart of each exported measure of a topic, but for the impact ratio, which has its own."""
    for measure in ALL_GROUP_MEASURES.values():
        if measure.topic == topic and measure.exported and measure is not IMPACT_RATIO:
            queries = {GROUP: f"streamfair_{measure.name}{{{WINDOW}}}"}
            unit = "percentunit" if measure.form == PERCENT else "none"
            yield chart(measure.title, measure.meaning, queries, unit, span=6)


def by_model(title, description, expression, unit="percentunit"):
    return chart(title, description, {"{{model}} {{slice}}": expression}, unit, span=6)


def glance():
    status = f"streamfair_parity_status{{{MODEL}}}"
    unseen = f'streamfair_obstacle{{{MODEL}, slice=""}} or streamfair_blind_spot{{{MONITOR}}}'
    # A gap that is seen stands. Otherwise anything unseen leaves the status at "too few", which is 0.
    worst = f"max({status} > 1) or 0 * max({unseen}) or max({status})"
    yield (
        number("Status", "The worst live status of any group. It is ok only if enough was seen.", worst)
        .mappings(STATUS)
        .color_mode(style.BigValueColorMode.BACKGROUND)
    )
    yield number(
        "Breaches",
        "Groups and rules now in a breach that is not accepted.",
        f"sum(streamfair_parity_breach{{{MODEL}}})",
    )
    yield number("Drifts", "Gaps that have moved lately.", f"sum(streamfair_parity_drift{{{MODEL}}})")
    yield number(
        PARITY_RATIO.title,
        PARITY_RATIO.meaning,
        f"min(streamfair_demographic_parity_ratio{{{WINDOW}}})",
    ).decimals(2)
    yield number(
        "Feed",
        "A silent feed says nothing about parity.",
        f"max(clamp_max(2 * streamfair_stale{{{MONITOR}}} + streamfair_catching_up{{{MONITOR}}}, 2))",
    ).mappings(words(("live", "green"), ("catching up", "orange"), ("stale", "red")))
    yield number(
        "Counted",
        "Decisions since the start.",
        f'max(streamfair_events_total{{{MONITOR}, outcome="counted"}})',
    ).unit("short")
    yield (
        panel(
            statetimeline,
            "Status by group",
            "Watch: past the limit, but chance could explain it. Breach: the sequential test has fired.",
            {GROUP + " {{rule}}": status},
            24,
            6,
        )
        .mappings(STATUS)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
    )


def selection():
    def line(color, pattern):
        dashes = {"fill": "dash", "dash": pattern}
        return properties(color={"mode": "fixed", "fixedColor": color}, custom__lineStyle=dashes)

    queries = {
        GROUP: f"streamfair_impact_ratio{{{WINDOW}}}",
        GROUP + " {{bound}}": f'streamfair_group_bound{{{WINDOW}, measure="impact_ratio"}} '
        f"and ignoring (measure, bound) streamfair_impact_ratio{{{WINDOW}}} != 1",
        "limit of {{rule}}": f'streamfair_rule_limit{{{MONITOR}, measure="selection_rate", scale="ratio"}}',
    }
    text = (
        "Each group's selection rate over the reference's, with its 95% interval (gray) and the limit (red)."
    )
    yield (
        chart(IMPACT_RATIO.title, text, queries, "none", 24, 10)
        .override_by_query("B", line("gray", [2, 4]) + properties(custom__lineWidth=1))
        .override_by_query("C", line("red", [10, 10]))
    )
    yield from by_group("decisions")
    yield chart(
        "Evidence of a breach",
        "The sequential test fires at 100%.",
        {GROUP + " {{rule}}": f"streamfair_parity_evidence{{{MODEL}}}"},
        span=6,
    ).max(1)
    yield chart(
        "Decisions in the window",
        "Has the mix of applicants changed? Hidden groups are too small to show.",
        {
            "{{group}}": f"sum by (group) (streamfair_window_decisions{{{WINDOW}}}) > 0",
            "(hidden)": f"sum(streamfair_hidden_decisions{{{WINDOW}}})",
        },
        "short",
        span=6,
    )


def errors():
    yield from by_group("labels")
    yield from by_group("scores")


def amounts():
    for topic in ("amounts", "spread", "errors"):
        yield from by_group(topic)


def models():
    def cells(matchers=""):
        return f"sum by (model, slice) (streamfair_window_labels{{{SIDE_BY_SIDE}{matchers}}})"

    for gap in GAPS.values():
        if gap.exported and gap.tabulated:
            yield by_model(gap.title, gap.meaning, f"streamfair_{gap.name}{{{SIDE_BY_SIDE}}}", "none")
    right = " + ".join(cells(f', label="{both}", decision="{both}"') for both in ("favorable", "unfavorable"))
    yield by_model(
        f"{ACCURACY.title} over everyone", "What a smaller gap costs.", f"({right}) / ({cells()} > 0)"
    )


def pipeline():
    def per_second(counter, label):
        return {f"{{{{{label}}}}}": f"sum by ({label}) (rate(streamfair_{counter}[$__rate_interval]))"}

    events = per_second(f"events_total{{{MONITOR}}}", "outcome")
    faults = per_second(f'faults_total{{{MONITOR}, outcome="rejected"}}', "reason")
    lag = {"{{source}}": f"sum by (source) (streamfair_lag_records{{{MONITOR}}})"}
    ages = {
        "since a decision was counted": f"time() - streamfair_last_read_timestamp_seconds{{{MONITOR}}}",
        "age of that decision": f"time() - streamfair_last_event_timestamp_seconds{{{MONITOR}}}",
    }
    yield chart("Events a second", "Every record is accounted for.", events, "short", 6)
    yield chart("Rejections a second", "`streamfair check` shows examples.", faults, "short", 6)
    set_aside = per_second(f"set_aside_total{{{MONITOR}}}", "fault")
    yield chart("Fields set aside a second", "Their decisions are still counted.", set_aside, "short", 6)
    obstacles = {"{{reason}} {{slice}}": f"streamfair_obstacle{{{MODEL}}}"}
    yield chart(
        "Obstacles", "Why too little is seen to say ok. The live page has the remedy.", obstacles, "none", 6
    )
    yield chart("Lag", "Records not yet counted.", lag, "short", 6)
    yield chart("Freshness", "How old the figures are.", ages, "s", 6)


def variable(name, matchers=MONITOR):
    values = f"label_values(streamfair_hidden_groups{{{matchers}}}, {name})"  # a series that is always there
    made = dashboard.QueryVariable(name).datasource(SOURCE).query(values)
    return made.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)


def grafana():
    board = dashboard.Dashboard("streamfair").uid("streamfair").tags(["fairness"]).refresh("10s")
    board.time("now-30m", "now").tooltip(model.DashboardCursorSync.CROSSHAIR).variables(
        [
            dashboard.DatasourceVariable("datasource").type("prometheus"),
            variable("monitor", ""),
            variable("model").current(model.VariableOption(True, "production", "production")),
            variable("attribute"),
            variable("window"),
            variable("slice").include_all(True).all_value(".*").multi(True),
        ]
    )
    rows = {
        "At a glance": glance,
        "Who is selected": selection,
        "Error rates and scores by group": errors,
        "Amounts by group": amounts,
        "The learner beside production": models,
        "Pipeline": pipeline,
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for made in panels():
            board.with_panel(made)
    built = board.build()
    for index, made in enumerate(built.panels, 1):
        made.id_val = index
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


def prometheus_rule():
    head = (
        "# Written by deploy/generate.py from deploy/prometheus/rules.yml.\n"
        "apiVersion: monitoring.coreos.com/v1\nkind: PrometheusRule\nmetadata:\n  name: streamfair\nspec:\n"
    )
    return head + textwrap.indent((HERE / "prometheus" / "rules.yml").read_text(), "  ")


FILES = {"grafana/dashboards/streamfair.json": grafana, "kubernetes/prometheusrule.yaml": prometheus_rule}

if __name__ == "__main__":
    for name, make in FILES.items():
        (HERE / name).write_text(make())
