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
            {{ $value }} NodeFences wait in {{ $labels.phase }} with {{ $labels.reason }}. Their pods and volumes cannot
            move. `kubectl get nodefences -o wide` says what is missing.
      - alert: TaintgateFenceWrongMachine
        expr: sum by (cluster) (increase(taintgate_fence_wrong_machines_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Power fencing may have switched off the wrong machine.
          runbook_url: docs/runbook.md#the-wrong-machine-was-switched-off
          description: >-
            A node showed life after its machine was reported off. Its Secret is named in
            `kubectl get events -A --field-selector reason=WrongMachine`.
      - alert: TaintgateFenceGivenUp
        expr: max by (cluster) (taintgate_fence_given_up_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node is still unhealthy, and its health check's request has ended.
          runbook_url: docs/runbook.md#a-health-check-has-given-up
          description: >-
            Nothing will fence {{ $value }} unhealthy nodes, so their pods and volumes cannot move.
            `kubectl get nodefenceremediations -A` says why each request failed.
