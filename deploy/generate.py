"""Write the Grafana dashboards and the PrometheusRule: python -m deploy.generate"""

import re
import textwrap
from pathlib import Path

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from streamfair.metrics.amounts.measures import ALL_GROUP_MEASURES
from streamfair.metrics.registry import ACCURACY, GAPS, IMPACT_RATIO, PARITY_RATIO, PERCENT
from streamfair.metrics.rules import STATUSES

HERE = Path(__file__).parent
SOURCE = style.DataSourceRef("prometheus", "${datasource}")
# Label matchers, each narrower than the last.
MONITOR = 'monitor="$monitor"'
MODELS = f'{MONITOR}, attribute="$attribute", slice=~"$slice"'
MODEL = f'{MODELS}, model="$model"'
WITH_OUTCOMES = f'{MODELS}, model=~"$model(/.*)?"'
WINDOW = f'{MODEL}, window="$window"'
SIDE_BY_SIDE = f'{MODELS}, window="$window"'
GROUP = "{{group}} {{slice}}"
PROCESS = "instance, job, pod, container, endpoint, service, node"  # the labels in which replicas differ
PRODUCTION = 'model=~"production(/.*)?"'  # with its stages and outcomes
SELECTOR = re.compile(r"rate\(streamfair_\w+\{[^}]*\}\[[^]]*\]\)|streamfair_\w+\{[^}]*\}")


def on_one_replica(expression):
    """Take each series that has braces from the replica that has got furthest, so nothing counts twice."""
    matchers = MONITOR if MONITOR in expression else ""
    reached = f"streamfair_last_event_timestamp_seconds{{{matchers}}} or 0 * streamfair_stale{{{matchers}}}"
    furthest = f"topk by (monitor) (1, {reached})"
    return SELECTOR.sub(
        lambda series: f"max without ({PROCESS}) ({series[0]} and on (monitor, instance) {furthest})",
        expression,
    )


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
        query = prometheus.Dataquery().ref_id(name).datasource(SOURCE).legend_format(legend)
        query.expr(on_one_replica(expression))
        if kind is table:
            query.format(PromQueryFormat.TABLE)
        made.with_target(query.instant() if kind in (stat, table) else query.range())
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
    status = f"streamfair_parity_status{{{WITH_OUTCOMES}}}"
    unseen = f'streamfair_obstacle{{{WITH_OUTCOMES}, slice=""}} or streamfair_blind_spot{{{MONITOR}}}'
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
        f"sum(streamfair_parity_breach{{{WITH_OUTCOMES}}})",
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
            {GROUP + " {{rule}} {{model}}": status},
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


def like_with_like():
    for title, series, unit in (
        ("Adjusted impact ratio", "adjusted_impact_ratio", "none"),
        ("Adjusted difference in amount", "adjusted_amount_difference", "none"),
        ("Decisions with no like", "unmatched_decisions", "short"),
    ):
        text = "Where there are controls, the alerts go by the figures among people who are alike in them."
        yield chart(title, text, {GROUP: f"streamfair_{series}{{{WINDOW}}}"}, unit)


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


def worst_first(name, matchers, every):
    """A dashboard opens on a variable's first value. `every` is a query that has all of the values."""
    breach = f"{len(STATUSES)} * max by ({name}) (streamfair_parity_breach{{{matchers}}}) > 0"
    status = f"max by ({name}) (streamfair_parity_status{{{matchers}}})"
    made = dashboard.QueryVariable(name).datasource(SOURCE).regex(f'/{name}="(.*)"/')
    made.query(f"query_result(sort_desc({breach} or {status} or 0 * group by ({name}) ({every})))")
    return made.refresh(model.VariableRefresh.ON_DASHBOARD_LOAD).sort(model.VariableSort.DISABLED)


def config_changes():
    began = on_one_replica(f"streamfair_period_start_timestamp_seconds{{{MONITOR}}}")
    marks = (
        dashboard.AnnotationQuery().name("Config changes").datasource(SOURCE).enable(True).icon_color("gray")
    )
    # The SDK has no fields for Prometheus's own keys.
    own_keys = {"expr": f"1000 * {began}", "useValueForTime": True, "titleFormat": "Config changed"}
    return marks.build().to_json() | own_keys


