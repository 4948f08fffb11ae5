# Each case has one state that should alert, and others beside it that should not.
rule_files:
  - ../../../../deploy/helm/taintgate/files/alerts.yaml
  - ../../../../deploy/helm/taintgate/files/fence-alerts.yaml
  - ../../../../deploy/helm/taintgate/files/monitor-alerts.yaml
evaluation_interval: 1m
tests:
  - name: every replica goes
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1 1 stale}
    promql_expr_test:
      - eval_time: 6m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 8m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateDown", severity="critical"}'}

  - name: a handover is quiet, and a lasting lack of a leader is not
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1 0x29}
      - {series: 'taintgate_leader{instance="b"}', values: 0 0 1x7 0x20}
    promql_expr_test:
      - eval_time: 9m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 14m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateNoLeader", severity="critical"}'}

  - name: one replica relists, and another cannot
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_synced{instance="a"}', values: 1 0 1x28}
      - {series: 'taintgate_synced{instance="b"}', values: 0x30}
    promql_expr_test:
      - eval_time: 4m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 6m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateNotSynced", severity="warning", instance="b"}'}

  - name: each condition alerts for its own policy
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_policy_condition{policy="sound", type="Ready"}', values: 1x30}
      - {series: 'taintgate_policy_condition{policy="sound", type="NodesStalled"}', values: 0x30}
      - {series: 'taintgate_policy_condition{policy="sound", type="Limited"}', values: 0x30}
      - {series: 'taintgate_policy_condition{policy="broken", type="Ready"}', values: 0x30}
      - {series: 'taintgate_policy_condition{policy="slow", type="NodesStalled"}', values: 1x30}
      - {series: 'taintgate_policy_condition{policy="capped", type="Limited"}', values: 1x30}
    promql_expr_test:
      - eval_time: 4m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 11m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgatePolicyNotReady", severity="warning", policy="broken"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateNodesStalled", severity="warning", policy="slow"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateRetaintLimited", severity="warning", policy="capped"}'}

  - name: most nodes are held, but not in a dedicated, a small or a growing pool
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_policy_nodes{policy="network", state="matched"}', values: 10x30}
      - {series: 'taintgate_policy_nodes{policy="network", state="ready"}', values: 2x30}
      - {series: 'taintgate_policy_nodes{policy="network", state="tainted"}', values: 8x30}
      - {series: 'taintgate_policy_waiting_nodes{policy="network", requirement="DaemonSet a/cni", reason="PodNotReady"}', values: 7x30}
      - {series: 'taintgate_policy_waiting_nodes{policy="network", requirement="DaemonSet a/cni", reason="PodMissing"}', values: 1x30}
      - {series: 'taintgate_policy_waiting_nodes{policy="growing", requirement="DaemonSet a/csi", reason="PodMissing"}', values: 10x30}
      - {series: 'taintgate_policy_nodes{policy="dedicated", state="matched"}', values: 10x30}
      - {series: 'taintgate_policy_nodes{policy="dedicated", state="ready"}', values: 10x30}
      - {series: 'taintgate_policy_nodes{policy="dedicated", state="tainted"}', values: 10x30}
      - {series: 'taintgate_policy_nodes{policy="small", state="matched"}', values: 2x30}
      - {series: 'taintgate_policy_nodes{policy="small", state="ready"}', values: 0x30}
      - {series: 'taintgate_policy_nodes{policy="small", state="tainted"}', values: 2x30}
      - {series: 'taintgate_policy_nodes{policy="growing", state="matched"}', values: 100x30}
      - {series: 'taintgate_policy_nodes{policy="growing", state="ready"}', values: 90x30}
      - {series: 'taintgate_policy_nodes{policy="growing", state="tainted"}', values: 10x30}
    promql_expr_test:
      - eval_time: 14m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 16m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateMostNodesHeld", severity="critical", policy="network"}'}
    alert_rule_test:
      - eval_time: 16m
        alertname: TaintgateMostNodesHeld
        exp_alerts:
          - exp_labels: {severity: critical, policy: network}
            exp_annotations:
              summary: A NodeTaintPolicy holds more than half of its nodes.
              runbook_url: docs/runbook.md#nodes-are-held
              description: 7 nodes wait for DaemonSet a/cni (PodNotReady). `kubectl ntp why` gives the cause under network, and the fix.

  - name: a node stays stranded
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_policy_nodes{policy="network", state="stranded"}', values: 1x30}
      - {series: 'taintgate_policy_nodes{policy="relabelled", state="stranded"}', values: 1x3 0x26}
    promql_expr_test:
      - eval_time: 14m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 16m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateNodesStranded", severity="warning", policy="network"}'}

  - name: a short override is quiet, and a long one and a forgotten label are not
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x70}
      - {series: 'taintgate_override_nodes{override="short"}', values: 9x30 stale}
      - {series: 'taintgate_override_nodes{override="long"}', values: 0x70}
      - {series: 'taintgate_bypass_labelled_nodes', values: 2x70}
    promql_expr_test:
      - eval_time: 59m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 61m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateOverrideActive", severity="warning", override="long"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateNodesBypassed", severity="warning"}'}

  - name: errors go on, or come once
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_errors_total{operation="node_write"}', values: 0+1x30}
      - {series: 'taintgate_errors_total{operation="watch"}', values: 0 0 50x28}
    promql_expr_test:
      - eval_time: 14m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 18m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateErrors", severity="warning", operation="node_write"}'}

  - name: the leader's queue drains once, and then no more
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x40}
      - {series: 'taintgate_leader{instance="b"}', values: 0x40}
      - {series: 'taintgate_queue_depth{instance="a"}', values: 900x5 0x9 40x24}
      - {series: 'taintgate_queue_depth{instance="b"}', values: 7x40}
    promql_expr_test:
      - eval_time: 20m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 32m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateBacklog", severity="warning"}'}

  - name: one policy's early pods stay, and another's are evicted
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_early_pods{policy="mesh"}', values: 3x30}
      - {series: 'taintgate_early_pods{policy="network"}', values: 40x10 0x19}
    promql_expr_test:
      - eval_time: 14m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 16m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateEarlyPods", severity="warning", policy="mesh"}'}

  - name: one fence waits for a person, while others run their course
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x30}
      - {series: 'taintgate_fence_nodes{phase="Admitted", reason="NoProof"}', values: 1x30}
      - {series: 'taintgate_fence_nodes{phase="Fencing", reason="WatchdogTimer"}', values: 1x30}
      - {series: 'taintgate_fence_nodes{phase="OutOfService", reason="VolumesRemain"}', values: 1x5 stale}
      - {series: 'taintgate_fence_nodes{phase="Drained", reason="NodeUnhealthy"}', values: 2x30}
    promql_expr_test:
      - eval_time: 14m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 16m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateFenceBlocked", severity="warning", phase="Admitted", reason="NoProof"}'}
  - name: a node shows life after its machine was switched off
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x10}
      - {series: 'taintgate_fence_wrong_machines_total{instance="b"}', values: 0x5 1x5}
    promql_expr_test:
      - eval_time: 4m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 8m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateFenceWrongMachine", severity="critical"}'}
  - name: a policy stops replacing nodes
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x12}
      - {series: 'taintgate_policy_condition{policy="gpu", type="ReplacementPaused"}', values: 0x2 1x10}
    promql_expr_test:
      - eval_time: 6m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateReplacementPaused", severity="warning", policy="gpu"}'}
  - name: a health check gives up on a node that stays unhealthy
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x12}
      - {series: 'taintgate_fence_given_up_nodes{instance="b"}', values: 0x2 1x10}
    promql_expr_test:
      - eval_time: 6m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateFenceGivenUp", severity="warning"}'}
  - name: the monitor's endpoint stays down, and its CronJob fails once
    interval: 1m
    input_series:
      - {series: 'taintgate_leader{instance="a"}', values: 1x15}
      - {series: 'taintgate_monitor_lag_seconds{sink="http"}', values: 0+60x15}
      - {series: 'taintgate_monitor_deliveries_total{sink="http", result="failed"}', values: 0+12x15}
      - {series: 'taintgate_monitor_deliveries_total{sink="cronjob", result="failed"}', values: 0 1x14}
    promql_expr_test:
      - eval_time: 4m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 12m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateMonitorBacklog", severity="warning", sink="http"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TaintgateMonitorDeliveriesFailing", severity="warning", sink="http"}'}
