# Example Prometheus rules for vmdriver-controller. Only the leader reports machines, so each rule
# drops the instance, and an alert goes on through a change of leader.
groups:
  - name: vmdriver-controller
    rules:
      - alert: VmdriverControllerNoLeader
        expr: absent(vmdriver_controller_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No controller holds the Lease, so no machine is made, repaired or deleted.
          runbook: docs/operations.md#nothing-is-created-or-deleted

      # Longer than a Node's default startup timeout.
      - alert: VmdriverPoolShort
        expr: >-
          max by (pool) (vmdriver_controller_pool_desired_machines - vmdriver_controller_pool_ready_machines) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.pool }} is {{ $value }} short of its desired machines.
          runbook: docs/operations.md#a-pool-is-short-of-machines

      - alert: VmdriverMachineFailsPermanently
        expr: max by (pool, code, reason) (vmdriver_controller_machines{retry="Permanent"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Machines fail with {{ $labels.code }} {{ $labels.reason }}, and will until someone acts.
          runbook: docs/operations.md#a-pool-is-short-of-machines

      - alert: VmdriverVmsDieAtLaunch
        expr: max by (pool, reason) (vmdriver_controller_machines_died_at_launch) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: EC2 accepts launches and then ends the VMs, with {{ $labels.reason }}.
          runbook: docs/operations.md#a-pool-is-short-of-machines

      # A pool replaces such a machine, so the series comes and goes while the cause stays.
      - alert: VmdriverNodesDoNotJoin
        expr: max by (pool, reason) (max_over_time(vmdriver_controller_machine_findings[15m])) > 0
        for: 18m
        labels:
          severity: warning
        annotations:
          summary: Nodes of {{ $labels.pool }} do not join, most likely for {{ $labels.reason }}.
          runbook: docs/operations.md#vms-run-but-their-nodes-do-not-join

      - alert: VmdriverNoticesNotWatched
        expr: max by (pool) (vmdriver_controller_pool_notices_unwatched) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: AWS can end the VMs of {{ $labels.pool }} with no drain. The pool's condition NoticesWatched says why.
          runbook: docs/operations.md#spot-vms-end-without-a-drain

      - alert: VmdriverRepairStopped
        expr: max by (pool) (vmdriver_controller_pool_repair_stopped) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: So many Nodes of {{ $labels.pool }} or of the cluster are unhealthy that none is replaced. Look for a common cause.
          runbook: docs/operations.md#unhealthy-nodes-are-not-replaced

      # A budget holds up most drains for a few minutes, until the evicted pod's replacement is ready.
      - alert: VmdriverPoolBlocked
        expr: max by (pool, reason) (vmdriver_controller_pool_blocked) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.pool }} waits with {{ $labels.reason }}. Its condition Blocked names the cause.
          runbook: docs/operations.md#a-deletion-or-a-rollout-is-stuck

      - alert: VmdriverControllerErrors
        expr: sum by (kind) (rate(vmdriver_controller_reconcile_errors_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The API server keeps refusing the controller's work on a {{ $labels.kind }}. Its log says why.
          runbook: docs/operations.md#nothing-is-created-or-deleted

      # A new leader reports none until its first search, so both rules look back a few minutes.
      - alert: VmdriverOrphanedVms
        expr: max(max_over_time(vmdriver_controller_orphaned_vms[3m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: VMs run that belong to no Machine. The OrphanedVm events on the controller's Lease name them.
          runbook: docs/operations.md#vms-belong-to-no-machine

      - alert: VmdriverClusterNameShared
        expr: max(max_over_time(vmdriver_controller_other_cluster_vms[3m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Another Kubernetes cluster has VMs under this cluster's name. See the ClusterNameShared events on the controller's Lease.
          runbook: docs/operations.md#vms-belong-to-no-machine