def grafana():
    board = dashboard.Dashboard("streamfair").uid("streamfair").tags(["fairness"]).refresh("10s")
    board.time("now-30m", "now").tooltip(model.DashboardCursorSync.CROSSHAIR).variables(
        [
            dashboard.DatasourceVariable("datasource").type("prometheus"),
            worst_first("monitor", PRODUCTION, "streamfair_monitor_up or streamfair_stale"),
            variable("model").current(model.VariableOption(True, "production", "production")),
            worst_first("attribute", f'{MONITOR}, model="$model"', f"streamfair_hidden_groups{{{MONITOR}}}"),
            variable("window"),
            variable("slice").include_all(True).all_value(".*").multi(True),
        ]
    )
    rows = {
        "At a glance": glance,
        "Who is selected": selection,
        "Like with like": like_with_like,
        "Error rates and scores by group": errors,
        "Amounts by group": amounts,
        "The learner beside production": models,
        "Pipeline": pipeline,
    }
    board.link(
        dashboard.DashboardLink("All monitors").type(model.DashboardLinkType.LINK).url("/d/streamfair-fleet")
    )
    return written(board, rows, [config_changes()])


def written(board, rows, annotations=()):
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for made in panels():
            board.with_panel(made)
    built = board.build()
    built.annotations = model.AnnotationContainer(list(annotations))
    for index, made in enumerate(built.panels, 1):
        made.id_val = index
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


def listing(title, description, expression, value, linked, height):
    """A table with a row for each series, which links to the dashboard with the labels `linked` chosen."""
    chosen = "&".join(f"var-{label}=${{__data.fields.{label}:percentencode}}" for label in linked)
    link = {"title": "Open", "url": f"/d/streamfair?${{datasource:queryparam}}&{chosen}"}
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": value}}
    made = panel(table, title, description, {title: expression}, 24, height)
    made.with_transformation(model.DataTransformerConfig("organize", options=columns))
    return made.override_by_name("monitor", properties(links=[link]))


# Without braces: a monitor that is down has no replica that has got furthest. A `Collector` is always up.
UP = "max by (monitor) (streamfair_monitor_up or 1 + 0 * streamfair_stale)"
BREACH = f"streamfair_parity_breach{{{PRODUCTION}}} == 1"


def breaches():
    yield number("Monitors", "All that Prometheus sees.", f"count({UP})").span(6)
    in_breach = f"count(max by (monitor) ({BREACH})) or 0 * count({UP})"
    yield number("In breach", "Monitors with a breach that is not accepted.", in_breach).span(6)
    yield number("Down", "Monitors that run in no process.", f"sum(1 - {UP})").span(6)
    yield number("Stale", "Monitors whose feed is silent.", "sum(streamfair_stale{})").span(6)
    yield listing(
        "In breach now",
        "Each group's ratio or difference over its latest decisions. Accepted gaps are left out.",
        f"max by (monitor, model, slice, attribute, group, rule) (streamfair_alert_value{{}} and {BREACH})",
        "now",
        ("monitor", "model", "attribute"),
        9,
    ).decimals(2)


def monitors():
    status = f"streamfair_parity_status{{{PRODUCTION}}}"
    obstacle = f'streamfair_obstacle{{{PRODUCTION}, slice=""}}'
    colors = {
        "ok": "green",
        "accepted": "blue",
        "too few": "gray",
        "watch": "orange",
        "down": "red",
        "breach": "red",
    }
    cases = [  # The first that applies to a monitor stands.
        ("breach", BREACH),
        ("down", f"{UP} == 0"),
        ("watch", f"{status} == {STATUSES.index('watch')}"),
        ("too few", f"{obstacle} or streamfair_blind_spot{{}} or streamfair_stale{{}} == 1"),
        ("accepted", f"streamfair_parity_accepted{{{PRODUCTION}}} == 1"),
        ("breach", f"{status} == {STATUSES.index('breach')}"),  # while it catches up
        ("ok", f"{status} == {STATUSES.index('ok')}"),
        ("too few", UP),
    ]
    ranks = " or ".join(
        f"{list(colors).index(name)} * group by (monitor) ({series})" for name, series in cases
    )
    made = listing("All monitors", "The worst come first.", f"sort_desc({ranks})", "status", ["monitor"], 14)
    colored = properties(mappings=words(*colors.items()), custom__cellOptions={"type": "color-text"})
    yield made.override_by_name("status", colored)


def fleet():
    board = dashboard.Dashboard("streamfair: all monitors").uid("streamfair-fleet").tags(["fairness"])
    board.refresh("30s").time("now-30m", "now")
    board.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    return written(board, {"What needs attention": breaches, "Every monitor": monitors})


def prometheus_rule():
    head = (
        "# Written by deploy/generate.py from deploy/prometheus/rules.yml.\n"
        "apiVersion: monitoring.coreos.com/v1\nkind: PrometheusRule\nmetadata:\n  name: streamfair\nspec:\n"
    )
    return head + textwrap.indent((HERE / "prometheus" / "rules.yml").read_text(), "  ")


FILES = {
    "grafana/dashboards/streamfair.json": grafana,
    "grafana/dashboards/fleet.json": fleet,
    "kubernetes/prometheusrule.yaml": prometheus_rule,
}

if __name__ == "__main__":
    for name, make in FILES.items():
        (HERE / name).write_text(make())
