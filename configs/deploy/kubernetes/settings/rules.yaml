# Your own rules, beside those that ship with SafeKV. Try a change with `safekv rules test`.
version: 1
rules: []
