# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a failed sweep alerts until it passes, and a sandbox never does
    interval: 5m
    input_series:
      - series: grescheck_run_exit_code{kind="sweep", slurm_cluster="c", target="cluster"}
        values: 0 1 0
      - series: grescheck_run_exit_code{kind="audit", slurm_cluster="c", target="cluster"}
        values: 0 10 0
      - series: grescheck_run_exit_code{kind="sweep", target="sandbox"}
        values: 1 1 1
      - series: grescheck_gpus{kind="sweep", slurm_cluster="c", state="failed", target="cluster"}
        values: 0 2 0
      - series: grescheck_gpus{kind="sweep", slurm_cluster="c", state="proven", target="cluster"}
        values: 8 6 8
    alert_rule_test:
      - {eval_time: 0m, alertname: GrescheckFailed}
      - eval_time: 5m
        alertname: GrescheckFailed
        exp_alerts:
          - exp_labels: {kind: sweep, slurm_cluster: c, target: cluster, severity: warning}
            exp_annotations: {summary: grescheck (sweep) failed on c. See its report.html.}
      - eval_time: 5m
        alertname: GrescheckGpuFailed
        exp_alerts:
          - exp_labels: {kind: sweep, slurm_cluster: c, state: failed, target: cluster, severity: critical}
            exp_annotations: {summary: "Failed GPUs on c: 2. See the sweep's gpus.csv."}
      - {eval_time: 5m, alertname: GrescheckCouldNotRun}
      - {eval_time: 10m, alertname: GrescheckFailed}
      - {eval_time: 10m, alertname: GrescheckGpuFailed}

  - name: a busy cluster alerts only after a week
    interval: 5m
    input_series:
      - series: grescheck_run_exit_code{kind="sweep", slurm_cluster="c", target="cluster"}
        values: 10x2100
    alert_rule_test:
      - {eval_time: 6d, alertname: GrescheckInconclusive}
      - eval_time: 7d1h
        alertname: GrescheckInconclusive
        exp_alerts:
          - exp_labels: {kind: sweep, slurm_cluster: c, target: cluster, severity: warning}
            exp_annotations: {summary: grescheck (sweep) has been inconclusive on c for 7 days.}

  - name: an error, and then a controller that does not answer
    interval: 5m
    input_series:
      - series: grescheck_run_exit_code{kind="audit", slurm_cluster="c", target="cluster"}
        values: 3 10 0
      - series: grescheck_cluster_answered{kind="audit", slurm_cluster="c", target="cluster"}
        values: 1 0 1
    alert_rule_test:
      - eval_time: 0m
        alertname: GrescheckCouldNotRun
        exp_alerts: &could_not_run
          - exp_labels: {kind: audit, slurm_cluster: c, target: cluster, severity: warning}
            exp_annotations: {summary: "grescheck (audit) was interrupted, had an error, or got no answer from Slurm."}
      - {eval_time: 5m, alertname: GrescheckCouldNotRun, exp_alerts: *could_not_run}
      - {eval_time: 10m, alertname: GrescheckCouldNotRun}

  - name: the runs stop, and later the file is gone
    interval: 5m
    input_series:
      - series: grescheck_run_end_timestamp_seconds{kind="audit", slurm_cluster="c", target="cluster"}
        values: 0x480
    alert_rule_test:
      - {eval_time: 35h, alertname: GrescheckStale}
      - eval_time: 37h
        alertname: GrescheckStale
        exp_alerts:
          - exp_labels: {kind: audit, slurm_cluster: c, target: cluster, severity: warning}
            exp_annotations: {summary: No run of grescheck (audit) has ended for 36 hours.}
      - {eval_time: 37h, alertname: GrescheckMissing}
      - eval_time: 42h
        alertname: GrescheckMissing
        exp_alerts:
          - exp_labels: {target: cluster, severity: warning}
            exp_annotations: {summary: Prometheus has no metrics of grescheck on a cluster.}
