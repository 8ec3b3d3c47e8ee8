# Prometheus's alert rules for gpuroll. `gpuroll problems` gives the detail behind most of them.
groups:
  - name: gpuroll
    rules:
      - alert: GpurollDown
        expr: up{job="gpuroll"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The aggregator at {{ $labels.instance }} does not answer"

      - alert: GpurollStoreFailing
        expr: gpuroll_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its store, and refuses new claims"

      - alert: GpurollSlurmUnreachable
        expr: max by (instance) (gpuroll_problem{code="slurm-unreachable"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot poll Slurm, so no GPU counts as free"

      - alert: GpurollKubernetesUnreachable
        expr: max by (instance) (gpuroll_problem{code="kubernetes-unreachable"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot watch Kubernetes, so no GPU there counts as free"

      - alert: GpurollReportsRejected
        expr: rate(gpuroll_reports_rejected_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting reports; its log says whose"

      - alert: GpuNodeSilent
        expr: count by (node, simulated) (gpuroll_gpu_state{reason="stale"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has stopped reporting"

      - alert: GpuFailed
        expr: max without (instance, job) (gpuroll_gpu_state{reason=~"hung|lost|faulty|unreadable|unusable"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.node }} is {{ $labels.reason }}"

      - alert: GpuMemoryErrors
        expr: max without (instance, job) (increase(gpuroll_gpu_uncorrected_errors_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.node }} has new uncorrected errors"

      - alert: GpuTooHot
        expr: max by (node, device, simulated) (gpuroll_gpu_throttled{cause=~".*_thermal"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.node }} is slowed by heat"

      - alert: GpuDegraded
        expr: max by (node, device, code, simulated) (gpuroll_gpu_degraded)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.node }} is degraded: {{ $labels.code }}"

      - alert: GpuHardwareXid
        expr: min by (node, device, xid, simulated) (gpuroll_gpu_xid_age_seconds{kind="hardware"})
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.node }} has raised Xid {{ $labels.xid }}"

      - alert: GpuOutOfSpareRows
        expr: max by (node, device, simulated) (gpuroll_gpu_banks_without_spare_rows) > 0
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.node }} has a bank of memory with no spare rows"

      - alert: RdmaDegraded
        expr: max by (node, adapter, code, simulated) (gpuroll_rdma_degraded)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Adapter {{ $labels.adapter }} of {{ $labels.node }} is degraded: {{ $labels.code }}"

      - alert: GpuUsedWithoutJob
        expr: count by (node, simulated) (gpuroll_gpu_state{state="occupied"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A GPU of {{ $labels.node }} is in use, but nobody holds it"

      - alert: GpuJobIdle
        # A GPU with no load figure is not shown to be idle, so neither is its job.
        expr: >-
          min by (hpc_job, claim, holder, user, simulated) (gpuroll_holder_idle_seconds) > 2 * 3600
          unless on (hpc_job, claim, holder, user, simulated) (gpuroll_holder_info unless gpuroll_holder_idle_seconds)
        labels: {severity: info}
        annotations:
          summary: >-
            {{ or $labels.hpc_job $labels.claim (print "The job on " $labels.holder) }}
            {{- with $labels.user }} of {{ . }}{{ end }} has left its GPUs idle for over two hours
