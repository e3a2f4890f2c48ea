apiVersion: v1
kind: Service
metadata:
  name: streamfair
  labels: { app.kubernetes.io/name: streamfair }
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A monitor that rejects its events is unready, and must still be seen.
  selector: { app.kubernetes.io/name: streamfair }
  ports:
    - { name: http, port: 9464, targetPort: http }
