{{- if .Values.server.enabled }}
{{- $name := include "latentd.name" . }}{{ $server := list . "server" }}{{ $monitoring := .Values.monitoring }}
{{- $wanted := list "true" (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1" | ternary "auto" "") }}
{{- $labels := merge (include "latentd.labels" $server | fromYaml) $monitoring.labels }}
{{- if has (toString $monitoring.serviceMonitor) $wanted }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "latentd.selector" $server | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
{{- if has (toString $monitoring.alerts) $wanted }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
{{- /* Each release's rules see just its own series, or two releases would raise each other's alerts. */}}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $narrowed := printf `${1}{namespace=%q,job="%s-headless",${3}}` .Release.Namespace $name }}
{{- range $rules.groups }}{{ range .rules }}
{{- $_ := regexReplaceAll `(latentd[_:][\w:]+)(\{([^}]*)\})?` .expr $narrowed | set . "expr" }}
{{- end }}{{ end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  latentd.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
