# promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy driver with a typo and a short outage behind it is quiet
    interval: 1m
    input_series:
      - { series: 'up{job="vmdriver"}', values: 1x10 0 0 1x50 }
      - { series: 'vmdriver_calls_total{code="OK"}', values: 0+10x60 }
      - { series: 'vmdriver_calls_total{code="FAILED_DEPENDENCY", reason="VmNotFound"}', values: 0+5x60 }
      - { series: 'vmdriver_calls_total{code="FAILED_DEPENDENCY", reason="ImageNotFound"}', values: 0 5 9x60 }
      - { series: 'vmdriver_calls_total{code="UNAUTHORIZED", reason="AuthFailure"}', values: 0 1x60 }
      - { series: 'vmdriver_calls_total{code="INVALID_PARAMETER", reason="InvalidRequest"}', values: 0 1x60 }
      - { series: 'vmdriver_calls_total{code="TRANSIENT", reason="Throttled"}', values: 0+1x60 }
      - { series: 'vmdriver_calls_total{code="TRANSIENT", reason="Overloaded"}', values: 0 900x60 }
      - { series: 'vmdriver_cloud_throttled_total{action="RunInstances"}', values: 0+1x60 }
      - { series: 'vmdriver_unclassified_errors_total{action="RunInstances"}', values: 0x60 }
      - { series: 'vmdriver_boot_findings_total{reason="DownloadFailed"}', values: 0x10 1x5 2x45 }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each lasting fault raises its own alert
    interval: 1m
    input_series:
      - { series: 'up{job="vmdriver"}', values: 0x60 }
      - { series: 'vmdriver_calls_total{code="FAILED_DEPENDENCY", reason="ImageNotFound"}', values: 0+1x60 }
      - { series: 'vmdriver_calls_total{code="INVALID_PARAMETER", reason="InvalidRequest"}', values: 0+1x60 }
      - { series: 'vmdriver_calls_total{code="TRANSIENT", reason="Overloaded"}', values: 0+9x60 }
      - { series: 'vmdriver_cloud_throttled_total{action="RunInstances"}', values: 0+30x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="VmdriverDown"}', value: 1 }
          - { labels: '{alertname="VmdriverFailedDependency"}', value: 1 }
          - { labels: '{alertname="VmdriverInvalidRequests"}', value: 1 }
          - { labels: '{alertname="VmdriverOverloaded"}', value: 1 }
          - { labels: '{alertname="VmdriverThrottled"}', value: 1 }
          - { labels: '{alertname="VmdriverTransientFailures"}', value: 1 }

  - name: one machine that retries a bad key every five minutes is enough
    interval: 1m
    input_series:
      - series: 'vmdriver_calls_total{instance="a", code="UNAUTHORIZED", reason="AuthFailure"}'
        values: 1x4 2x4 3x4 4x4 5x30
    alert_rule_test:
      - alertname: VmdriverUnauthorized
        eval_time: 19m
        exp_alerts:
          - exp_labels: { instance: a, reason: AuthFailure, severity: critical }
            exp_annotations:
              summary: Calls keep failing with AuthFailure. The owner of the credentials or the policy must act.
              runbook: docs/operations.md#aws-refuses-the-credentials
      - { alertname: VmdriverUnauthorized, eval_time: 35m, exp_alerts: [] }

  - name: the very first panic or unknown error is seen, for half an hour
    interval: 1m
    input_series:
      - { series: 'vmdriver_calls_total{rpc="GetVm", reason="DriverPanicked"}', values: _x10 1x60 }
      - { series: 'vmdriver_unclassified_errors_total{action="RunInstances"}', values: _x10 1x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="VmdriverPanicked"}', value: 1 }
          - { labels: '{alertname="VmdriverUnclassifiedErrors"}', value: 1 }
      - { expr: ALERTS, eval_time: 45m, exp_samples: [] }

  - name: a policy without the rights for notices pages nobody
    interval: 1m
    input_series:
      - series: 'vmdriver_calls_total{rpc="WatchNotices", code="UNAUTHORIZED", reason="AccessDenied"}'
        values: 1x9 2x9 3x9 4x9 5x9 6x9 7x9
    promql_expr_test:
      - expr: count by (alertname, severity) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="VmdriverNoticesDenied", severity="info"}', value: 1 }]

  - name: a second VM that fails to boot in the same way names the cause
    interval: 1m
    input_series:
      - { series: 'vmdriver_boot_findings_total{instance="a", reason="VersionSkew"}', values: 0x9 1x9 2x9 3x90 }
    alert_rule_test:
      - { alertname: VmdriverConsolesShowFailures, eval_time: 29m, exp_alerts: [] }
      - alertname: VmdriverConsolesShowFailures
        eval_time: 31m
        exp_alerts:
          - exp_labels: { instance: a, reason: VersionSkew, severity: warning }
            exp_annotations:
              summary: VMs run but do not join, and their consoles show VersionSkew. Run vmdriver diagnose on one.
              runbook: docs/operations.md#vms-run-but-their-nodes-do-not-join
      - { alertname: VmdriverConsolesShowFailures, eval_time: 100m, exp_alerts: [] }
