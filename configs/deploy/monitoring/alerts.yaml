# No fault of the detector fails a request: engines fall back to one cache for each tenant.
# So only what may bear on privacy, or on the evidence, is critical.
groups:
  - name: safekv
    rules:
      - alert: SafeKVProbingPastTippingPoint
        expr: safekv_probing_share > safekv_tipping_point
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of tenants are flagged as probing."
          description: Isolation now pays better than sharing. Consider `safekv mode off`.
      - alert: SafeKVRulesRefused
        expr: safekv_rules_refused == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: New rules were refused, so what they forbid may still be shared.
          description: "`safekv status` gives the file and the line."
      - alert: SafeKVPrefixDemoted
        expr: increase(safekv_demotions_total{reason=~"dispersion|hammering|second_look"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A shared prefix was demoted for {{ $labels.reason }}."
          description: The audit log shows who had borrowed it.
      - alert: SafeKVTenantSuspended
        expr: safekv_suspended_tenants > 0
        labels: {severity: warning}
        annotations:
          summary: "Borrowing is suspended for {{ $value }} tenant(s)."
          description: Their hits look like probing. `safekv status` lists their accounts.
      - alert: SafeKVAuditFailing
        expr: safekv_audit_failing == 1
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written, so records are being lost.
          description: Check the space on its volume.
      - alert: SafeKVLinkRejects
        expr: increase(safekv_events_total{event=~"refused_peers|garbage_frames"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The detector's link counts {{ $labels.event }}."
          description: An engine has the wrong key, or something else has connected.
      - alert: SafeKVDetectorDown
        expr: up{job="safekv"} == 0 or absent(up{job="safekv"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The detector cannot be scraped.
          description: If it is down, only declared prefixes are shared. Else check the token.
      - alert: SafeKVDetectorNotReady
        expr: safekv_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tier 1 or Tier 2 has no replica, so nothing new is promoted.
          description: Check that Ray has room for them. `safekv status` gives the last error.
      - alert: SafeKVNoEngines
        expr: safekv_engines_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No engine is connected.
          description: Check SAFEKV_DETECTOR and SAFEKV_LINK_KEY beside the engines.
      - alert: SafeKVStateFailing
        expr: safekv_state_failing == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The detector cannot save its state, so nothing is lent.
          description: "`safekv status` gives the file and the cause."
      - alert: SafeKVDeclaredRefused
        expr: safekv_declared_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change to the declared prefixes was refused.
          description: "`safekv status` gives the cause."
      - alert: SafeKVEngineIsolated
        expr: safekv_engines_isolated > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} engine(s) lend nothing that is promoted."
          description: "`safekv status` gives each one's reason."
      - alert: SafeKVOutdatedHook
        expr: increase(safekv_events_total{event="outdated_frames"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An engine has an old hook, so it serves isolated.
          description: Upgrade safekv-hook beside it.
      - alert: SafeKVEngineFaults
        expr: delta(safekv_engine_faults[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Engines count {{ $labels.kind }}."
          description: The prompts concerned stay private. The engines' logs give the cause.
      - alert: SafeKVWorkersRestarting
        expr: increase(safekv_worker_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Workers of Tier {{ $labels.tier }} keep failing."
          description: "`safekv status` gives the last error. Check their memory limit."
      - alert: SafeKVBacklog
        expr: safekv_tier_backlog > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} prompts wait for Tier {{ $labels.tier }}."
          description: Add replicas with `safekv scale`.
      - alert: SafeKVShedding
        expr: rate(safekv_events_total{event="shed_prompts"}[5m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Prompts are dropped before their time, so votes have less time to gather.
          description: Raise `detector.max_held_bytes`.
      - alert: SafeKVMissingOpenings
        expr: >-
          rate(safekv_missed_tokens_total[1h])
          / ignoring(kind) (
            rate(safekv_served_tokens_total{kind="prompt"}[1h])
            - ignoring(kind) rate(safekv_served_tokens_total{kind="own"}[1h])
          ) > 0.05
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of prefill is common text that is not shared."
          description: See `safekv status --prefixes --state missed`, and capture or declare it.
      - alert: SafeKVTier3NotCalibrated
        expr: safekv_uncalibrated_replicas > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Tier 3's model has not passed its calibration, so doubt stays private.
          description: Check `detector.tier3.url`, or point it at a larger model.
