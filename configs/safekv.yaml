# A starting point: `safekv up --config configs/safekv.yaml`. Every key may be left out, and the
# values here are the defaults. docs/reference.md lists all keys.
version: 1

gateway:
  host: 127.0.0.1
  port: 8080
  # Front an engine that is already running, in place of the embedded one:
  # upstream: http://127.0.0.1:8000
  # Or several, by the name of each one's model:
  # upstreams:
  #   Qwen/Qwen3-8B: http://127.0.0.1:8001
  #   google/gemma-3-4b-it: {url: "http://127.0.0.1:8002", key: "${GEMMA_KEY}"}
  # salt_secret: ${SAFEKV_SALT_SECRET}

engine:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

detector:
  mode: live
  min_tenants: 3
  lease_seconds: 10
  tier1:
    # Your own rule files, which are reloaded when they change:
    files: []
  ray:
    tier1_replicas: 1
    tier2_replicas: 1
  # audit:
  #   folder: /var/lib/safekv/audit
  #   key: ${SAFEKV_AUDIT_KEY}
