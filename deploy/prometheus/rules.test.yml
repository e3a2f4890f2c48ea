# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: A breach at a stage notifies as one of the stream's own decisions does
    interval: 1m
    input_series:
      - series: streamfair_parity_breach{monitor="hiring",model="production/screen",attribute="sex",group="f",rule="r"}
        values: 1 1
      - series: streamfair_alert_info{kind="breach",monitor="hiring",model="production/screen",attribute="sex",group="f",rule="r",detail="the figures"}
        values: 1 1
    alert_rule_test:
      - eval_time: 1m
        alertname: StreamfairParityBreach
        exp_alerts:
          - exp_labels: { severity: critical, monitor: hiring, model: production/screen, attribute: sex, group: f, rule: r }
            exp_annotations:
              summary: A group's decisions break a parity rule.
              description: "hiring, production/screen: the figures."
              runbook: docs/alerts-runbook.md#streamfairparitybreach

  - name: A breach is held through a restart on another address, and resolves at once
    interval: 1m
    input_series:
      - series: streamfair_parity_breach{instance="a",monitor="loans",model="production",attribute="sex",group="\"F\"",rule="r"}
        values: 0 0 1 1 stale
      - series: streamfair_parity_breach{instance="b",monitor="loans",model="production",attribute="sex",group="\"F\"",rule="r"}
        values: _x10 1 0
      - series: streamfair_alert_info{kind="breach",monitor="loans",model="production",attribute="sex",group="\"F\"",rule="r",detail="the figures"}
        values: _ _ 1 1 stale
    alert_rule_test:
      - { eval_time: 1m, alertname: StreamfairParityBreach }
      - eval_time: 2m
        alertname: StreamfairParityBreach
        exp_alerts:
          - exp_labels: &breach
              { severity: critical, monitor: loans, model: production, attribute: sex, group: '"F"', rule: r }
            exp_annotations:
              summary: A group's decisions break a parity rule.
              description: "loans, production: the figures."
              runbook: docs/alerts-runbook.md#streamfairparitybreach
      - eval_time: 9m
        alertname: StreamfairParityBreach
        exp_alerts:
          - exp_labels: *breach
            exp_annotations:
              summary: A group's decisions break a parity rule.
              runbook: docs/alerts-runbook.md#streamfairparitybreach
              description: 'loans, production: sex "F" was last seen in breach of r.'
      - { eval_time: 11m, alertname: StreamfairParityBreach }

  - name: A learner's breach is a warning, and a drift is delivered
    interval: 1m
    input_series:
      - series: streamfair_parity_breach{monitor="loans",model="fair-tree",slice="v2",attribute="sex",group="F",rule="r"}
        values: 1x2
      - series: streamfair_parity_drift{monitor="loans",model="fair-tree",slice="v2",attribute="sex",group="F",rule="r"}
        values: 0 1 0
      - series: streamfair_alert_info{kind="drift",monitor="loans",model="fair-tree",slice="v2",attribute="sex",group="F",rule="r",detail="moved"}
        values: _ 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: StreamfairParityBreach
        exp_alerts:
          - exp_labels: &learner
              { severity: warning, monitor: loans, model: fair-tree, slice: v2, attribute: sex, group: F, rule: r }
            exp_annotations:
              summary: A group's decisions break a parity rule.
              runbook: docs/alerts-runbook.md#streamfairparitybreach
              description: "loans, fair-tree: sex F was last seen in breach of r."
      - eval_time: 1m
        alertname: StreamfairParityDrift
        exp_alerts:
          - exp_labels: *learner
            exp_annotations:
              summary: The gap between two groups has moved.
              description: "loans, fair-tree: moved."
              runbook: docs/alerts-runbook.md#streamfairparitydrift
      - { eval_time: 2m, alertname: StreamfairParityDrift }

  - name: An accepted gap is quiet. Past its level it is a new alert at each step, with its figure and team
    interval: 1m
    input_series:
      - series: streamfair_parity_breach{pod="a",team="credit",monitor="loans",model="production",attribute="sex",group="F",rule="r"}
        values: 0 0 1 1
      - series: streamfair_parity_accepted{pod="a",team="credit",monitor="loans",model="production",attribute="sex",group="F",rule="r"}
        values: 1 1 0 0
      - series: streamfair_parity_breach_step{pod="a",team="credit",monitor="loans",model="production",attribute="sex",group="F",rule="r"}
        values: 1 2 2 3
      - series: streamfair_parity_drift{pod="a",team="credit",monitor="loans",model="production",attribute="sex",group="F",rule="r"}
        values: 1 1 0 0
      - series: streamfair_alert_info{kind="breach",monitor="loans",model="production",attribute="sex",group="F",rule="r",detail="the figures"}
        values: 1x3
      - series: streamfair_alert_value{monitor="loans",model="production",attribute="sex",group="F",rule="r"}
        values: 0.72 0.72 0.4213 0.2
    alert_rule_test:
      - { eval_time: 1m, alertname: StreamfairParityBreach }
      - { eval_time: 1m, alertname: StreamfairParityWorse }
      - { eval_time: 1m, alertname: StreamfairParityDrift }
      - eval_time: 2m
        alertname: StreamfairParityWorse
        exp_alerts:
          - exp_labels:
              { severity: critical, team: credit, monitor: loans, model: production, attribute: sex, group: F, rule: r, step: "2" }
            exp_annotations:
              summary: A breach has become clearly worse, or has passed its accepted level.
              description: "loans, production: the figures. It is now 0.421."
              runbook: docs/alerts-runbook.md#streamfairparityworse
      - eval_time: 3m
        alertname: StreamfairParityWorse
        exp_alerts:
          - exp_labels:
              { severity: critical, team: credit, monitor: loans, model: production, attribute: sex, group: F, rule: r, step: "3" }
            exp_annotations:
              summary: A breach has become clearly worse, or has passed its accepted level.
              description: "loans, production: the figures. It is now 0.2."
              runbook: docs/alerts-runbook.md#streamfairparityworse

  - name: A blind spot fires once it has lasted a minute, and ends with its series
    interval: 1m
    input_series:
      - series: streamfair_blind_spot{instance="a",monitor="loans",model="production",reason="unknown_groups",attribute="sex",detail="sex is unknown"}
        values: 1 1 1 stale
    alert_rule_test:
      - { eval_time: 0m, alertname: StreamfairBlindSpot }
      - eval_time: 2m
        alertname: StreamfairBlindSpot
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans, model: production, reason: unknown_groups, attribute: sex }
            exp_annotations:
              summary: The monitor has lost sight of something, so its statuses do not cover it.
              description: "loans: sex is unknown."
              runbook: docs/alerts-runbook.md#streamfairblindspot
      - { eval_time: 3m, alertname: StreamfairBlindSpot }

  - name: Only the silent feed is stale
    interval: 1m
    input_series:
      - { series: 'streamfair_last_read_timestamp_seconds{monitor="loans"}', values: 0x20 }
      - { series: 'streamfair_stale_after_seconds{monitor="loans"}', values: 900x20 }
      - { series: 'streamfair_last_read_timestamp_seconds{monitor="hiring"}', values: 0+60x20 }
      - { series: 'streamfair_stale_after_seconds{monitor="hiring"}', values: 900x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: StreamfairFeedStale }
      - eval_time: 20m
        alertname: StreamfairFeedStale
        exp_alerts:
          - exp_labels: { severity: critical, monitor: loans }
            exp_annotations:
              summary: No decisions are being counted.
              description: loans has counted no decision for 20m 0s.
              runbook: docs/alerts-runbook.md#streamfairfeedstale

  - name: Lag fires unless it is shrinking
    interval: 1m
    input_series:
      - { series: 'streamfair_lag_records{monitor="loans",source="source",partition="0"}', values: 6000+100x20 }
      - { series: 'streamfair_lag_records{monitor="loans",source="source",partition="1"}', values: 6000+100x20 }
      - { series: 'streamfair_lag_records{monitor="hiring",source="source",partition="0"}', values: 900000-20000x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamfairConsumerLag
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans, source: source }
            exp_annotations:
              summary: The monitor is behind its source and is not gaining.
              description: loans has 16k records of its source to read.
              runbook: docs/alerts-runbook.md#streamfairconsumerlag

  - name: Rejections fire past one in a hundred, and an idle monitor has no ratio
    interval: 1m
    input_series:
      - { series: 'streamfair_events_total{monitor="loans",outcome="counted"}', values: 0+95x20 }
      - { series: 'streamfair_events_total{monitor="loans",outcome="rejected"}', values: 0+5x20 }
      - { series: 'streamfair_events_total{monitor="hiring",outcome="counted"}', values: 0+1000x20 }
      - { series: 'streamfair_events_total{monitor="hiring",outcome="rejected"}', values: 0+1x20 }
      - { series: 'streamfair_events_total{monitor="idle",outcome="rejected"}', values: 7x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamfairEventsRejected
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans }
            exp_annotations:
              summary: Events are being rejected.
              description: loans rejects 5% of its events.
              runbook: docs/alerts-runbook.md#streamfaireventsrejected
    promql_expr_test:
      - { eval_time: 20m, expr: 'monitor:streamfair_rejected_per_events:ratio_rate5m{monitor="idle"}' }

  - name: Labels that stop for one group
    interval: 1m
    input_series:
      - { series: 'streamfair_label_coverage{monitor="loans",attribute="sex",group="F",window="30d"}', values: 0.05x70 }
      - { series: 'streamfair_label_coverage{monitor="loans",attribute="sex",group="F",window="all"}', values: 0.5x70 }
      - { series: 'streamfair_label_coverage{monitor="loans",attribute="sex",group="M",window="24h"}', values: 0x70 }
    alert_rule_test:
      - eval_time: 65m
        alertname: StreamfairLowLabelCoverage
        exp_alerts:
          - exp_labels: { severity: info, monitor: loans, attribute: sex, group: F }
            exp_annotations:
              summary: Few of a group's decisions have a label.
              description: "loans: 5% of the decisions for sex F have a label."
              runbook: docs/alerts-runbook.md#streamfairlowlabelcoverage

  - name: Overflow fires, and the hourly rate divides after adding
    interval: 1m
    input_series:
      - { series: 'streamfair_decisions_total{monitor="loans",attribute="zip",group="(overflow)",decision="favorable"}', values: 0 0 0 4 }
      - { series: 'streamfair_decisions_total{monitor="loans",attribute="sex",group="F",slice="a",decision="favorable"}', values: 0+1x70 }
      - { series: 'streamfair_decisions_total{monitor="loans",attribute="sex",group="F",slice="b",decision="favorable"}', values: 0x70 }
      - { series: 'streamfair_decisions_total{monitor="loans",attribute="sex",group="F",slice="b",decision="unfavorable"}', values: 0+3x70 }
    alert_rule_test:
      - { eval_time: 2m, alertname: StreamfairGroupOverflow }
      - eval_time: 3m
        alertname: StreamfairGroupOverflow
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans, attribute: zip }
            exp_annotations:
              summary: An attribute has too many groups.
              description: "loans: new groups of zip are not being compared."
              runbook: docs/alerts-runbook.md#streamfairgroupoverflow
    promql_expr_test:
      - eval_time: 70m
        expr: round(100 * group:streamfair_favorable_per_decisions:ratio_rate1h)
        exp_samples: [{ labels: '{monitor="loans",attribute="sex",group="F"}', value: 25 }]

  - name: A monitor is down only when every replica is, and a short start does not end that
    interval: 30s
    input_series:
      - { series: 'streamfair_monitor_up{instance="a",monitor="loans"}', values: 0x23 1 0x10 }
      - { series: 'streamfair_monitor_up{instance="b",monitor="loans"}', values: 1x14 0x20 }
      - { series: 'streamfair_stale{instance="b",monitor="loans"}', values: 0x14 stale }
    alert_rule_test:
      - { eval_time: 7m, alertname: StreamfairMonitorDown }
      - eval_time: 7m
        alertname: StreamfairReplicaDown
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans, instance: a }
            exp_annotations:
              summary: One replica of a monitor is not counting, while another is.
              description: loans is down or stale on a.
              runbook: docs/alerts-runbook.md#streamfairreplicadown
      - eval_time: 12m
        alertname: StreamfairMonitorDown
        exp_alerts:
          - exp_labels: { severity: critical, monitor: loans }
            exp_annotations:
              summary: A monitor is not running in any process.
              description: loans is down, and its decisions are not being assessed.
              runbook: docs/alerts-runbook.md#streamfairmonitordown
      - { eval_time: 12m, alertname: StreamfairReplicaDown }

  - name: Two replicas count nothing twice, and one that lags does not make the feed stale
    interval: 1m
    input_series:
      - { series: 'streamfair_lag_records{instance="a",monitor="loans",source="source",partition="0"}', values: 6000x30 }
      - { series: 'streamfair_monitor_up{instance="a",monitor="loans"}', values: 1x30 }
      - { series: 'streamfair_config_refused{instance="a",monitor="loans"}', values: 1x30 }
      - { series: 'streamfair_stale_after_seconds{instance="a",monitor="loans"}', values: 900x30 }
      - { series: 'streamfair_lag_records{instance="b",monitor="loans",source="source",partition="0"}', values: 6000x30 }
      - { series: 'streamfair_monitor_up{instance="b",monitor="loans"}', values: 1x30 }
      - { series: 'streamfair_config_refused{instance="b",monitor="loans"}', values: 1x30 }
      - { series: 'streamfair_stale_after_seconds{instance="b",monitor="loans"}', values: 900x30 }
      - { series: 'streamfair_last_read_timestamp_seconds{instance="a",monitor="loans"}', values: 0x30 }
      - { series: 'streamfair_last_read_timestamp_seconds{instance="b",monitor="loans"}', values: 0+60x30 }
      - { series: 'streamfair_stale{instance="a",monitor="loans"}', values: 0x15 1x14 }
      - { series: 'streamfair_stale{instance="b",monitor="loans"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 30m, alertname: StreamfairConsumerLag }
      - { eval_time: 30m, alertname: StreamfairFeedStale }
      - eval_time: 30m
        alertname: StreamfairReplicaDown
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans, instance: a }
            exp_annotations:
              summary: One replica of a monitor is not counting, while another is.
              description: loans is down or stale on a.
              runbook: docs/alerts-runbook.md#streamfairreplicadown
      - eval_time: 30m
        alertname: StreamfairConfigRefused
        exp_alerts:
          - exp_labels: { severity: warning, monitor: loans }
            exp_annotations:
              summary: A changed config is not in force.
              description: loans still runs with the config that it had before.
              runbook: docs/alerts-runbook.md#streamfairconfigrefused

  - name: A target that fails, and then is gone
    interval: 1m
    input_series:
      - { series: 'up{job="streamfair",instance="a:9464"}', values: 1 1 0 0 0 0 stale }
    alert_rule_test:
      - { eval_time: 3m, alertname: StreamfairDown }
      - eval_time: 5m
        alertname: StreamfairDown
        exp_alerts:
          - exp_labels: { severity: critical, job: streamfair, instance: "a:9464" }
            exp_annotations:
              summary: Prometheus cannot scrape streamfair.
              description: a:9464 has been out of reach for 2 minutes.
              runbook: docs/alerts-runbook.md#streamfairdown
      - eval_time: 10m
        alertname: StreamfairDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus cannot scrape streamfair.
              runbook: docs/alerts-runbook.md#streamfairdown
              description: Every streamfair target has been out of reach for 2 minutes.
