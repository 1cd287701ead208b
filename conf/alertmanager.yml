# Prometheus Alertmanager, sending its alerts through notifyd. docs/events.md has notifyd's half.
route:
  receiver: notifyd
  group_by: [alertname]
  group_wait: 30s
  group_interval: 5m

receivers:
  - name: notifyd
    webhook_configs:
      - url: http://127.0.0.1:8470/api/v1/events/alertmanager
        send_resolved: true
        # The mail says how many more there are. Without this, a large group is refused as too large.
        max_alerts: 50
        http_config:
          authorization:
            credentials_file: /etc/prometheus/notifyd.key
