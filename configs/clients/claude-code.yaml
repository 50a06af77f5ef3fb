# Anthropic's Claude Code. It uses the Messages API.
version: 1
registry: npm
package: "@anthropic-ai/claude-code"
variables:
  - ANTHROPIC_BASE_URL={url}
  - ANTHROPIC_AUTH_TOKEN=none
files:
  - path: .claude.json
    text: |
      {"hasCompletedOnboarding": true, "projects": {"{work}": {"hasTrustDialogAccepted": true}}}
command:
  # The package's own launcher is made by an install script, which is not run.
  - "{client}/node_modules/@anthropic-ai/claude-code-{platform}/claude"
  - --model={model}
  - --print
  - "{question}"
terminal_command:
  - "{client}/node_modules/@anthropic-ai/claude-code-{platform}/claude"
  - --model={model}
  - "{question}"
