# Merge this into your Prometheus's settings. The alerts and the board expect this job's name.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: safekv
    scrape_interval: 15s
    authorization:
      credentials_file: safekv-read-token
    static_configs:
      - targets: [safekv-detector.safekv:8081]
