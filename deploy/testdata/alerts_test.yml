rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'streamhost_backlog_messages{binding="growing"}', values: 2000+100x40}
      - {series: 'streamhost_backlog_messages{binding="draining"}', values: 9000-100x40}
      - {series: 'streamhost_binding_failing{binding="down"}', values: 1+0x40}
      - {series: 'streamhost_binding_failing{binding="reconnected"}', values: 0+0x28 1 0}
      - {series: 'streamhost_parked_messages_total{binding="lately"}', values: 0+0x25 1+0x10}
      - {series: 'streamhost_parked_messages_total{binding="long ago"}', values: 5+0x40}
    promql_expr_test:
      - expr: count by (alertname, binding) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="StreamhostBacklogGrowing", binding="growing"}', value: 1}
          - {labels: '{alertname="StreamhostBindingFailing", binding="down"}', value: 1}
          - {labels: '{alertname="StreamhostMessagesParked", binding="lately"}', value: 1}
