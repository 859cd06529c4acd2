{{- define "latentd.batchSpec" -}}
{{- $batch := .Values.batch }}
{{- if not $batch.data }}{{ fail "set batch.data" }}{{ end }}
{{- $out := printf "--out=%s/$(JOB_NAME)-$(JOB_UID)/" (required "set batch.out" $batch.out | trimSuffix "/") }}
{{- $shard := printf "--shard=$(JOB_COMPLETION_INDEX)/%d" (int $batch.workers) }}
{{- $args := concat (list $batch.operation (include "latentd.modelPath" .)) $batch.data (list $out $shard) -}}
completionMode: Indexed
completions: {{ $batch.workers }}
parallelism: {{ $batch.workers }}
backoffLimit: {{ mul 3 $batch.workers }}
{{ include "latentd.jobPod" (dict "root" . "component" "batch" "values" $batch "args" $args) }}
{{- end }}

{{- define "latentd.trainingSpec" -}}
{{- $training := .Values.training }}
{{- if not $training.data }}{{ fail "set training.data" }}{{ end }}
{{- $args := concat (list "train") $training.data (list (printf "--out=%s" (required "set training.out" $training.out)) "--resume") -}}
backoffLimit: 3
{{ include "latentd.jobPod" (dict "root" . "component" "training" "values" $training "args" $args "target" "train") }}
{{- end }}

{{- $name := include "latentd.name" . }}
{{- range $component := list "batch" "training" }}
{{- $values := get $.Values $component }}
{{- if $values.enabled }}
{{- $spec := include (printf "latentd.%sSpec" $component) $ }}
---
apiVersion: batch/v1
{{- if $values.schedule }}
kind: CronJob
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "latentd.labels" (list $ $component) | nindent 4 }}
spec:
  schedule: {{ quote $values.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {{- $spec | nindent 6 }}
{{- else }}
kind: Job
metadata:
  # A Job can't be changed, so a changed one gets a new name, and an unchanged one does not run again.
  name: {{ $name }}-{{ $component }}-{{ sha256sum $spec | trunc 6 }}
  labels: {{- include "latentd.labels" (list $ $component) | nindent 4 }}
spec: {{- $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
