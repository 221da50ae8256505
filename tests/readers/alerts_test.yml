# For `promtool test rules`.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="kubernetes-pods", instance="agent"}', values: "1 1 0x200" }
      - { series: 'rocprof_bpf_events_total{job="kubernetes-pods", instance="agent"}', values: "0 5 stale" }
      - { series: 'up{job="kubernetes-pods", instance="another-program"}', values: "1 1 0x200" }
    alert_rule_test:
      - &down
        alertname: TraceAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: kubernetes-pods, instance: agent }
            exp_annotations: { summary: The agent on agent does not answer }
      - <<: *down
        eval_time: 3h
