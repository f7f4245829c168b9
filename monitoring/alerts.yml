# Prometheus alert rules for `softib watch`. They assume that its scrape job is named softib.
groups:
  - name: softib
    rules:
      - alert: InfiniBandLinkDown
        expr: softib_port_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} port {{ $labels.port }} has a cable, and is not Active"
      - alert: InfiniBandNodeUnreachable
        expr: softib_node_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} cannot be reached"
      - alert: InfiniBandNoSubnetManager
        expr: softib_findings{kind="no_manager"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No subnet manager is running, so routes will not follow a change"
      - alert: InfiniBandLinkFlapping
        expr: increase(softib_port_link_downed_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} port {{ $labels.port }} keeps going down"
      - alert: InfiniBandErrorsRising
        expr: >-
          increase(softib_port_errors_total{kind=~"symbol_errors|link_error_recoveries|rcv_errors|rcv_remote_physical_errors|local_link_integrity_errors|excessive_buffer_overruns"}[10m])
          > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} port {{ $labels.port }} has rising {{ $labels.kind }}"
      - alert: InfiniBandLinkDegraded
        expr: softib_port_rate_bytes_per_second < softib_port_expected_rate_bytes_per_second
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} port {{ $labels.port }} runs slower than it should"
      - alert: InfiniBandPacketsDropped
        expr: rate(softib_port_errors_total{kind=~"xmit_discards|rcv_switch_relay_errors"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} port {{ $labels.port }} keeps counting {{ $labels.kind }}"
      - alert: InfiniBandCountersSaturated
        expr: softib_findings{kind="saturated"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports have counters at or near their limit, where errors no longer show"
      - alert: SoftibWatchBlind
        expr: softib_sweep_age_seconds > 300 or up{job="softib"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "softib watch on {{ $labels.instance }} is not reading the fabric"
