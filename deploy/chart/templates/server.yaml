{{- if .Values.server.enabled }}
{{- $name := include "latentd.name" . }}{{ $server := list . "server" }}
{{- if and .Values.tls.mutual (not .Values.tls.secret) }}{{ fail "tls.mutual needs tls.secret" }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" $server | nindent 4 }}
spec:
  {{- if eq .Values.autoscaling.kind "none" }}
  replicas: {{ .Values.server.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "latentd.selector" $server | nindent 6 }}
  template:
    metadata:
      labels: {{- include "latentd.labels" $server | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "latentd.pod" (dict "root" . "gpu" .Values.gpu.enabled) | nindent 6 }}
      # The drain, and then 25 seconds for the calls that were accepted.
      terminationGracePeriodSeconds: {{ add .Values.server.drainSeconds 30 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "latentd.selector" $server | nindent 14 }}
      containers:
        - name: latentd
          {{- include "latentd.container" (dict "root" . "gpu" .Values.gpu.enabled "resources" .Values.server.resources) | nindent 10 }}
          args:
            - serve
            - {{ printf "%s%s" (.Values.model.many | ternary "" (printf "%s=" .Values.model.name)) (include "latentd.modelPath" .) | quote }}
            - {{ include "latentd.device" . }}
            - --drain-delay={{ .Values.server.drainSeconds }}
            {{- if hasPrefix "s3://" .Values.model.uri }}
            - --reload-interval=15
            {{- end }}
            {{- if .Values.auth.enabled }}
            - --token-file=/secrets/auth/token
            {{- else if not .Values.tls.mutual }}
            - --allow-unauthenticated
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- if .Values.tls.mutual }}
            - --client-ca=/secrets/tls/ca.crt
            {{- end }}
          env:
            - {name: LATENTD_HOST, value: 0.0.0.0}
            - {name: LATENTD_GRPC_PORT, value: "9000"}
            - {name: LATENTD_HTTP_PORT, value: "8080"}
            - {name: LATENTD_ADMIN_PORT, value: "9090"}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9000}
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /v2/health/live, port: admin}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: admin}
            timeoutSeconds: 5
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "latentd.modelMount" . | indent 12 }}
            {{- if .Values.auth.enabled }}
            - {name: auth, mountPath: /secrets/auth, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "latentd.modelVolume" . | indent 8 }}
        {{- if .Values.auth.enabled }}
        - {name: auth, secret: {secretName: {{ include "latentd.tokenSecret" . | quote }}}}
        {{- end }}
        {{- if .Values.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote .Values.tls.secret }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "latentd.labels" $server | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "latentd.selector" $server | nindent 6 }}
{{- end }}
