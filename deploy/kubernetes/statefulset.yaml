apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamfair
spec:
  # Each replica reads every partition into a state of its own, so either one can raise every alert.
  # With an HTTP source, [output] or [dead_letters], run one: see docs/deploy.md.
  replicas: 2
  # Under the default, OrderedReady, a pod that a bad config keeps unready is never replaced by the mended one.
  podManagementPolicy: Parallel
  serviceName: streamfair
  selector:
    matchLabels: { app.kubernetes.io/name: streamfair }
  template:
    metadata:
      labels: { app.kubernetes.io/name: streamfair }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: streamfair }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # Otherwise each start opens the state files to the group.
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: streamfair
          image: streamfair
          envFrom:
            - secretRef: { name: streamfair } # KAFKA_BOOTSTRAP_SERVERS, and whatever else the config reads
          ports:
            - { name: http, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/streamfair }
            - { name: config, mountPath: /etc/streamfair, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: streamfair } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
