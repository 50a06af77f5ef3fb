# OpenCode. It uses chat completions, and chooses its prompt by the model's name.
version: 1
registry: npm
package: opencode-ai
files:
  - path: .config/opencode/opencode.json
    text: |
      {"provider": {"safekv": {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": "{url}/v1"},
        "models": {"{model}": {}}
      }}}
command:
  # The package's own launcher is made by an install script, which is not run.
  - "{client}/node_modules/opencode-{platform}/bin/opencode"
  - run
  - --model=safekv/{model}
  - "{question}"
terminal_command:
  - "{client}/node_modules/opencode-{platform}/bin/opencode"
  - --model=safekv/{model}
  - --prompt={question}
