# Patterns ignore letter case and see normalised text. docs/detection.md gives the format.
version: 1
rules:
  - id: payment_card
    pattern: '(?<![0-9a-z]|[0-9]\.)[2-6][0-9]{3}(?:[ \t-]?[0-9]){9,19}(?![0-9])'
    check: card
  - id: payment_card_labelled
    pattern: 'card\b[^0-9\n]{0,30}(?P<value>[0-9]{4}(?:[ \t-]?[0-9]){9,15})'
  - id: iban
    pattern: '(?<![0-9a-z])[a-z]{2}[0-9]{2}(?:[ -]?[0-9a-z]){11,30}'
    check: iban
  - id: us_ssn
    pattern: '(?<![0-9-])[0-9]{3}-[0-9]{2}-[0-9]{4}'
  - id: email
    pattern: '(?<![\w.+-])[\w.+-]{1,64}+@[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){0,5}\.[a-z]{2}'
  - id: phone_international
    pattern: '(?<![0-9a-z])\+[1-9](?:[ .()-]{0,2}[0-9]){8,14}'
  - id: phone_national
    pattern: '(?<![0-9.-])(?:\(?[0-9]{3}\)?[ .-][0-9]{3,4}[.-][0-9]{4}|0[1-9](?:[ .][0-9]{2}){4})(?![0-9])'
  - id: private_key
    pattern: '-----BEGIN [A-Z ]{0,20}PRIVATE KEY'
  - id: api_key
    pattern: '\b(?-i:AKIA[0-9A-Z]{16}|gh[pousr]_\w{30}|sk-[\w-]{20}|xox[abprs]-[\w-]{10})'
  - id: password
    pattern: '(?:password|passwd|secret|api[_-]?key|token)["'']?(?: is| ?[:=]) ?["'']?(?P<value>(?=[^\s"'']{0,40}[0-9])[^\s"'']{8,200})'
