"""Write the Grafana dashboard and the PrometheusRule: python -m deploy.generate"""

import textwrap
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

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


def by_group(title, description, measure):
    return chart(title, description, {GROUP: f"streamfair_{measure}{{{WINDOW}}}"})


def by_model(title, description, expression, unit="percentunit"):
    return chart(title, description, {"{{model}} {{slice}}": expression}, unit, span=6)


def glance():
    status = f"streamfair_parity_status{{{MODEL}}}"
    yield (
        number("Status", "The worst live status of any group.", f"max({status})")
        .mappings(STATUS)
        .color_mode(style.BigValueColorMode.BACKGROUND)
    )
    yield number("Breaches", "Groups and rules now in breach.", f"sum({status} == bool 3)")
    yield number("Drifts", "Gaps that have moved lately.", f"sum(streamfair_parity_drift{{{MODEL}}})")
    yield number(
        "Lowest ratio",
        "The lowest selection rate over the highest.",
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
        chart("Impact ratio", text, queries, "none", 24, 10)
        .override_by_query("B", line("gray", [2, 4]) + properties(custom__lineWidth=1))
        .override_by_query("C", line("red", [10, 10]))
    )
    yield by_group("Selection rate", "The share of decisions that are favorable.", "selection_rate")
    yield chart(
        "Evidence of a breach",
        "The sequential test fires at 100%.",
        {GROUP + " {{rule}}": f"streamfair_parity_evidence{{{MODEL}}}"},
    ).max(1)
    yield chart(
        "Decisions in the window",
        "Has the mix of applicants changed? Hidden groups are too small to show.",
        {
            "{{group}}": f"sum by (group) (streamfair_window_decisions{{{WINDOW}}}) > 0",
            "(hidden)": f"sum(streamfair_hidden_decisions{{{WINDOW}}})",
        },
        "short",
    )


def errors():
    yield by_group("True positive rate", "Favorable decisions among favorable labels.", "true_positive_rate")
    yield by_group(
        "False positive rate", "Favorable decisions among unfavorable labels.", "false_positive_rate"
    )
    yield by_group("Label coverage", "Labels over decisions. Error rates describe these.", "label_coverage")


def models():
    def cells(matchers=""):
        return f"sum by (model, slice) (streamfair_window_labels{{{SIDE_BY_SIDE}{matchers}}})"

    def gap(measure):
        return f"streamfair_{measure}{{{SIDE_BY_SIDE}}}"

    right = " + ".join(cells(f', label="{both}", decision="{both}"') for both in ("favorable", "unfavorable"))
    yield by_model(
        "Parity ratio", "Lowest over highest selection rate.", gap("demographic_parity_ratio"), "none"
    )
    yield by_model("Equal opportunity gap", "In true positive rate.", gap("equal_opportunity_difference"))
    yield by_model(
        "Equalized odds gap", "The wider of the two error-rate gaps.", gap("equalized_odds_difference")
    )
    yield by_model("Accuracy", "What a smaller gap costs.", f"({right}) / ({cells()} > 0)")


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
        "Error rates by group": errors,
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
