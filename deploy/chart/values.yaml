image:
  repository: latentd
  # The tag is this, or the chart's version, followed by -cpu, -cuda or -train.
  version: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

model:
  name: model
  # One of: s3://BUCKET/PATH, pvc://CLAIM/PATH, oci://IMAGE with the model's files at its root,
  # or /PATH inside the server's image.
  uri: ""
  # True if uri is a folder of models, which then have their folders' names.
  many: false

gpu:
  # Picks the CUDA image, asks for one GPU, and makes a pod fail if it can't use it.
  enabled: false
  runtimeClassName: ""

server:
  enabled: true
  replicas: 2
  # How long a stopping pod keeps serving, until no Service sends it calls.
  drainSeconds: 10
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {cpu: "2", memory: 2Gi}

auth:
  enabled: true
  # A Secret whose key `token` has one token a line. Without one, a token is generated.
  secret: ""

tls:
  # A kubernetes.io/tls Secret.
  secret: ""
  # Require client certificates signed by that Secret's ca.crt.
  mutual: false

service:
  type: ClusterIP

networkPolicy:
  enabled: true
  # Pods of this namespace may always call. These peers may too.
  callers: []
  # These may read /metrics.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

autoscaling:
  # none, cpu or keda
  kind: none
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70
  keda:
    prometheus: http://prometheus-operated.monitoring:9090
    # Rows queued or running, for each replica.
    pendingRows: 256

monitoring:
  # Each is created if its kind exists in the cluster; true and false force the choice.
  serviceMonitor: auto
  alerts: auto
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: true
  # kube-prometheus-stack takes only the monitors and rules whose `release` is its own Helm release's name.
  labels: {release: kube-prometheus-stack}

# A claim that jobs see at /data.
dataClaim: ""

batch:
  enabled: false
  operation: score
  data: []
  # Each run writes a folder of its own inside this one.
  out: ""
  args: []
  workers: 4
  # With a cron schedule, a CronJob; without, one Job.
  schedule: ""
  resources:
    requests: {cpu: "2", memory: 1Gi}
    limits: {cpu: "2", memory: 2Gi}

training:
  enabled: false
  data: []
  out: ""
  args: []
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {cpu: "4", memory: 8Gi}

# For every pod. AWS keys and LATENTD_ options go in env or envFrom.
env: []
envFrom: []
serviceAccount:
  annotations: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
