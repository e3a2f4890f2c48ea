# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/statefulset.yaml
  - kubernetes/disruptionbudget.yaml
  - kubernetes/service.yaml
  - kubernetes/servicemonitor.yaml
  - kubernetes/prometheusrule.yaml
images:
  - { name: streamfair, newName: streamfair, newTag: 0.1.0 } # Set newName to where you pushed the image.
configMapGenerator:
  - name: streamfair
    files: [monitor.toml]
  - name: streamfair-dashboard # for Grafana's dashboard sidecar
    files: [grafana/dashboards/streamfair.json, grafana/dashboards/fleet.json]
    options:
      labels: { grafana_dashboard: "1" }
      disableNameSuffixHash: true
