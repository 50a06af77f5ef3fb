# OpenAI's Codex CLI. It uses the Responses API, and chooses its prompt by the model's name.
version: 1
registry: npm
package: "@openai/codex"
files:
  - path: .codex/config.toml
    text: |
      model_provider = "safekv"

      [model_providers.safekv]
      name = "SafeKV"
      base_url = "{url}/v1"
      wire_api = "responses"

      [projects."{work}"]
      trust_level = "trusted"
command:
  - "{client}/node_modules/.bin/codex"
  - exec
  - --skip-git-repo-check
  - --model={model}
  - "{question}"
terminal_command:
  - "{client}/node_modules/.bin/codex"
  - --model={model}
  - "{question}"
