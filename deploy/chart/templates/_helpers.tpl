{{- define "latentd.name" -}}
{{- (contains "latentd" .Release.Name | ternary .Release.Name (printf "%s-latentd" .Release.Name)) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "latentd.selector" -}}
app.kubernetes.io/name: latentd
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "latentd.labels" -}}
{{ include "latentd.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "latentd.tokenSecret" -}}
{{ .Values.auth.secret | default (printf "%s-token" (include "latentd.name" .)) }}
{{- end }}

{{/* Where the model is, as a container sees it. */}}
{{- define "latentd.modelPath" -}}
{{- $uri := required "set model.uri, such as s3://bucket/models/pumps" .Values.model.uri -}}
{{- if hasPrefix "pvc://" $uri }}{{ regexReplaceAll "^pvc://[^/]+" $uri "/models" }}
{{- else if hasPrefix "oci://" $uri }}/models
{{- else }}{{ $uri }}{{ end -}}
{{- end }}

{{- define "latentd.modelMount" -}}
{{- if regexMatch "^(pvc|oci)://" .Values.model.uri }}
- {name: model, mountPath: /models, readOnly: true}
{{- end }}
{{- end }}

{{- define "latentd.modelVolume" -}}
{{- $uri := .Values.model.uri }}
{{- if hasPrefix "pvc://" $uri }}
- name: model
  persistentVolumeClaim: {claimName: {{ trimPrefix "pvc://" $uri | splitList "/" | first | quote }}, readOnly: true}
{{- else if hasPrefix "oci://" $uri }}
- name: model
  image: {reference: {{ trimPrefix "oci://" $uri | quote }}}
{{- end }}
{{- end }}

{{/* What every pod has. Takes root, and gpu. */}}
{{- define "latentd.pod" -}}
serviceAccountName: {{ include "latentd.name" .root }}
automountServiceAccountToken: false
# A Service called latentd would otherwise set variables that read as our options.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values }}
imagePullSecrets: {{ toJson .image.pullSecrets }}
nodeSelector: {{ toJson .nodeSelector }}
affinity: {{ toJson .affinity }}
tolerations: {{ $.gpu | ternary (append .tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule")) .tolerations | toJson }}
{{- if and $.gpu .gpu.runtimeClassName }}
runtimeClassName: {{ .gpu.runtimeClassName | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Takes root, gpu, resources and, for training, target. */}}
{{- define "latentd.container" -}}
{{- $image := .root.Values.image -}}
image: {{ printf "%s:%s-%s" $image.repository ($image.version | default .root.Chart.AppVersion) (.target | default (.gpu | ternary "cuda" "cpu")) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
command: [latentd]
envFrom: {{ toJson .root.Values.envFrom }}
resources: {{ merge (.gpu | ternary (dict "limits" (dict "nvidia.com/gpu" 1)) dict) (deepCopy .resources) | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "latentd.device" -}}
--device={{ .Values.gpu.enabled | ternary "cuda" "cpu" }}
{{- end }}

{{/* A job's pod. Takes root, component, values, args and, for training, target. */}}
{{- define "latentd.jobPod" -}}
{{- $root := .root }}{{ $values := $root.Values -}}
# Status 2 means that the input or an option is wrong, and trying again won't help.
podFailurePolicy:
  rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
    - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
template:
  metadata:
    labels: {{- include "latentd.labels" (list $root .component) | nindent 6 }}
    annotations: {{ toJson $values.podAnnotations }}
  spec:
    {{- include "latentd.pod" (dict "root" $root "gpu" $values.gpu.enabled) | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: latentd
        {{- include "latentd.container" (dict "root" $root "gpu" $values.gpu.enabled "resources" .values.resources "target" .target) | nindent 8 }}
        args: {{ concat .args (list (include "latentd.device" $root)) (toStrings .values.args) | toJson }}
        env:
          - {name: JOB_NAME, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}}
          - {name: JOB_UID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}}
          {{- range $values.env }}
          - {{ toJson . }}
          {{- end }}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
          {{- if not .target }}{{ include "latentd.modelMount" $root | indent 10 }}{{ end }}
          {{- if $values.dataClaim }}
          - {name: data, mountPath: /data}
          {{- end }}
    volumes:
      - {name: tmp, emptyDir: {}}
      {{- if not .target }}{{ include "latentd.modelVolume" $root | indent 6 }}{{ end }}
      {{- if $values.dataClaim }}
      - {name: data, persistentVolumeClaim: {claimName: {{ quote $values.dataClaim }}}}
      {{- end }}
{{- end }}
