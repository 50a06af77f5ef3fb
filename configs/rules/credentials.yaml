# Passwords, keys and tokens.
version: 1
rules:
  - id: private_key
    pattern: '-----BEGIN [A-Z ]{0,20}PRIVATE KEY|PuTTY-User-Key-File-|AGE-SECRET-KEY-1'
    hits: ['-----BEGIN RSA PRIVATE KEY']
    misses: ['-----BEGIN PUBLIC KEY']
  - id: api_key
    pattern: "(?<![0-9a-z])(?-i:(?:AKIA|ASIA)[0-9A-Z]{16}\
      |(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|whsec_|xox[abeprs]-|xapp-|hf_|npm_\
      |pypi-|AIza|ya29\\.|GOCSPX-|SG\\.|shp(?:at|ss)_|do[opr]_v1_|dckr_pat_|hv[sb]\\.|gsk_|dapi\
      |sq0(?:atp|csp)-|lin_api_|pplx-|xai-|r8_)[0-9A-Za-z_-]{16,})"
    check: mixed_secret
    hits: ['sk-q7Lm2Rt9Vw4Xy1Zb8Nc', 'hf_q7Lm2Rt9Vw4Xy1Zb']
    misses: ['sk-xxxxxxxxxxxxxxxxxxxx', 'sk-learn-compatible-estimators', 'task-0123456789abcdefgh']
  - id: json_web_token
    pattern: '(?<![0-9a-z])(?-i:eyJ)[0-9a-z_-]{8,}\.[0-9a-z_-]{8,}'
    hits: ['eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.']
    misses: ['eyJ...']
  - id: webhook_url
    pattern: '(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<value>[0-9a-z/_-]{20,})'
    check: mixed_secret
    hits: ['hooks.slack.com/services/T01/B02/q7Lm2Rt9Vw4Xy1Zb']
    misses: ['hooks.slack.com/services/YOUR/WEBHOOK/PATH/HERE']
  - id: url_password
    pattern: '://(?P<value>[^ \t\n:/@]{0,64}:(?![$<{\[]|(?:pass(?:word)?|secret|pwd|\*+)@)[^ \t\n/]{3,128})@[a-z0-9\[]'
    check: secret
    hits: ['postgres://app:tundra-kite@db:5432/x', 'redis://:tundra@cache']
    misses: ['postgres://user:password@localhost', 'https://host:8080/a@b']
  # The server and the account go with the password, and stand before it.
  - id: connection_string
    pattern: "(?<![0-9a-z_])(?:jdbc:|(?:server|data source|host|driver|endpoint|defaultendpointsprotocol)=)[^\\n]{0,240}?\
      (?:; ?|[&?])(?:password|pwd|accountkey|sharedaccesskey)=(?![$<{\\[%*.]|your|xxx\
      |(?:my_?)?(?:pass(?:word)?|secret)(?![!#-%(-:<-~]))[!#-%(-:<-~]{4,}"
    hits: ['Server=sql.tarn.test;Database=hr;User Id=sa;Password=Dun3!Walk;', 'jdbc:mysql://db/shop?user=web&password=myolivepit']
    misses: ['Server=db;Password=<password>;', 'Server=db;Password=myPassword;', 'jdbc:h2:mem?password=your_password', 'connect(host=host, password=args.key)']
  - id: authorization_header
    pattern: '(?<![a-z])(?:bearer|authorization["'' :=]{1,4}(?:basic|token)) (?P<value>[0-9a-z._~+/=-]{12,})'
    check: mixed_secret
    hits: ['Authorization: Bearer q7Lm2Rt9Vw4Xy1Zb']
    misses: ['Bearer YOUR_TOKEN_HERE_1', 'bearer authentication']
  - id: password
    pattern: "(?:pass(?:word|wd|phrase|code|wort)|(?<![a-z])(?:pwd|pass(?=[\"']? ?[:=]))|kennwort|mot de passe|contraseña|密码|口令)\
      (?:(?: is| was| ist| lautet| est| es| è):? |[\"'*]{0,2} ?(?:=>|:=|[:=是为]) {0,2})[\"'`]?\
      (?P<value>[!#-&(-+.-_a-~-]{5,})"
    check: mixed_secret
    hits: ['DB_PASSWORD=marrow-58-kite', 'mein Passwort ist Tundra7!', '密码是tundra77']
    misses: ['the password is incorrect', 'password = getpass()', 'password: ${DB_PASS_1}']
  - id: password_in_environment
    pattern: '(?-i:(?:PASSWORD|PASSWD|PASSPHRASE|_PASS|_PWD?|_SECRET))=["'']?(?P<value>[!#-&(-_a-~]{6,})'
    check: secret
    hits: ['SMTP_PASSWORD=marrowtundra', 'LDAP_PW=marrowtundra', 'PGPASSWORD=marrowtundra']
    misses: ['SMTP_PASSWORD=$SECRET', 'SMTP_PASSWORD=your-password']
  - id: password_in_sql
    pattern: "(?:identified(?: with [a-z0-9_]{1,40})? (?:by|as)(?: password)? |(?<![a-z_.])password ?\\( ?|set password[^\\n=]{0,60}= ?\
      |(?:create|alter) (?:user|role|login) [^;]{1,120}?password ?=? ?)N?[\"'](?P<value>[^\"'\\n]{4,})[\"']"
    check: secret
    hits: ["CREATE ROLE etl LOGIN PASSWORD 'marrowtundra'", "GRANT ALL ON *.* TO etl IDENTIFIED BY 'marrowtundra'"]
    misses: ["CREATE USER etl IDENTIFIED BY '<password>'", "ALTER ROLE etl PASSWORD 'password'", "getpassword('Enter it')"]
  # The header and the first row of a table.
  - id: password_column
    pattern: "(?<![^\\n\"'])(?:[a-z0-9_ \"-]{0,30}[,;\\t|]){0,20}[a-z_ \"]{0,12}(?:pass(?:word|wd|wort|phrase)|pwd|kennwort|mot de passe|contraseña)[ \"]{0,20}\
      (?:[,;\\t|][a-z0-9_ \"-]{0,30}){0,20}\\r?\\n(?:[|: -]{3,400}\\r?\\n)?[^\\n]{1,400}"
    check: password_column
    hits: ["host;password;port\ndb;marrowtundra;5432", "| User | Password |\n|---|---|\n| etl | marrowtundra |"]
    misses: ["host,password\ndb,<password>", "name, password\nare the two fields", "password\nmarrowtundra"]
  - id: password_hash_labelled
    pattern: '(?:(?:pass(?:word|wd)?|pwd)[ _-]?(?:digest|hash|checksum|md5|sha[0-9]{0,3})|(?:hashed|encrypted)[ _-]?password)(?: is)?["'' :=>]{1,5}(?P<value>[0-9a-z$:+/=.]{16,})'
    check: mixed_secret
    hits: ['password_digest: 3f786850e387550fdab836ed']
    misses: ['password_hash = bcrypt.generate(text)', 'password_digest: string']
  - id: secret_labelled
    pattern: "(?:secret|token|credentials?|(?:api|access|secret|private|signing|encryption|account|licen[cs]e|master|auth)[ _-]?key\
      |session[ _-]?id|sessid|cookie|schlüssel|jeton|密钥|令牌)\
      (?:(?: is| was| ist| lautet| est| es| è):? |[\"'*]{0,2} ?(?:=>|:=|[:=是为]) {0,2})[\"'`]?\
      (?P<value>[0-9a-z_+/][0-9a-z_+/=.!@#$%^&*~-]{11,})"
    check: mixed_secret
    hits: ['our token is 5c1e9a74-3b0d-4f62', '"apiKey": "q7Lm2Rt9Vw4Xy1Zb"']
    misses: ['the token is case-sensitive', 'api_key = os.environ.get', 'max_token: 4096']
  - id: pin_labelled
    pattern: '(?:(?<![a-z])(?:pin(?: code| number)?|otp|passcode|(?:verification|security|one-time) code|geheimzahl)(?: is| ist| est| es| è|["'']? ?[:=])|验证码[是为:]) ?["'']?(?P<value>[0-9]{4,8})(?![0-9])'
    hits: ['my PIN is 4471', '验证码是482913']
    misses: ['pin 13 is the LED', 'the PIN is 4 digits']
  - id: password_hash
    pattern: '\$(?:2[aby]\$[0-9]{2}|argon2i?d?|apr1|[156y])\$[0-9a-z./$=,+]{24,}|\{S?SHA[0-9]{0,3}\}[0-9a-z+/]{27}'
    hits: ['$2b$12$q7Lm2Rt9Vw4Xy1Zb8Ncq7Lm2Rt9', 'etl:$apr1$q7Lm2Rt9$Vw4Xy1Zb8Ncq7Lm2Rt9Vw4']
    misses: ['$6$ and $7$']
  - id: phrase_labelled
    pattern: "(?<![a-z])(?:my|our|his|her) (?:[a-z']{1,20} ){0,2}\
      (?:(?:recovery|seed|backup|secret) (?:phrase|words)|mnemonic|pass ?phrase)\
      (?: is| are| was| begins?| starts?| reads?| ?[:=])(?: with)?:? [\"'`]?\
      (?P<value>[a-z]{3,12}(?:(?:, |[ -])[a-z]{3,12}){2})"
    hits: ['my seed phrase is tundra kite marrow', 'Our passphrase: tundra-kite-marrow']
    misses: ['a seed phrase is twelve random words', 'my passphrase is not in the file']
  - id: security_answer
    pattern: "(?:answer to (?:my|our|his|her) (?:security|secret) question\
      |(?:my|our|his|her) (?:security|secret) answer|mother's maiden name)\
      (?: is| was| ?[:=]):? [\"'`]?(?P<value>[0-9a-z]{2})"
    hits: ['the answer to my security question is tundra', 'my secret answer: Kite']
    misses: ['never ask for the answer to a security question']
