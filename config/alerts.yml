# Prometheus alert rules for grescheck's metrics.prom. docs/nightly.md explains them.
# After a change: promtool test rules alerts.test.yml
groups:
  - name: grescheck
    rules:
      - alert: GrescheckFailed
        expr: grescheck_run_exit_code{target="cluster"} == 1
        labels:
          severity: warning
        annotations:
          summary: "grescheck ({{ $labels.kind }}) failed on {{ $labels.slurm_cluster }}. See its report.html."

      - alert: GrescheckGpuFailed
        expr: grescheck_gpus{target="cluster", state="failed"} > 0
        labels:
          severity: critical
        annotations:
          summary: "Failed GPUs on {{ $labels.slurm_cluster }}: {{ $value }}. See the sweep's gpus.csv."

      # One busy night is normal. Set `for` to at least the time that you give --proven-within.
      - alert: GrescheckInconclusive
        expr: grescheck_run_exit_code{target="cluster"} == 10
        for: 7d
        labels:
          severity: warning
        annotations:
          summary: "grescheck ({{ $labels.kind }}) has been inconclusive on {{ $labels.slurm_cluster }} for 7 days."

      - alert: GrescheckCouldNotRun
        expr: >
          grescheck_run_exit_code{target="cluster"} > 1 != 10
          or grescheck_cluster_answered{target="cluster"} == 0
        labels:
          severity: warning
        annotations:
          summary: "grescheck ({{ $labels.kind }}) was interrupted, had an error, or got no answer from Slurm."

      # A run that is killed, or never started, writes no metrics.
      - alert: GrescheckStale
        expr: time() - grescheck_run_end_timestamp_seconds{target="cluster"} > 36 * 3600
        labels:
          severity: warning
        annotations:
          summary: "No run of grescheck ({{ $labels.kind }}) has ended for 36 hours."

      - alert: GrescheckMissing
        expr: absent(grescheck_run_end_timestamp_seconds{target="cluster"})
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Prometheus has no metrics of grescheck on a cluster."
