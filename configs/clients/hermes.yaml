# Nous Research's Hermes Agent. It uses chat completions.
version: 1
registry: pypi
package: hermes-agent
files:
  - path: .hermes/config.yaml
    text: |
      model:
        provider: custom
        base_url: "{url}/v1"
        api_key: none
        default: "{model}"
command:
  - "{client}/bin/python"
  - "{client}/bin/hermes"
  - chat
  - --query
  - "{question}"
