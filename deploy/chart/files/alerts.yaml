# Prometheus rules. docs/monitoring.md says what each alert means and what to do.
# `job` tells deployments apart. The chart also narrows every selector to its own release.
groups:
  - name: latentd
    rules:
      - alert: LatentdErrors
        expr: |
          sum by (namespace, job, model) (rate(latentd_requests_total{code=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
          / sum by (namespace, job, model) (rate(latentd_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of the calls to {{ $labels.model }} fail on the server's side."}

      - alert: LatentdSlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, model, le) (rate(latentd_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of the calls to {{ $labels.model }} take more than a second."}

      - alert: LatentdSaturated
        expr: |
          sum by (namespace, job, model) (rate(latentd_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (namespace, job, model) (rate(latentd_requests_total[5m])) > 0.05
          or
          sum by (namespace, job, model) (avg_over_time(latentd_pending_rows[5m]))
          / sum by (namespace, job, model) (latentd_pending_rows_limit) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The queue for {{ $labels.model }} is full, or nearly."}

      # While the model fits, at most a share q of the p-values is at or below q. Duplicates can make it
      # less, so only an excess counts. The margin is four standard errors, of the rows scored (halved,
      # for duplicates) and of the calibration rows. Its factors are sqrt(q (1 - q)). The rule for
      # q = 0.01 leaves room for as many real anomalies as false alarms.
      - record: latentd:scored_rows:30m
        expr: sum by (namespace, job, model) (increase(latentd_p_value_count[30m]))
      - record: latentd:drift_margin:30m
        expr: |
          4 * sqrt(2 / (latentd:scored_rows:30m >= 200) + 1 / min by (namespace, job, model) (latentd_calibration_rows))
      - alert: LatentdDrift
        expr: |
          sum by (namespace, job, model) (increase(latentd_p_value_bucket{le="0.2"}[30m])) / latentd:scored_rows:30m
          > 0.2 + 0.4 * latentd:drift_margin:30m
          or
          sum by (namespace, job, model) (increase(latentd_p_value_bucket{le="0.01"}[30m])) / latentd:scored_rows:30m
          > 0.02 + 0.1 * latentd:drift_margin:30m
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The rows sent to {{ $labels.model }} no longer look like those it was calibrated on."}

      - alert: LatentdIncident
        expr: sum by (namespace, job, model) (increase(latentd_incidents_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} has raised an incident in a series that it follows."}

      - alert: LatentdReloadFailed
        expr: max by (namespace, job, model) (latentd_model_load_failed) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The folder of {{ $labels.model }} holds something that can't be served."}

      - alert: LatentdGpuUnused
        expr: latentd_model_info{device="cpu"} and on (job, instance) latentd_gpu_present == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} runs on the CPU in a pod that has a GPU."}
