# For `promtool test rules`.
rule_files: [../../configs/deploy/monitoring/alerts.yaml]
tests:
  - name: a restart of the detector is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="safekv"}', values: 1 0 1 0 0 0}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="SafeKVDetectorDown", alertstate="firing", job="safekv", severity="warning"}', value: 1}

  - name: probing passes the tipping point
    interval: 1m
    input_series:
      - {series: safekv_probing_share, values: 0.3 0.3 0.4 0.4}
      - {series: safekv_tipping_point, values: 0.316x3}
    alert_rule_test:
      - {alertname: SafeKVProbingPastTippingPoint, eval_time: 2m, exp_alerts: []}
      - alertname: SafeKVProbingPastTippingPoint
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 40% of tenants are flagged as probing.
              description: Isolation now pays better than sharing. Consider `safekv mode off`.

  - name: the first demotion by the safeguard counts, and an operator's does not
    interval: 1m
    input_series:
      - {series: 'safekv_demotions_total{reason="hammering"}', values: 0 0 1}
      - {series: 'safekv_demotions_total{reason="operator"}', values: 0 1 2}
    alert_rule_test:
      - {alertname: SafeKVPrefixDemoted, eval_time: 1m, exp_alerts: []}
      - alertname: SafeKVPrefixDemoted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, reason: hammering}
            exp_annotations:
              summary: A shared prefix was demoted for hammering.
              description: The audit log shows who had borrowed it.

  - name: an old hook is reported if it outlasts a rolling upgrade
    interval: 1m
    input_series:
      - {series: 'safekv_events_total{event="outdated_frames", instance="upgraded"}', values: 0+60x3 180x12}
      - {series: 'safekv_events_total{event="outdated_frames", instance="forgotten"}', values: 0+60x15}
    alert_rule_test:
      - alertname: SafeKVOutdatedHook
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, event: outdated_frames, instance: forgotten}
            exp_annotations:
              summary: An engine has an old hook, so it serves isolated.
              description: Upgrade safekv-hook beside it.

  - name: missed openings count against the prefill that isolation leaves
    interval: 1m
    input_series:
      - {series: 'safekv_missed_tokens_total{instance="stale"}', values: 0+10x130}
      - {series: 'safekv_served_tokens_total{instance="stale", kind="prompt"}', values: 0+1000x130}
      - {series: 'safekv_served_tokens_total{instance="stale", kind="own"}', values: 0+900x130}
      - {series: 'safekv_missed_tokens_total{instance="current"}', values: 0+1x130}
      - {series: 'safekv_served_tokens_total{instance="current", kind="prompt"}', values: 0+1000x130}
      - {series: 'safekv_served_tokens_total{instance="current", kind="own"}', values: 0+900x130}
    alert_rule_test:
      - {alertname: SafeKVMissingOpenings, eval_time: 30m, exp_alerts: []}
      - alertname: SafeKVMissingOpenings
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: info, instance: stale}
            exp_annotations:
              summary: 10% of prefill is common text that is not shared.
              description: See `safekv status --prefixes --state missed`, and capture or declare it.
