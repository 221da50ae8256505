groups:
  - name: rocprof-bpf
    rules:
      - alert: GpuWorkloadHung
        expr: rocprof_bpf_oldest_unfinished_seconds > 300
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.workload }} on {{ $labels.instance }} has been stuck for {{ $value | humanizeDuration }}"
      - alert: GpuFault
        expr: increase(rocprof_bpf_gpu_events_total{event="fault"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.workload }} faulted on GPU {{ $labels.gpu }} of {{ $labels.instance }}: the dumps folder says why"
      - alert: GpuReset
        expr: increase(rocprof_bpf_gpu_events_total{event="reset"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} was reset under {{ $labels.workload }}"
      - alert: GpuQueuesEvicted
        expr: rate(rocprof_bpf_gpu_event_seconds_total{event="eviction"}[5m]) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The driver keeps {{ $labels.workload }} off GPU {{ $labels.gpu }} of {{ $labels.instance }} for {{ $value | humanizePercentage }} of the time"
      - alert: TraceLacksGpuTimes
        expr: rocprof_bpf_processes{coverage="launches"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.workload }} on {{ $labels.instance }} launches kernels without the shim, so its GPU times and faults are not seen"
      - alert: GpuHeldButIdle
        expr: >-
          sum by (instance, gpu) (rocprof_bpf_memory_in_use_bytes) > 2 ^ 30
          and on (instance, gpu) rate(rocprof_bpf_gpu_busy_seconds_total[10m]) < 0.05
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} holds memory and runs almost nothing"
      - alert: GpuApiErrors
        expr: sum by (instance, workload) (rate(rocprof_bpf_api_errors_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls of {{ $labels.workload }} on {{ $labels.instance }} keep failing"
      - alert: FlightRecorderDumped
        expr: increase(rocprof_bpf_dumps_total[10m]) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} saved a trace of a {{ $labels.trigger }} in its dumps folder"
      - alert: TraceEventsLost
        expr: increase(rocprof_bpf_lost_events_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is losing events at the stage {{ $labels.stage }}"
      - alert: TraceOutletDown
        expr: rocprof_bpf_outlet_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to {{ $labels.outlet }}, and is spooling"
      - alert: TracePodsGetNoShim
        expr: rocprof_bpf_nri_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot reach NRI, so new pods get no GPU times"
      # A target is an agent if it has served an agent's metric. Once firing, the alert holds itself up.
      - alert: TraceAgentDown
        expr: >-
          up == 0 and on (job, instance)
          (count_over_time(rocprof_bpf_events_total[1h]) or ALERTS{alertname="TraceAgentDown"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
