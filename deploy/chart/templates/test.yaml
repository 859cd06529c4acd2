{{- if and .Values.server.enabled (not .Values.model.many) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "latentd.name" . }}-test
  labels: {{- include "latentd.labels" (list . "test") | nindent 4 }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  {{- include "latentd.pod" (dict "root" . "gpu" false) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: latentd
      {{- include "latentd.container" (dict "root" . "gpu" false "resources" (dict "requests" (dict "cpu" "100m" "memory" "128Mi"))) | nindent 6 }}
      args:
        - inspect
        - {{ empty .Values.tls.secret | ternary "grpc" "grpcs" }}://{{ include "latentd.name" . }}:9000/{{ .Values.model.name }}
      env:
        {{- if .Values.auth.enabled }}
        - {name: LATENTD_TOKEN, valueFrom: {secretKeyRef: {name: {{ include "latentd.tokenSecret" . | quote }}, key: token}}}
        {{- end }}
        {{- if .Values.tls.secret }}
        - {name: LATENTD_CA, value: /secrets/tls/ca.crt}
        {{- end }}
        {{- if .Values.tls.mutual }}
        - {name: LATENTD_CERT, value: /secrets/tls/tls.crt}
        - {name: LATENTD_KEY, value: /secrets/tls/tls.key}
        {{- end }}
      {{- if .Values.tls.secret }}
      volumeMounts: [{name: tls, mountPath: /secrets/tls, readOnly: true}]
  volumes: [{name: tls, secret: {secretName: {{ quote .Values.tls.secret }}}}]
      {{- end }}
{{- end }}
