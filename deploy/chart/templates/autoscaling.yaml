{{- $name := include "latentd.name" . }}{{ $scaling := .Values.autoscaling }}
{{- if and .Values.server.enabled (eq $scaling.kind "cpu") }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ $scaling.cpuPercent }}}}
{{- else if and .Values.server.enabled (eq $scaling.kind "keda") }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    # Rows running count too: a queue alone reads zero until it is too late.
    - type: prometheus
      metadata:
        serverAddress: {{ quote $scaling.keda.prometheus }}
        query: sum(avg_over_time(latentd_pending_rows{namespace="{{ .Release.Namespace }}", service="{{ $name }}-headless"}[1m]))
        threshold: {{ $scaling.keda.pendingRows | int | quote }}
{{- end }}
