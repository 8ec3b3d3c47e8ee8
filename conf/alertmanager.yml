# Alertmanager's settings. They mail the owner of an idle job, and send the other alerts of
# alerts.yml to the admins. Replace example.org throughout, or copy the parts into your own file.
global:
  smtp_smarthost: mail.example.org:25
  smtp_from: gpuroll@example.org
  smtp_require_tls: true

route:
  receiver: admins
  group_by: [alertname]
  routes:
    - receiver: job-owner
      # The admins get the alert instead if its user is hidden, made up, or no plain login name.
      matchers:
        - alertname = "GpuJobIdle"
        - user =~ "[A-Za-z0-9_][A-Za-z0-9_.-]*"
        - simulated != "true"
      group_by: [user] # One mail lists all the idle jobs of one user, and nobody else's.
      group_wait: 5m
      group_interval: 1h
      repeat_interval: 12h

receivers:
  - name: admins
    email_configs:
      - to: gpu-admins@example.org

  - name: job-owner
    email_configs:
      - to: "{{ .GroupLabels.user }}@example.org"
        headers:
          Subject: You hold GPUs that are idle
        html: ""
        text: |
          {{ range .Alerts.Firing }}{{ .Annotations.summary }}.
          {{ end }}
          If you no longer need them, please end the job with `scancel ID`, or the claim with
          `gpuroll release ID`. `gpuroll job ID` shows what it has used.
