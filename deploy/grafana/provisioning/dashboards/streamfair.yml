apiVersion: 1
providers:
  - name: streamfair
    type: file
    options: { path: /etc/grafana/dashboards }
