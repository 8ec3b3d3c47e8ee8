# Prometheus's settings for one aggregator. Use it as it is, or copy the parts into your own.
global:
  scrape_interval: 30s
  scrape_timeout: 25s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

# Uncomment this to send the alerts to an Alertmanager, such as one that uses alertmanager.yml.
#alerting:
#  alertmanagers:
#    - static_configs:
#        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # What alerts.yml and grafana.json use. They expect this job's name.
  - job_name: gpuroll
    # With keys, the metrics name users and jobs only with the token. Copy http.token from
    # /etc/gpuroll/keys to a file that only Prometheus can read, and uncomment this in both jobs.
    #authorization: {credentials_file: /etc/prometheus/gpuroll.token}
    static_configs:
      - targets: ["127.0.0.1:7613"]

  # Only for dashboards that were made for dcgm-exporter.
  - job_name: gpuroll-dcgm
    #authorization: {credentials_file: /etc/prometheus/gpuroll.token}
    params:
      format: [dcgm]
    honor_labels: true # So that `instance` is the node, and not the aggregator.
    static_configs:
      - targets: ["127.0.0.1:7613"]
