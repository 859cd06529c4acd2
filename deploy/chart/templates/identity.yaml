apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "latentd.name" . }}
  labels: {{- include "latentd.labels" (list . "server") | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- if and .Values.server.enabled .Values.auth.enabled (not .Values.auth.secret) }}
{{- $name := include "latentd.tokenSecret" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" (list . "server") | nindent 4 }}
data:
  # An upgrade keeps the token that the clients have.
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
