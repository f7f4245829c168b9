# For `promtool test rules`: a healthy port raises nothing, and each fault raises its alert.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'softib_port_up{node="well"}', values: 1+0x20}
      - {series: 'softib_port_up{node="ill"}', values: 0+0x20}
      - {series: 'softib_node_up{node="well"}', values: 1+0x20}
      - {series: 'softib_node_up{node="ill"}', values: 0+0x20}
      - {series: 'softib_port_link_downed_total{node="well"}', values: 7+0x10 8+0x10}
      - {series: 'softib_port_link_downed_total{node="ill"}', values: 0+1x20}
      - {series: 'softib_port_errors_total{node="well",kind="symbol_errors"}', values: 900+0x20}
      - {series: 'softib_port_errors_total{node="ill",kind="symbol_errors"}', values: 0+5x20}
      - {series: 'softib_port_errors_total{node="ill",kind="xmit_discards"}', values: 0+600x20}
      - {series: 'softib_port_rate_bytes_per_second{node="well"}', values: 4+0x20}
      - {series: 'softib_port_expected_rate_bytes_per_second{node="well"}', values: 4+0x20}
      - {series: 'softib_port_rate_bytes_per_second{node="ill"}', values: 1+0x20}
      - {series: 'softib_port_expected_rate_bytes_per_second{node="ill"}', values: 4+0x20}
      - {series: 'softib_findings{node="well",kind="saturated"}', values: 0+0x20}
      - {series: 'softib_findings{node="ill",kind="saturated"}', values: 1+0x20}
      - {series: 'softib_findings{node="well",kind="no_manager"}', values: 0+0x20}
      - {series: 'softib_findings{node="ill",kind="no_manager"}', values: 1+0x20}
      - {series: 'softib_sweep_age_seconds{node="well"}', values: 1+0x20}
      - {series: 'softib_sweep_age_seconds{node="ill"}', values: 0+60x20}
    promql_expr_test:
      - expr: count by (node) (count by (node, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{labels: '{node="ill"}', value: 9}]
