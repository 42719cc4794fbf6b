# `promtool test rules` runs this.
rule_files: [podnet/alerts.yaml]
tests:
  - name: a healthy network, with a standby and a migration that makes progress
    interval: 1m
    input_series:
      - {series: 'podnet_leader{pod="a"}', values: 1x30}
      - {series: 'podnet_leader{pod="b"}', values: 0x30}
      - {series: podnet_last_decision_timestamp_seconds, values: 0+60x30}
      - {series: 'podnet_subnets_used{cidr="10.244.0.0/16"}', values: 200x30}
      - {series: 'podnet_subnets_capacity{cidr="10.244.0.0/16"}', values: 256x30}
      # This range is full, and the other of its family is not.
      - {series: 'podnet_subnets_used{cidr="10.9.0.0/22"}', values: 4x30}
      - {series: 'podnet_subnets_capacity{cidr="10.9.0.0/22"}', values: 4x30}
      - {series: 'podnet_range_nearly_full{cidr="10.9.0.0/22"}', values: 0x30}
      - {series: 'podnet_nodes{state="faulty"}', values: 0x26 1 1 1 1}
      - {series: 'podnet_nodes{state="pending"}', values: 3x30}
      - {series: 'podnet_condition{type="Stalled",reason="NotStalled"}', values: 0x30}
      - {series: 'podnet_condition{type="Migrating",reason="Moving"}', values: 1x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
  - name: each fault, with no leader reported
    interval: 1m
    input_series:
      - {series: 'podnet_subnets_used{cidr="10.244.0.0/16"}', values: 230x30}
      - {series: 'podnet_subnets_capacity{cidr="10.244.0.0/16"}', values: 256x30}
      - {series: 'podnet_nodes{state="faulty"}', values: 2x30}
      - {series: 'podnet_condition{type="Stalled",reason="CheckFailed"}', values: 1x30}
      - {series: 'podnet_condition{type="Migrating",reason="Canary"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PodnetRangeNearlyFull"}', value: 1}
          - {labels: '{alertname="PodnetNodeNetworkDown"}', value: 1}
          - {labels: '{alertname="PodnetMigrationStalled"}', value: 1}
          - {labels: '{alertname="PodnetOperatorDown"}', value: 1}
  - name: a leader that stops deciding after ten minutes
    interval: 1m
    input_series:
      - {series: podnet_leader, values: 1x30}
      - {series: podnet_last_decision_timestamp_seconds, values: 0+60x10 600x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples: [{labels: '{alertname="PodnetOperatorNotDeciding"}', value: 1}]
