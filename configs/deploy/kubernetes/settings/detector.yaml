version: 1
state_dir: /var/lib/safekv-state/safekv
gateway:
  # For tenants' names in `demote`, `usage` and `audit`. Repeat the gateway's `tenants` here.
  salt_secret: ${SALT_SECRET}
  keys_file: keys/keys.json
  # The engine makes the tokens of declared requests.
  upstream: http://safekv-engine:8000
  upstream_key: ${ENGINE_KEY}
detector:
  listen: tcp://0.0.0.0:5570
  link_secret: ${LINK_SECRET}
  admin:
    host: 0.0.0.0
    port: 8081
    token: ${ADMIN_TOKEN}
    read_token: ${READ_TOKEN}
  ray:
    address: safekv-ray-head-svc:6379
    tier1_replicas: 2
    tier2_replicas: 2
    # Only the worker groups have CPUs to give, so this keeps Tier 2 on them.
    tier2_cpus: 1
    # tier2_gpus: 0.25
  audit:
    folder: /var/lib/safekv/audit
    key: ${AUDIT_KEY}
    keep_days: 30
  tier1:
    files: [rules/rules.yaml]
  tier3:
    url: http://safekv-engine:8000/v1
    api_key: ${ENGINE_KEY}
