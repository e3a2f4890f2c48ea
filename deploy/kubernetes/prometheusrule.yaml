# Written by deploy/generate.py from deploy/prometheus/rules.yml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: streamfair
spec:
  # streamfair decides what is a breach or a drift; these rules deliver it and watch the pipeline.
  # Each alert has a runbook entry in docs/alerts-runbook.md, and cases in rules.test.yml.
  groups:
    - name: streamfair
      rules:
        # Without the labels of the process, so that an alert keeps its identity when the process moves, and two
        # replicas raise it once. Any other label stays, such as those of `[prometheus] labels`.
        - record: group:streamfair_parity_breach:max
          expr: max without (instance, job, pod, container, endpoint, service, node) (streamfair_parity_breach)
        - record: group:streamfair_parity_breach_step:max
          expr: max without (instance, job, pod, container, endpoint, service, node) (streamfair_parity_breach_step)
        - record: group:streamfair_parity_accepted:max
          expr: max without (instance, job, pod, container, endpoint, service, node) (streamfair_parity_accepted)
        - record: group:streamfair_parity_drift:max
          expr: max without (instance, job, pod, container, endpoint, service, node) (streamfair_parity_drift)
        - record: subject:streamfair_blind_spot:max
          expr: max without (instance, job, pod, container, endpoint, service, node, detail) (streamfair_blind_spot)
        - record: source:streamfair_lag_records:sum
          expr: |
            max without (instance, job, pod, container, endpoint, service, node) (
              sum without (partition) (streamfair_lag_records)
            )
        - record: monitor:streamfair_rejected_per_events:ratio_rate5m
          expr: |
            sum without (instance, job, pod, container, endpoint, service, node, outcome) (
              rate(streamfair_events_total{outcome="rejected"}[5m])
            ) / (
              sum without (instance, job, pod, container, endpoint, service, node, outcome) (
                rate(streamfair_events_total[5m])
              ) > 0
            )
        # Counts are added first and divided last, so this holds across slices and replicas.
        - record: group:streamfair_favorable_per_decisions:ratio_rate1h
          expr: |
            sum by (namespace, monitor, model, attribute, group) (
              rate(streamfair_decisions_total{decision="favorable"}[1h])
            ) / (sum by (namespace, monitor, model, attribute, group) (rate(streamfair_decisions_total[1h])) > 0)

        # The last value is held while streamfair restarts and catches up, so that neither resolves an alert.
        - alert: StreamfairParityBreach
          expr: last_over_time(group:streamfair_parity_breach:max{model=~"production(/.*)?"}[30m]) == 1
          labels: { severity: critical }
          annotations: &breach
            summary: A group's decisions break a parity rule.
            description: &breach_description >-
              {{ $labels.monitor }}, {{ $labels.model }}:
              {{ with printf `streamfair_alert_info{kind="breach",monitor=%q,model=%q,slice=%q,attribute=%q,group=%q,rule=%q}`
              $labels.monitor $labels.model $labels.slice $labels.attribute $labels.group $labels.rule | query -}}
              {{ . | first | label "detail" }}{{ else }}{{ $labels.attribute }} {{ $labels.group }} was last seen
              in breach of {{ $labels.rule }}{{ end }}.
              {{- with printf `streamfair_alert_value{monitor=%q,model=%q,slice=%q,attribute=%q,group=%q,rule=%q}`
              $labels.monitor $labels.model $labels.slice $labels.attribute $labels.group $labels.rule | query }}
              It is now {{ . | first | value | printf "%.3g" }}.{{ end }}
            runbook: docs/alerts-runbook.md#streamfairparitybreach

        # A learner in shadow affects no one yet.
        - alert: StreamfairParityBreach
          expr: last_over_time(group:streamfair_parity_breach:max{model!~"production(/.*)?"}[30m]) == 1
          labels: { severity: warning }
          annotations: *breach

        # It has a name of its own, and each step a label, so a silence of an earlier alert does not hide it.
        - alert: StreamfairParityWorse
          expr: |
            count_values without () (
              "step",
              last_over_time(group:streamfair_parity_breach_step:max{model=~"production(/.*)?"}[30m]) > 1
              and last_over_time(group:streamfair_parity_breach:max[30m]) == 1
            )
          labels: { severity: critical }
          annotations:
            summary: A breach has become clearly worse, or has passed its accepted level.
            description: *breach_description
            runbook: docs/alerts-runbook.md#streamfairparityworse

        - alert: StreamfairParityDrift
          expr: |
            last_over_time(group:streamfair_parity_drift:max[30m]) == 1
            unless last_over_time(group:streamfair_parity_accepted:max[30m]) == 1
          labels: { severity: warning }
          annotations:
            summary: The gap between two groups has moved.
            description: >-
              {{ $labels.monitor }}, {{ $labels.model }}:
              {{ with printf `streamfair_alert_info{kind="drift",monitor=%q,model=%q,slice=%q,attribute=%q,group=%q,rule=%q}`
              $labels.monitor $labels.model $labels.slice $labels.attribute $labels.group $labels.rule | query -}}
              {{ . | first | label "detail" }}{{ else }}the gap of {{ $labels.attribute }} {{ $labels.group }}
              has moved{{ end }}.
            runbook: docs/alerts-runbook.md#streamfairparitydrift

        - alert: StreamfairBlindSpot
          expr: subject:streamfair_blind_spot:max == 1
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: The monitor has lost sight of something, so its statuses do not cover it.
            description: >-
              {{ $labels.monitor }}:
              {{ with printf `streamfair_blind_spot{monitor=%q,model=%q,slice=%q,reason=%q,attribute=%q,subject=%q}`
              $labels.monitor $labels.model $labels.slice $labels.reason $labels.attribute $labels.subject | query -}}
              {{ . | first | label "detail" }}{{ else }}{{ $labels.reason }}{{ end }}.
            runbook: docs/alerts-runbook.md#streamfairblindspot

        - alert: StreamfairFeedStale
          expr: |
            time() - max without (instance, job, pod, container, endpoint, service, node) (streamfair_last_read_timestamp_seconds)
            > max without (instance, job, pod, container, endpoint, service, node) (streamfair_stale_after_seconds)
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: No decisions are being counted.
            description: "{{ $labels.monitor }} has counted no decision for {{ $value | humanizeDuration }}."
            runbook: docs/alerts-runbook.md#streamfairfeedstale

        - alert: StreamfairConsumerLag
          expr: |
            source:streamfair_lag_records:sum > 10000
            unless source:streamfair_lag_records:sum < 0.9 * source:streamfair_lag_records:sum offset 10m
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: The monitor is behind its source and is not gaining.
            description: "{{ $labels.monitor }} has {{ $value | humanize }} records of its {{ $labels.source }} to read."
            runbook: docs/alerts-runbook.md#streamfairconsumerlag

        - alert: StreamfairEventsRejected
          expr: monitor:streamfair_rejected_per_events:ratio_rate5m > 0.01
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Events are being rejected.
            description: "{{ $labels.monitor }} rejects {{ $value | humanizePercentage }} of its events."
            runbook: docs/alerts-runbook.md#streamfaireventsrejected

        - alert: StreamfairLowLabelCoverage
          expr: |
            min without (instance, job, pod, container, endpoint, service, node, model, slice, window) (
              streamfair_label_coverage{window=~"30d|all"}
            ) < 0.1
          for: 1h
          labels: { severity: info }
          annotations:
            summary: Few of a group's decisions have a label.
            description: >-
              {{ $labels.monitor }}: {{ $value | humanizePercentage }} of the decisions for {{ $labels.attribute }}
              {{ $labels.group }} have a label.
            runbook: docs/alerts-runbook.md#streamfairlowlabelcoverage

        - alert: StreamfairGroupOverflow
          expr: |
            sum without (instance, job, pod, container, endpoint, service, node, model, slice, group, decision) (
              increase(streamfair_decisions_total{group="(overflow)"}[1h])
            ) > 0
          labels: { severity: warning }
          annotations:
            summary: An attribute has too many groups.
            description: "{{ $labels.monitor }}: new groups of {{ $labels.attribute }} are not being compared."
            runbook: docs/alerts-runbook.md#streamfairgroupoverflow

        # By its average, so that one that fails again soon after each start stays down.
        - alert: StreamfairMonitorDown
          expr: max without (instance, job, pod, container, endpoint, service, node) (avg_over_time(streamfair_monitor_up[2m])) < 0.5
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: A monitor is not running in any process.
            description: "{{ $labels.monitor }} is down, and its decisions are not being assessed."
            runbook: docs/alerts-runbook.md#streamfairmonitordown

        - alert: StreamfairReplicaDown
          expr: |
            (avg_over_time(streamfair_monitor_up[2m]) < 0.5 or streamfair_stale == 1)
            and on (namespace, monitor) (streamfair_stale == 0 and avg_over_time(streamfair_monitor_up[2m]) >= 0.5)
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: One replica of a monitor is not counting, while another is.
            description: "{{ $labels.monitor }} is down or stale on {{ $labels.instance }}."
            runbook: docs/alerts-runbook.md#streamfairreplicadown

        - alert: StreamfairConfigRefused
          expr: |
            max without (instance, job, pod, container, endpoint, service, node) (
              streamfair_config_refused == 1 and streamfair_monitor_up == 1
            )
          for: 2m
          labels: { severity: warning }
          annotations:
            summary: A changed config is not in force.
            description: "{{ $labels.monitor }} still runs with the config that it had before."
            runbook: docs/alerts-runbook.md#streamfairconfigrefused

        - alert: StreamfairDown
          expr: up{job=~".*streamfair.*"} == 0 or absent(up{job=~".*streamfair.*"})
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: Prometheus cannot scrape streamfair.
            description: '{{ or $labels.instance "Every streamfair target" }} has been out of reach for 2 minutes.'
            runbook: docs/alerts-runbook.md#streamfairdown
