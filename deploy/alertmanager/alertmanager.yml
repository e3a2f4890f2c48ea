# Parity alerts go to those who own the model, and pipeline alerts to those who run it.
route:
  receiver: pipeline
  group_by: [alertname, monitor, model, attribute]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: ['severity="info"']
      receiver: silent
    # To send a monitor's alerts to its team, set `[prometheus] labels = { team = "credit" }` in its config and add:
    #   - matchers: ['team="credit"']
    #     receiver: credit
    - matchers: ['alertname=~"StreamfairParity.*|StreamfairBlindSpot"']
      receiver: fairness

# Until these have an integration, alerts show only on Alertmanager's own page. For example:
#   webhook_configs: [{ url: "https://hooks.example.com/fairness", send_resolved: true }]
receivers:
  - name: fairness
  - name: pipeline
  - name: silent

inhibit_rules:
  # A breach already says that the gap has moved. If it moves on, StreamfairParityWorse says so.
  - source_matchers: ['alertname="StreamfairParityBreach"']
    target_matchers: ['alertname="StreamfairParityDrift"']
    equal: [namespace, monitor, model, slice, attribute, group, rule]
