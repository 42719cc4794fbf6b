groups:
  - name: podnet
    rules:
      - alert: PodnetRangeNearlyFull
        expr: >-
          max by (cidr) (podnet_subnets_used / podnet_subnets_capacity) > 0.85
          unless on (cidr) podnet_range_nearly_full == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pod range {{ $labels.cidr }} is {{ $value | humanizePercentage }} taken"
          description: Once it is full, a new node gets no pod network. Plan a wider or another range with `podnet plan`.
      - alert: PodnetNodeNetworkDown
        expr: max(podnet_nodes{state="faulty"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The pod network has a fault on {{ $value }} node(s)"
          description: "`podnet status` names each node, the cause and the fix."
      - alert: PodnetPeerUnreachable
        expr: max by (symptom) (podnet_unreachable_nodes) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pod packets are lost on {{ $value }} node(s): {{ $labels.symptom }}"
          description: "`podnet status` names each node, the cause and the fix. `podnet check` tests more paths."
      - alert: PodnetMigrationStalled
        expr: max(podnet_condition{type="Stalled"}) == 1 and max(podnet_condition{type="Migrating"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The move to a new pod range has stalled
          description: Both ranges are still routed. `podnet status` names what blocks it.
      - alert: PodnetOperatorNotDeciding
        expr: time() - max(podnet_last_decision_timestamp_seconds) > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The podnet operator leads, but has stopped deciding
          description: The status may be stale. `podnet status` or the operator's log names what it cannot read or write.
      - alert: PodnetOperatorDown
        expr: absent(podnet_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No podnet operator leads
          description: The network runs on, but a new node gets no subnet and the other podnet alerts cannot fire.
