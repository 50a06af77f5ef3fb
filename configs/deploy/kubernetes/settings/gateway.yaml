version: 1
gateway:
  host: 0.0.0.0
  port: 8080
  upstream: http://safekv-engine:8000
  upstream_key: ${ENGINE_KEY}
  salt_secret: ${SALT_SECRET}
  metrics_token: ${READ_TOKEN}
  keys_file: keys/keys.json
