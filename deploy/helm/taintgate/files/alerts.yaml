# Grouping by `cluster` keeps clusters apart in a store that holds several. Where there is no such label it does nothing.
# What nodes wait for is looked up for the description. As a label it would restart `for` whenever it changed.
groups:
  - name: taintgate
    rules:
      - alert: TaintgateNodesStalled
        expr: max by (cluster, policy) (taintgate_policy_condition{type="NodesStalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nodes have been held for longer than their policy's timeout.
          runbook_url: docs/runbook.md#nodes-are-held
          description: >-
            {{ with printf "topk(1, taintgate_policy_waiting_nodes{cluster=%q, policy=%q})" $labels.cluster $labels.policy | query -}}
            {{ with first . }}{{ .Value }} nodes wait for {{ .Labels.requirement }} ({{ .Labels.reason }}). {{ end }}{{ end -}}
            `kubectl ntp why` gives the cause under {{ $labels.policy }}, and the fix.
      - alert: TaintgateMostNodesHeld
        # Dedicated nodes count as both ready and tainted. A node or two in a small pool are no outage.
        expr: |
          max by (cluster, policy) (taintgate_policy_nodes{state="tainted"}) >= 3
          and max by (cluster, policy) (taintgate_policy_nodes{state="tainted"})
            > max by (cluster, policy) (taintgate_policy_nodes{state="matched"}) / 2
          and max by (cluster, policy) (taintgate_policy_nodes{state="ready"})
            < max by (cluster, policy) (taintgate_policy_nodes{state="matched"}) / 2
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A NodeTaintPolicy holds more than half of its nodes.
          runbook_url: docs/runbook.md#nodes-are-held
          description: >-
            {{ with printf "topk(1, taintgate_policy_waiting_nodes{cluster=%q, policy=%q})" $labels.cluster $labels.policy | query -}}
            {{ with first . }}{{ .Value }} nodes wait for {{ .Labels.requirement }} ({{ .Labels.reason }}). {{ end }}{{ end -}}
            `kubectl ntp why` gives the cause under {{ $labels.policy }}, and the fix.
      - alert: TaintgateDown
        expr: absent(taintgate_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of taintgate is being scraped.
          runbook_url: docs/runbook.md#the-operator-is-down
          description: If none runs, held nodes stay tainted. `kubectl ntp why` shows them.
      - alert: TaintgateNoLeader
        expr: max by (cluster) (taintgate_leader) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of taintgate holds the Lease.
          runbook_url: docs/runbook.md#the-operator-is-down
          description: No node is tainted or released. The replicas' logs say why they cannot take the Lease.
      - alert: TaintgateNotSynced
        expr: taintgate_synced == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica of taintgate cannot watch the cluster.
          runbook_url: docs/runbook.md#the-operator-is-failing
          description: "{{ $labels.instance }} has a watch that has not listed or is broken. Its log names the resource."
      - alert: TaintgatePolicyNotReady
        expr: max by (cluster, policy) (taintgate_policy_condition{type="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A NodeTaintPolicy is not fully enforced.
          runbook_url: docs/runbook.md#a-policy-is-not-ready
          description: "`kubectl describe ntp {{ $labels.policy }}` gives the cause and the fix."
      - alert: TaintgateRetaintLimited
        expr: max by (cluster, policy) (taintgate_policy_condition{type="Limited"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More nodes are failing than retaint.max lets taintgate taint.
          runbook_url: docs/runbook.md#failing-nodes-take-workloads
          description: Workloads can reach nodes that fail {{ $labels.policy }}. Fix what the policy waits for.
      - alert: TaintgateNodesStranded
        expr: max by (cluster, policy) (taintgate_policy_nodes{state="stranded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes carry a taint that no policy will remove.
          runbook_url: docs/runbook.md#nodes-are-stranded
          description: "{{ $labels.policy }} does not select {{ $value }} of the nodes that carry its taint. Widen its nodeSelector, or stop setting the taint there."
      - alert: TaintgateOverrideActive
        expr: max by (cluster, override) (taintgate_override_nodes) >= 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A NodeTaintOverride has kept gates open for an hour.
          runbook_url: docs/runbook.md#a-gate-was-left-open
          description: "{{ $value }} nodes would be held without it. `kubectl ntp close {{ $labels.override }}` ends it."
      - alert: TaintgateNodesBypassed
        expr: max by (cluster) (taintgate_bypass_labelled_nodes) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nodes have carried the bypass label for an hour.
          runbook_url: docs/runbook.md#a-gate-was-left-open
          description: "No gate can close on {{ $value }} nodes. `kubectl ntp why` names them."
      - alert: TaintgateReplacementPaused
        expr: max by (cluster, policy) (taintgate_policy_condition{type="ReplacementPaused"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A policy has stopped replacing the nodes that fail it.
          runbook_url: docs/runbook.md#replacement-is-paused
          description: "{{ $labels.policy }} replaces no node, so bad ones stay held. `kubectl ntp why policy/{{ $labels.policy }}` says why."
      - alert: TaintgateEarlyPods
        expr: max by (cluster, policy) (taintgate_early_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods that started before a node's agents are still running.
          runbook_url: docs/runbook.md#pods-started-early
          description: "{{ $value }} pods started before {{ $labels.policy }} was ready, and may be broken. Their Events StartedEarly name them."
      - alert: TaintgateErrors
        expr: sum by (cluster, operation) (rate(taintgate_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An operation of taintgate keeps failing.
          runbook_url: docs/runbook.md#the-operator-is-failing
          description: "{{ $labels.operation }} has been failing for 15 minutes. The replicas' logs give the cause."
      - alert: TaintgateBacklog
        expr: max by (cluster) (taintgate_queue_depth and taintgate_leader == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writes to nodes are falling behind.
          runbook_url: docs/runbook.md#the-operator-is-failing
          description: "{{ $value }} nodes wait for a write. Look for throttling by the API server or by --kube-api-qps."
