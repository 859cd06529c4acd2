{{- if .Values.server.enabled }}
{{- $name := include "latentd.name" . }}{{ $server := list . "server" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" $server | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "latentd.selector" $server | nindent 4 }}
  ports:
    - {name: grpc, port: 9000, targetPort: grpc}
    - {name: http, port: 8080, targetPort: http}
---
# Its name resolves to every pod, so gRPC clients can spread their load. Only it has the admin port,
# which a load balancer therefore never exposes.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-headless
  labels: {{- include "latentd.labels" $server | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "latentd.selector" $server | nindent 4 }}
  ports:
    - {name: grpc, port: 9000, targetPort: grpc}
    - {name: metrics, port: 9090, targetPort: admin}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" $server | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "latentd.selector" $server | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ append .Values.networkPolicy.callers (dict "podSelector" dict) | toJson }}
      ports: [{port: grpc}, {port: http}]
    - from: {{ append .Values.networkPolicy.scrapers (dict "podSelector" dict) | toJson }}
      ports: [{port: admin}]
{{- end }}
{{- end }}
