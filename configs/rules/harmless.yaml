# Strings that look random and identify nobody. Tier 2 spares them too.
version: 1
allow:
  - id: long_decimal
    pattern: '(?<![0-9a-z.+])-?[0-9]{1,3}\.[0-9]{9,20}(?:e-?[0-9]+)?(?![0-9a-z]|\.[0-9])'
    hits: ['a loss of 0.123456789012.']
    misses: ['+39.3471234567', '347.1234567']
  - id: alphabet
    pattern: '(?:0123456789)?(?:abcdefghijklmnopqrstuvwxyz)+(?:0123456789)?(?:\+/|-_)?(?=["''` \n])'
    hits: ['"abcdefghijklmnopqrstuvwxyz0123456789"']
    misses: ['"abcdefghijklmnopqrstuvwxyz7Kq2"']
  - id: commit_hash
    pattern: '(?<![a-z])(?:commit|revision|checksum|digest)[ :/`]{1,3}(?:sha256:)?(?P<value>[0-9a-f]{7,64})(?![0-9a-z])'
    hits: ['commit 3f786850e387550fdab836ed7e6dc881de23001b']
    misses: ['token 3f786850e387550fdab836ed7e6dc881de23001b']
