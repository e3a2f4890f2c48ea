apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamfair
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # A bad feed makes both pods unready, which must not block a node's drain.
  selector:
    matchLabels: { app.kubernetes.io/name: streamfair }
