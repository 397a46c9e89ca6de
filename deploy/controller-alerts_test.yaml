# promtool test rules deploy/controller-alerts_test.yaml
rule_files: [controller-alerts.yaml]
tests:
  - name: a scale-up, a change of leader, a quick fix and a passing fault are quiet
    interval: 1m
    input_series:
      - { series: 'vmdriver_controller_leader{instance="a"}', values: 1x19 0x40 }
      - { series: 'vmdriver_controller_leader{instance="b"}', values: 0x21 1x40 }
      - { series: 'vmdriver_controller_pool_desired_machines{pool="p"}', values: 3x9 9x50 }
      - { series: 'vmdriver_controller_pool_ready_machines{pool="p"}', values: 3x19 9x20 10x20 }
      - { series: 'vmdriver_controller_machines{pool="p", retry="Permanent"}', values: 1x5 stale }
      - { series: 'vmdriver_controller_machines{pool="p", retry="Retryable"}', values: 1x60 }
      - { series: 'vmdriver_controller_machines_died_at_launch{pool="p"}', values: 1x2 stale }
      - { series: 'vmdriver_controller_pool_repair_stopped{pool="p"}', values: 1x2 0x60 }
      - { series: 'vmdriver_controller_machine_findings{pool="p"}', values: 1x1 stale }
      - { series: 'vmdriver_controller_pool_notices_unwatched{pool="p"}', values: 1x5 0x55 }
      - { series: 'vmdriver_controller_reconcile_errors_total{kind="Machine"}', values: 0 7x60 }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each lasting fault raises its own alert
    interval: 1m
    input_series:
      - { series: 'vmdriver_controller_leader{instance="a"}', values: 0x30 }
      - { series: 'vmdriver_controller_machines{pool="p", retry="Permanent"}', values: 1x30 }
      - { series: 'vmdriver_controller_machines_died_at_launch{pool="p"}', values: 1x30 }
      - { series: 'vmdriver_controller_pool_repair_stopped{pool="p"}', values: 1x30 }
      - { series: 'vmdriver_controller_reconcile_errors_total{kind="Machine"}', values: 0+12x30 }
      - { series: 'vmdriver_controller_machine_findings{pool="p"}', values: 1x5 stale _x4 1x5 stale }
      - { series: 'vmdriver_controller_pool_notices_unwatched{pool="p"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="VmdriverNodesDoNotJoin"}', value: 1 }
          - { labels: '{alertname="VmdriverControllerErrors"}', value: 1 }
          - { labels: '{alertname="VmdriverNoticesNotWatched"}', value: 1 }
          - { labels: '{alertname="VmdriverControllerNoLeader"}', value: 1 }
          - { labels: '{alertname="VmdriverMachineFailsPermanently"}', value: 1 }
          - { labels: '{alertname="VmdriverRepairStopped"}', value: 1 }
          - { labels: '{alertname="VmdriverVmsDieAtLaunch"}', value: 1 }

  - name: a pool stays short through a change of leader, and then no controller is left
    interval: 1m
    input_series:
      - { series: 'vmdriver_controller_leader{instance="a"}', values: 1x20 stale }
      - { series: 'vmdriver_controller_pool_desired_machines{instance="a", pool="p"}', values: 3x9 stale }
      - { series: 'vmdriver_controller_pool_ready_machines{instance="a", pool="p"}', values: 1x9 stale }
      - { series: 'vmdriver_controller_pool_desired_machines{instance="b", pool="p"}', values: _x10 3x10 }
      - { series: 'vmdriver_controller_pool_ready_machines{instance="b", pool="p"}', values: _x10 1x10 }
    alert_rule_test:
      - alertname: VmdriverPoolShort
        eval_time: 16m
        exp_alerts:
          - exp_labels: { pool: p, severity: warning }
            exp_annotations:
              summary: The pool p is 2 short of its desired machines.
              runbook: docs/operations.md#a-pool-is-short-of-machines
      - { alertname: VmdriverControllerNoLeader, eval_time: 20m, exp_alerts: [] }
      - alertname: VmdriverControllerNoLeader
        eval_time: 27m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No controller holds the Lease, so no machine is made, repaired or deleted.
              runbook: docs/operations.md#nothing-is-created-or-deleted

  - name: a drain that stays blocked raises an alert, and one that a budget only slows does not
    interval: 1m
    input_series:
      - { series: 'vmdriver_controller_pool_blocked{pool="stuck", reason="DrainBlocked"}', values: 1x40 }
      - { series: 'vmdriver_controller_pool_blocked{pool="slow", reason="DrainBlocked"}', values: 1x15 stale _x1 1x22 }
    alert_rule_test:
      - { alertname: VmdriverPoolBlocked, eval_time: 29m, exp_alerts: [] }
      - alertname: VmdriverPoolBlocked
        eval_time: 35m
        exp_alerts:
          - exp_labels: { pool: stuck, reason: DrainBlocked, severity: warning }
            exp_annotations:
              summary: The pool stuck waits with DrainBlocked. Its condition Blocked names the cause.
              runbook: docs/operations.md#a-deletion-or-a-rollout-is-stuck

  - name: orphans and another cluster's VMs raise alerts through a change of leader, unless they soon go
    interval: 1m
    input_series:
      - { series: 'vmdriver_controller_leader{instance="b"}', values: 1x60 }
      - { series: 'vmdriver_controller_orphaned_vms{instance="a"}', values: 2x9 stale }
      - { series: 'vmdriver_controller_orphaned_vms{instance="b"}', values: _x10 0 2x9 0x40 }
      - { series: 'vmdriver_controller_other_cluster_vms{instance="b"}', values: 3x5 0x20 1x35 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples: [{ labels: '{alertname="VmdriverOrphanedVms"}', value: 1 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{ labels: '{alertname="VmdriverClusterNameShared"}', value: 1 }]
