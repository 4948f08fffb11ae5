# The alerts on the fence controller's metrics, grouped by `cluster` as in alerts.yaml.
groups:
  - name: taintgate-fence
    rules:
      - alert: TaintgateFenceBlocked
        # The two timers end by themselves. A Drained or Recovering node holds no pod and no budget.
        expr: |
          max by (cluster, phase, reason) (
            taintgate_fence_nodes{phase!~"Drained|Recovering", reason!~"WatchdogTimer|Settling"}
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The fencing of a failed node is stuck.
          runbook_url: docs/runbook.md#fencing-is-stuck
          description: >-
            {{ $value }} NodeFences wait in {{ $labels.phase }} with {{ $labels.reason }}. One that is past Suspect uses
            up maxConcurrent, which holds back other failed nodes. `kubectl get nodefences -o wide` says what is missing.
