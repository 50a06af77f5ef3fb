# Values that look private and are not. Tier 2 does not flag what these match, so each needs both a
# narrow shape and a context that no private value of that shape would have.
version: 1
allow:
  - id: alphabet
    pattern: '(?<![0-9a-z])(?:0123456789)?(?:abcdefghijklmnopqrstuvwxyz)+(?:0123456789)?(?:\+/|-_)?(?=["''` \n])'
    hits: ['"abcdefghijklmnopqrstuvwxyz0123456789"']
    misses: ['"abcdefghijklmnopqrstuvwxyz7Kq2"', '"7Kq2abcdefghijklmnopqrstuvwxyz"']
  - id: commit_hash
    pattern: "(?<![a-z_-])(?:commit|revision)(?<!(?:pass|pwd|secret|token|key|auth|session)[^\\n]{0,40})\
      [ :/`]{1,3}(?P<value>(?=[0-9]*[a-f])(?:[0-9a-f]{40}|[0-9a-f]{7,12}))(?![0-9a-z-])"
    hits: ['commit 3f786850e387550fdab836ed7e6dc881de23001b']
    misses: ['token 3f786850e387550fdab836ed7e6dc881de23001b', 'key revision: 3f786850e3', 'revision 6175550100']
  - id: package_digest
    pattern: "(?:[a-z0-9]@(?=sha256:)|integrity[\"' :=]{1,4}|--hash=|v[0-9][^ \\n]{3,60} (?=h1:)|uses: [a-z0-9_./-]{3,80}@)\
      (?<!(?:passw|pwd|secret|token)[^\\n]{0,40})\
      (?P<value>sha256:[0-9a-f]{64}|sha(?:1|256|384|512)-[0-9a-z+/]{27,86}={0,2}|h1:[0-9a-z+/]{43}=|[0-9a-f]{40})(?![0-9a-z])"
    hits: ['uses: actions/cache@3f786850e387550fdab836ed7e6dc881de23001b', 'integrity="sha1-q7Lm2Rt9Vw4Xy1Zb8Ncq7Lm2Rt9="']
    misses: ['password_digest: 3f786850e387550fdab836ed7e6dc881de23001b']
  - id: unix_time
    pattern: "(?:(?<![a-z])(?:created|updated|modified|expires|timestamp|epoch|time|ts|iat|exp|nbf)|_at|(?-i:[a-z]At))\
      (?<!(?:birth|born|dob)[^\\n]{0,16})[\"']? ?[:=] ?[\"']?(?P<value>1[2-9][0-9]{8}(?:[0-9]{3}|\\.[0-9]{1,6})?)(?![0-9a-z-])"
    hits: ['"created_at": 1712345678', 'ts=1712345678.000200']
    misses: ['call me at: 1712345678', '"time": 13912345678', 'born_at: 1312345678']
  - id: kubernetes_secret_name
    pattern: "(?:existing[a-z]{0,20}secret(?:name)?|secret_?(?:name|ref)|(?:pull|credentials|tls|cert)secret\
      |kubernetes\\.io/[a-z-]{0,30}secret|secret(?:key)?ref:[ \\n]{1,40}name)[\"']?: [\"']?\
      (?P<value>(?-i:(?:(?:[a-z]{2,14}|[a-z]{1,2}[0-9]{1,2}[a-z]?)[/-]){1,5}(?:[a-z]{2,14}|v?[0-9]{1,4})))(?![^\"', \\r\\n])"
    hits: ['existingSecret: redis-auth-v3', 'secretName: "shop-tls"']
    misses: ['existingSecret: q7Lm2Rt9-Vw4Xy1Zb', 'clientSecret: tundra-kite-58']
  - id: translated_password_label
    pattern: "password[a-z_]{0,12}[\"']?(?: ?[:=] ?|>|\\nmsgstr )[\"']?\
      (?P<value>(?-i:Password|Passwort|Kennwort|Mot de passe|Contraseña|Senha|Palavra-passe|Wachtwoord|Hasło|Heslo|Geslo\
      |Lösenord|Adgangskode|Passord|Salasana|Jelszó|Parol[aăe]|Şifre|Lozinka|Contrasenya|Kata [Ss]andi|Mật khẩu)|密码|密碼):?(?![^\"'<\\r\\n])"
    hits: ['"password": "Passwort"', 'password_label: Senha']
    misses: ['password: Passwort1', 'password: "Senha do banco"']
  - id: example_person
    pattern: "(?:such as|for example|for instance|e\\.g\\.?|example[\"']?:)[ ,:]{0,3}(?P<value>[\"'`]?(?:john|jane) doe(?![a-z])[\"'`]?)"
    hits: ["such as 'Jane Doe'"]
    misses: ['I am Jane Doe', 'such as Jane Doering']
  # Domains, networks and numbers that belong to nobody, where they stand as an example. Of the 555
  # numbers only 0100 to 0199 are reserved, and no area code starts with 1.
  - id: example_contact
    pattern: "(?:(?:such as|for example|for instance|e\\.g\\.?|example:|the format)[ ,:]{0,3}|[\"']examples?[\"']:[^\\]}]{0,160}?)\
      (?<![0-9a-z_.+-](?![\"'`]))(?P<value>[\"'`]?\
      (?:[a-z0-9_.+-]{1,40}@example\\.(?:com|org|net)(?![a-z0-9-]|\\.[a-z])\
      |2001:0?db8:[0-9a-f:]{1,30}(?![0-9a-z:])|(?:192\\.0\\.2|198\\.51\\.100|203\\.0\\.113)\\.[0-9]{1,3}(?![0-9])\
      |(?<![0-9)] )(?:(?:\\+?1[ .-]?)?\\(?(?:[0-9]{3}\\)?[ .-]?555[ .-]?01[0-9]{2}|123\\)?[ .-]?456[ .-]?7890)\
      |\\+1234567890)(?![ .-]?[0-9]))[\"'`]?)"
    hits: ["such as 'ada@example.org'", 'e.g. +1 202 555 0143', "e.g., '+1234567890'", '"examples": [{"To": "+14155550110"}]', 'such as 2001:db8::7']
    misses: ['such as ada@wrenpost.net', 'write to ada@example.org', 'e.g. +1 202 556 7143', 'details such as her phone, 202 555 0143', 'e.g. +44 202 555 0143', 'e.g. 202 555 7143', 'e.g. +12345678901']
  # Ids alone: a description that speaks of a credential or of a person's papers does not count.
  - id: schema_example_id
    pattern: "description[\"']: ?[\"'][^{}]{0,240}?(?<![a-z])(?:ids?|identifier|reference|sku|number)(?![a-z])[^{}]{0,120}?\
      (?:such as|for example|for instance|e\\.g\\.?)[ ,:]{1,3}\
      (?<!(?:pass|pwd|secret|token|key|credential|session|social|ssn|tax|phone|licen[cs]e|patient|bank|account|card|(?<![a-z])pin(?![a-z]))[^{}]{0,240})\
      (?P<value>(?:(?:,? or |,? and |, )?[\"'`]?(?-i:(?:[a-z]{2,12}_){1,3}[0-9]{1,10}|#?[A-Z]{0,4}-?[0-9]{1,10}|[A-Z0-9]{5,8})\
      (?![0-9a-z_@-]|[ .]?[0-9])[\"'`]?){1,6})"
    hits: ["\"description\": \"The order id, such as 'QK7P2M' or 'order_88213'.\""]
    misses: ['"description": "The id of the API key, such as QK7P2M."', '"description": "An id, such as 538-27-1234."', 'My id, such as QK7P2M']
  - id: computed_decimal
    pattern: "(?<![a-z])(?:loss|residual|error|mean|norm|gradient|accuracy|score|probability|variance|tolerance|ratio|epsilon|pi)\
      (?: [a-z]{2,5}){0,2}[\"' :=]{1,4}(?P<value>-?[0-9]{1,3}\\.[0-9]{9,20}(?:e-?[0-9]+)?)(?![0-9a-z]|\\.[0-9]|[,; ]{1,2}-?[0-9]{1,3}\\.)"
    hits: ['a loss of 0.123456789012.']
    misses: ['error at 48.858370123, 2.294481456', 'he lives at 48.858370123']
  - id: product_barcode
    pattern: '(?<![a-z])(?:product|item|article|sku|ean|upc|gtin|barcode|isbn)(?:[ _-]?(?:id|no|number|code|13))?["'' .:=#]{1,5}(?P<value>[0-9]{12,13})(?![0-9]| [0-9])'
    hits: ['EAN: 4006381333931']
    misses: ['item 4111111111111111', 'card 4006381333931']
  - id: sample_account
    pattern: '(?<![0-9a-z_.-])@?(?:octocat|monalisa|hubot|(?:test|example|sample|demo)[_-]?user)[0-9]{0,3}(?![0-9a-z_@-]|\.[a-z])(?<!(?:pass|pwd|secret)[^\n]{0,32})'
    hits: ['assign it to octocat3', '@test_user']
    misses: ['password: octocat3', 'ada.octocat']
  # A count or a lifetime of tokens, and a tokenizer's special ones.
  - id: token_setting
    pattern: "(?<![0-9a-z])(?:(?:(?:max|min|num|total|input|output|prompt|completion|context|cached?|reasoning|thinking|budget|chunk|reserved?)[a-z_-]{0,24}tokens\
      |(?:max|min)[_-]?token|tokens?[_-]?(?:budget|limit|count|usage|used|length|size|window|overlap|threshold|ttl|lifetime|expir|timeout|per)[a-z_-]{0,16}\
      |(?:stop|eos|bos|pad|unk|sep|cls|mask)[_-]?token[_-]?ids?)[\"']? ?[:=] ?[\"']?[0-9](?:[_,]?[0-9]){0,7}k?(?![0-9a-z_-]|[ .,][0-9])\
      |(?:stop|eos|bos|pad|unk|sep|cls|mask|start|end)[_-]?tokens?[\"']? ?[:=] ?[\"']?(?-i:<[|/]?[a-z_]{1,24}\\|?>|\\[[A-Z]{3,4}\\]))"
    hits: ['MAX_TOKENS=4096', '"token_budget": 120000', 'EOS_TOKEN=<|im_end|>']
    misses: ['TOKEN=482913', 'backup_tokens: 482913', 'MAX_TOKENS=4096q7Lm2Rt9', 'STOP_TOKEN=q7Lm2Rt9']
  - id: key_of_a_table
    pattern: "(?<![0-9a-z])(?:primary|sort|partition|foreign|cache|group|routing|lookup)[_-]?key[\"']? ?[:=] ?[\"']?\
      (?-i:[a-z]{2,12}(?:_[a-z]{2,12}){0,2}_(?:id|at|date|time|type|name|v[0-9]))(?![^\"', \\r\\n])"
    hits: ['SORT_KEY=created_at']
    misses: ['cache_key=ada_lindqvist', 'api_key=created_at']
  # Source files alone: a document is often named after a person.
  - id: line_in_link
    pattern: "(?:\\[|(?<=\\])\\()(?<!(?:pass|pwd|secret)[^\\n]{0,16})(?!/?(?:home|users)/)(?:[a-z0-9_.-]{0,40}/){0,12}[a-z0-9_.-]{1,60}\
      \\.(?:[cm]?[jt]sx?|py|go|rs|rb|java|kt|swift|scala|php|cs|[ch](?:pp)?|cc|sh|s?css|vue|ya?ml|toml|tf)\
      (?:(?:#L|:)[0-9]{1,5}(?:[:C-]L?[0-9]{1,5}){0,3}[)\\]]|\\](?=\\([^)\\n]{1,200}#L[0-9]))"
    hits: ['[the loop](src/run.py#L12-L20)', '[run.py:12](src/run.py)']
    misses: ['password: tundra.py#L58', '[note](hr/ada_lindqvist.md#L4)', '[run](/home/adav/run.py#L4)']
