# The Pi coding agent. It uses chat completions, and needs Node.js 22.19 or later.
version: 1
registry: npm
package: "@earendil-works/pi-coding-agent"
files:
  - path: .pi/agent/models.json
    text: |
      {"providers": {"safekv": {
        "baseUrl": "{url}/v1",
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{"id": "{model}"}]
      }}}
command:
  - "{client}/node_modules/.bin/pi"
  - --provider
  - safekv
  - --model
  - "{model}"
  - --print
  - "{question}"
