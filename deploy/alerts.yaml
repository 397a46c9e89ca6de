# Example Prometheus rules for vmdriver. They expect it to be scraped as the job "vmdriver".
# A controller repeats a permanent failure every five minutes, hence the longer windows.
groups:
  - name: vmdriver
    rules:
      - alert: VmdriverDown
        expr: up{job="vmdriver"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The driver does not answer, so no machine can be made or deleted.
          runbook: docs/operations.md#nothing-is-created-or-deleted

      - alert: VmdriverUnauthorized
        expr: >-
          sum by (instance, reason) (
            increase(vmdriver_calls_total{code="UNAUTHORIZED", rpc!="WatchNotices"}[11m])
          ) > 0
        for: 12m
        labels:
          severity: critical
        annotations:
          summary: Calls keep failing with {{ $labels.reason }}. The owner of the credentials or the policy must act.
          runbook: docs/operations.md#aws-refuses-the-credentials

      # Machines are still made and deleted, as under a policy from before there were notices.
      - alert: VmdriverNoticesDenied
        expr: sum by (instance) (increase(vmdriver_calls_total{code="UNAUTHORIZED", rpc="WatchNotices"}[30m])) > 0
        for: 35m
        labels:
          severity: info
        annotations:
          summary: Spot interruptions and retirements go unseen. Add the feature notices to the IAM policy.
          runbook: docs/operations.md#spot-vms-end-without-a-drain

      # A controller asks twice about a VM whose Node does not come, so this takes a second VM.
      - alert: VmdriverConsolesShowFailures
        expr: sum by (instance, reason) (increase(vmdriver_boot_findings_total[1h])) > 2.5
        labels:
          severity: warning
        annotations:
          summary: VMs run but do not join, and their consoles show {{ $labels.reason }}. Run vmdriver diagnose on one.
          runbook: docs/operations.md#vms-run-but-their-nodes-do-not-join

      - alert: VmdriverFailedDependency
        expr: >-
          sum by (instance, reason) (
            increase(vmdriver_calls_total{code="FAILED_DEPENDENCY", reason!="VmNotFound"}[11m])
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls keep failing with {{ $labels.reason }}. The account's operator must act.
          runbook: docs/operations.md#a-pool-is-short-of-machines

      - alert: VmdriverInvalidRequests
        expr: sum by (instance, reason) (increase(vmdriver_calls_total{code="INVALID_PARAMETER"}[11m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls keep failing with {{ $labels.reason }}. The author of the spec must act.
          runbook: docs/operations.md#a-pool-is-short-of-machines

      - alert: VmdriverTransientFailures
        expr: >-
          sum by (instance) (rate(vmdriver_calls_total{code="TRANSIENT"}[10m]))
          / sum by (instance) (rate(vmdriver_calls_total[10m])) > 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Most calls have failed for half an hour, for reasons that should pass by themselves.
          runbook: docs/operations.md#calls-are-slow-or-keep-failing

      - alert: VmdriverThrottled
        expr: sum by (instance, action) (rate(vmdriver_cloud_throttled_total[5m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: AWS keeps throttling {{ $labels.action }}. Lower --rate-limit, or ask AWS for a higher limit.
          runbook: docs/operations.md#calls-are-slow-or-keep-failing

      - alert: VmdriverOverloaded
        expr: sum by (instance) (rate(vmdriver_calls_total{reason="Overloaded"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The driver keeps refusing calls at one of its limits. Its log says which.
          runbook: docs/operations.md#calls-are-slow-or-keep-failing

      # A series is born at 1, which increase() misses. So these two also fire on a new series.
      - alert: VmdriverPanicked
        expr: >-
          increase(vmdriver_calls_total{reason="DriverPanicked"}[30m]) > 0
          or (vmdriver_calls_total{reason="DriverPanicked"}
            unless vmdriver_calls_total{reason="DriverPanicked"} offset 30m)
        labels:
          severity: warning
        annotations:
          summary: A bug in the driver ended a call to {{ $labels.rpc }}. Report its log.
          runbook: docs/operations.md#the-driver-has-a-bug-or-meets-an-unknown-error

      - alert: VmdriverUnclassifiedErrors
        expr: >-
          increase(vmdriver_unclassified_errors_total[30m]) > 0
          or (vmdriver_unclassified_errors_total > 0
            unless vmdriver_unclassified_errors_total offset 30m)
        labels:
          severity: info
        annotations:
          summary: AWS answered {{ $labels.action }} with an error that the driver does not know. Report its aws_code.
          runbook: docs/operations.md#the-driver-has-a-bug-or-meets-an-unknown-error
