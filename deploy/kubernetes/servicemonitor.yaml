apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: streamfair
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: streamfair }
  endpoints:
    - { port: http, interval: 15s }
