# An example configuration for Prometheus. `ropewalk token create operator > ropewalk.token` makes the token.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ropewalk
    authorization:
      credentials_file: ropewalk.token
    static_configs:
      - targets: ["127.0.0.1:7673"]
