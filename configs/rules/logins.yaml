# Credentials that a structure gives away, with no `name=value`: forms, calls, files, cookies, links.
version: 1
rules:
  # A label that ends in a word for a secret, then its value. The ways from one to the other are:
  # a sibling attribute or key, a typing call, and a sibling XML element.
  - id: secret_field
    pattern: "(?:pass(?:word|wd|wort|phrase|code)|pwd|kennwort|mot de passe|contraseña|密码|验证码|secret\
      |(?<![a-z])(?:pass|pw|t?otp|pin|cv[vc]|2fa|mfa)|(?:one.time|verification|security|authentication|authenticator|sms|login|recovery|backup|digit).?code\
      |(?:api|access|auth|secret|private|refresh).?(?:key|token))\
      (?:[ _-]?(?:field|input|box|textbox|code|confirmation|[0-9])){0,2}[ *:\"'\\]]{0,4}\
      (?:(?<=(?:type|name|id|key|label|placeholder|element|selector|field|autocomplete)[\"']? ?[:=] ?[^ \\n][^\\n,<>=]{0,60})\
      (?:(?<=[\"'])|(?![a-z_.-]))[^<>{}\\n]{0,160}?(?:\\n +(?![ -])[^<>{}\\n]{0,80}?){0,3}?(?<![a-z_-])(?:value|text(?![^\\n]{0,4}[\"'][a-z]+ ))[\"']? ?[:=] ?\
      |[ })]{1,4}\\.(?:fill|type|send_?keys|press_?sequentially|set_?value)\\((?=[\"'])\
      |(?<=(?:fill|type|put|set[a-z_]{0,12}|define)\\([\"'][^\\n,]{1,60}), ?(?=[\"'])\
      |</(?:name|key)>[ \\t\\r\\n]{0,40}<(?:value|string)>)\
      (?:[\"'](?P<value>[^\"'\\n]{4,128})[\"']|(?P<value>[^ \"'\\r\\n<>,]{4,128})(?= ?/?>|</| *\\r?\\n| [a-z-]+=|(?![^\\n])))"
    check: password
    hits:
      - '<input type="password" id="p" value="marrowtundra">'
      - '[4]<input type=password value=marrowtundra />'
      - '<add key="MailPassword" value="marrowtundra"/>'
      - '{"element": "Verification code input", "ref": "e4", "text": "482913"}'
      - "- name: DB_PASSWORD\n  value: marrowtundra\n"
      - "page.getByRole('textbox', { name: 'Password' }).fill('marrowtundra')"
      - "page.fill('input[name=\"otp\"]', '482913')"
      - 'props.put("mail.password", "marrowtundra")'
      - "<name>db.password</name>\n<value>marrowtundra</value>"
    misses:
      - '<input type="password" value="">'
      - '<input type="password" value="••••••••">'
      - '<input type="password" value={draft} />'
      - '<input type="submit" name="reset_password" value="Reset password">'
      - '<add key="PasswordMinLength" value="1024"/>'
      - "- name: DB_PASSWORD\n  valueFrom: {}\n- name: MODE\n  value: production\n"
      - "page.fill('#password', secret)"
  # A line of a page snapshot, as Playwright and Chrome's tools write it.
  - id: secret_in_text_box
    pattern: "(?:textbox|spinbutton) [\"'][^\"'\\n]{0,60}?\
      (?:pass(?:word|wort|phrase|code)|kennwort|mot de passe|contraseña|密码|验证码|secret|token|api key|(?<![a-z])(?:t?otp|pin|cv[vc]|2fa|mfa)(?![a-z])\
      |code(?<!(?:zip|post|postal).?code)(?=[^\\n]{1,100}?[\"' ][0-9]{3}[ -]?[0-9]{3,5}(?![0-9]))|(?:one.time|verification|security|recovery|backup) code)\
      [^\"'\\n]{0,40}[\"'](?: \\[[a-z0-9= ]{1,20}\\]){0,4}(?:: |:\\n(?: +- /placeholder[^\\n]{0,80}\\n)? +- text: |[a-z ,]{1,40}value=)\
      [\"']?(?P<value>[^\"'\\r\\n]{3,128})"
    check: password
    hits:
      - '- textbox "Password" [active] [ref=e9]: marrowtundra'
      - '- textbox "Code from your phone": "482913"'
      - 'uid=2_7 textbox "Password" value="marrow tundra kite"'
    misses: ["- textbox \"Password\" [ref=e9]\n- button \"Continue\"", '- textbox "Zip code" [ref=e3]: "482913"']
  - id: secret_field_value_first
    pattern: "(?:value[\"']? ?[:=] ?|text[\"']: ?|(?:typed?|typing|enter(?:ed)?|input|fill(?:ed)?) )[\"'](?P<value>[^\"'\\n]{4,128})[\"']\
      (?:[^<>{}\\n]{0,120}?(?:type|name|key|element|selector)[\"']? ?[:=] ?[\"'][^\"'\\n]{0,40}?| in(?:to)? [^\\n.]{0,30}?)\
      (?:pass(?:word|phrase|code)|(?<![a-z])(?:t?otp|pin)|(?:one.time|verification|security|2fa).?code)(?:[\"']| (?:field|input|box))"
    check: password
    hits: ['<input value="marrowtundra" type="password">', 'Typed "482913" into the verification code field']
    misses: ['<input value="Continue"><input type="password">', 'Type "help" into the search field']
  - id: password_element
    pattern: "<(?:[a-z0-9:_.-]{0,30}(?:pass(?:word|wd|phrase)|pwd|secret|api_?key)(?: [^<>]{0,160})?\
      |(?:entry|property|param|parameter|setting|item) (?:key|name)=[\"'][^\"'<>]{0,60}(?:password|secret)[\"'][^<>]{0,60})>\
      (?:[ \\t\\r\\n]{0,40}<value>)?(?:<!\\[CDATA\\[|\\r?\\n[ \\t]{0,40})?(?P<value>[^ \\t\\r\\n<>]{4,128}?)(?:\\]\\]>|\\r?\\n[ \\t]{0,40})?</"
    check: password
    hits: ['<password>marrowtundra</password>', '<entry key="db.password">marrowtundra</entry>']
    misses: ['<password>${env.DB}</password>', 'login <password> <host>', '<password>string</password>']
  # By the password's name, by Java's char[], or by its place: first, second or third.
  - id: password_argument
    pattern: "(?:pass(?:word|wd|phrase)=(?=[\"'][^ \"']+[\"'])|(?:load\\([^,()\\n]{1,80},|(?:KeySpec|getKey|init)\\((?:[^,()\\n]{1,80},)?)(?= ?\"[^\"\\n]+\"\\.toCharArray)\
      |(?:(?:set|with)_?pass(?:word|phrase)|\\.password|PasswordProtection|hashpw)\\(\
      |(?:Password(?:Authentication(?:Token)?|Credentials?|Token)|(?:Network|Plain|AWS)Credentials?|(?:Basic|Digest|Ntlm)_?Auth[a-z]{0,12}|Credentials\\.basic|(?:oracle|oracledb)\\.connect\
      |(?<![a-z])auth ?= ?|(?<![a-z])(?:log_?in|sign_?in|authenticate|simple_bind(?:_s)?|UserPassword|set_?Credentials))\\([^,()\\n]{1,80},\
      |(?:getConnection|mysqli?_connect|new (?:mysqli|PDO|Sequelize)|PlainAuth|(?:mysql|mysqldb|DBI)(?:\\.|->)connect|ftp_login|ldap_bind|(?<![a-z])FTP)\\((?:[^,()]{1,160},){2})\
      [ \\t\\r\\n]{0,40}b?[\"'](?P<value>[^\"'\\n]{4,128})[\"']"
    check: password
    hits:
      - 'new NetworkCredential("etl", "marrowtundra")'
      - "smtp.login(sender, 'marrowtundra')"
      - 'DriverManager.getConnection(url, "etl", "marrowtundra")'
      - '<Resource username="etl" password="marrowtundra"/>'
      - 'store.load(in, "marrowtundra".toCharArray())'
      - 'source.setPassword("marrowtundra");'
    misses: ['smtp.login("etl", password)', "auth=('user', 'pass')", 'login("etl", "DB_PASSWORD")']
  - id: password_in_command
    pattern: "(?:(?:curl [^\\n]{0,200}?(?:-u|--user) [\"']?[^ :\\n]{1,64}:|sshpass -p ?|(?:mysql|mysqldump|mariadb) [^\\n]{0,120}?(?<= )(?-i:-p)\
      |(?:docker|podman) login [^\\n]{0,120}?-p |echo [\"']?[a-z0-9_-]{1,32}:(?=[^\\n]{4,128}chpasswd)\
      |redis-cli [^\\n]{0,120}?-a |ConvertTo-SecureString (?:-String )?(?=[\"']))[\"']?|--password(?:=[\"']?| [\"']))\
      (?P<value>[^ \\t\\r\\n\"'`-][^ \\t\\r\\n\"'`]{3,127})"
    check: password
    hits: ['curl -s -u etl:marrowtundra https://host', 'mysql -u etl -pmarrowtundra shop', 'dump --password=marrowtundra']
    misses: ['mysql -u etl -p shop', 'curl -u user:password https://host', 'the --password flag']
  # .pgpass, .netrc, .my.cnf and its like, Postfix's sasl_passwd, PgBouncer's users, and directives.
  - id: credential_file
    pattern: "(?:(?<![a-z0-9:.*/_-])(?![0-9a-f:]{12,}(?![a-z0-9]))[a-z0-9.*/_-]{1,80}(?<!\\.(?:[jt]sx?|py|go|rs|rb|c|cpp|java|log|txt)):(?:[0-9]{4,5}|\\*):[a-z*][a-z0-9_-]{0,62}:[a-z*][a-z0-9_.@-]{0,62}:\
      |(?<![a-z])(?:machine [a-z0-9.-]{1,80}|default)[ \\t\\r\\n]{1,12}(?:login [^ \\r\\n]{1,80}[ \\t\\r\\n]{1,12}|(?<=\\.[a-z]+[ \\t\\r\\n]+))password \
      |(?:(?<![a-z])(?:user(?:name)?|login)[ =]{1,8}[^ \\r\\n]{1,80}|\\[(?:client|mysql[a-z]{0,8})\\])\\r?\\n[ \\t0-9]{0,12}password(?:=| {1,8}(?:= )?)(?=[^ \\n,;()]+(?![^\\r\\n]))\
      |\\]:(?:25|465|587)[ \\t]{1,8}[^ :\\n]{1,80}:\
      |\"[a-z0-9_]{1,63}\" \"(?=md5[0-9a-f]{32}|SCRAM-SHA)\
      |(?<![^ \\t\\n])(?:requirepass|masterauth|bindpw|rootpw)[ \\t]{1,8}(?=[^ \\n]+(?![^\\r\\n]))|(?<![a-z])(?:psk|wpa_passphrase)=)\
      \"?(?P<value>[^ \\t\\r\\n\"]{4,128})"
    check: password
    hits:
      - 'db.tarn.test:5432:*:etl:marrowtundra'
      - "machine api.tarn.test\n  login etl\n  password marrowtundra"
      - "[client]\nuser=etl\npassword=marrowtundra\n"
      - '[smtp.tarn.test]:587 etl:marrowtundra'
      - 'requirepass marrowtundra'
    misses: ['hostname:port:database:username:password', 'localhost:5432:shop:etl:<password>', 'run.py:1204:error:unused:import', 'fe80:1234:ab12:cd34:ef56', 'set requirepass before you start']
  # A registry's login, and the values of a Kubernetes Secret.
  - id: secret_in_base64
    pattern: "(?:(?:auth|pass(?:word|wd)?|secret|token|key|dockerconfigjson|dockercfg)[\"']? ?[:=] ?|(?<![a-z])basic \
      |(?<![a-z])data[\"']?:[ {]{0,2}\\r?\\n +[\"']?[a-z0-9_.-]{1,60}[\"']?: )[\"']?(?P<value>[0-9a-z+/]{6,}={0,2})"
    check: base64_secret
    hits: ['"auth": "ZXRsOm1hcnJvdw=="', '_auth=ZXRsOm1hcnJvdw==', "data:\n  dsn: ZXRsOm1hcnJvdw=="]
    misses: ['"auth": "required"', 'password: cGFzc3dvcmQ=']
  # In a header, by a session cookie's name, in a browser's export, and in a cookie jar.
  - id: session_cookie
    pattern: "(?:(?:cookies?[\"']? ?[:=]|--cookie|curl [^\\n]{0,200}?-b) [^\\n]{0,400}?=\
      |(?:session|(?<![a-z])sess|[_.]sid|(?<![a-z])sid)[\"']?(?:=|: ?[\"'])\
      |(?:sess|sid|auth|token|remember|login)[a-z0-9_.-]{0,30}[\"'],[ \\r\\n]{0,20}[\"']?value[\"']?: ?[\"']\
      |value[\"']?: ?[\"'](?=[^{}]{16,600}(?:httponly|samesite))\
      |\\t(?:TRUE|FALSE)\\t[0-9]{1,13}\\t[^\\t\\n]{1,80}\\t)\
      (?P<value>[0-9a-z_+/=.:%|~-]{12,})"
    check: random_secret
    hits:
      - 'Cookie: theme=dark; shop=q7Lm2Rt9Vw4Xy1Zb'
      - 'connect.sid=s:q7Lm2Rt9Vw4Xy1Zb'
      - '{"name": "li", "value": "q7Lm2Rt9Vw4Xy1Zb", "httpOnly": true}'
      - ".tarn.test\tTRUE\t/\tTRUE\t0\tshop\tq7Lm2Rt9Vw4Xy1Zb"
    misses: ['Cookie: theme=high-contrast-2', 'Set-Cookie: session=<id>; HttpOnly', 'session=boto3.Session']
  # Signed addresses, and links that reset a password or sign a person in.
  - id: credential_in_url
    pattern: "(?:[?&](?:[a-z_-]{0,24}(?:signature|token|code|key|hmac|ticket|otp)|sig|auth|jwt)=\
      |/[a-z_-]{0,16}(?:reset|recover|verif|confirm|activat|invit|magic|unsubscribe|log-?in|sign-?in)[a-z_-]{0,16}\
      (?:/(?:[0-9a-z_-]{1,12}/){0,2}|/?[?#][a-z_]{1,12}=))(?P<value>[0-9a-z_+=.%~-][0-9a-z_+/=.%~-]{11,})"
    check: random_secret
    hits: ['https://files.tarn.test/a.csv?se=2031-04-09&sig=q7Lm2Rt9Vw4Xy1Zb', 'https://tarn.test/reset/Mg/c5k2qa-9b74c9897bac770f/']
    misses: ['https://tarn.test/reset-password/how-to-in-2031', '/a.csv?X-Amz-Signature=SIGNATURE_HERE', '/login?next=dashboard-v2-overview']
  # The look-ahead gives the check up to 24 words, of which the phrase may be the first 12 or more.
  # The rest keeps the rule off prose: it wants 12 words with no full stop between them, no "the",
  # "and" or "for", and no plural that the wallets' word list lacks.
  - id: seed_phrase
    pattern: "(?:^|[^a-z])(?=(?P<value>[a-z]{3,8}+(?:[ \\t\\r\\n,\"'0-9.):|-]{1,16}+[a-z]{3,8}+){11,23}))\
      (?:(?:[a-z]{3}[a-z]{0,4}[a-rt-z]|[a-z]{2}[a-z]{0,4}[su]s\
      |(?:alway|axi|canva|chao|debri|ethic|jean|len|lyric|new|scissor|serie|stair|tenni|thi)s\
      |[b-eg-su-z][a-z]{2}|[aft][a-gi-mp-z][a-z]|any|fo[gx]|to[epy])\
      (?:[ \\t\\r\\n,\"'|-]|[0-9][.):]?){1,16}){11}[a-z]"
    check: seed_phrase
    hits: ['legal winner thank year wave sausage worth useful legal winner thank yellow']
    misses: ['legal winner thank year wave sausage worth useful legal winner thank year']
  # With a label it needs no checksum: a mistyped phrase still gives most of the wallet away.
  - id: seed_phrase_labelled
    pattern: "(?:mnemonic|(?:seed|recovery|backup|wallet)[ _-]?(?:phrase|words))[\"']? ?[:=][ \\r\\n]{0,4}[\"']?\
      (?P<value>(?-i:[a-z]{3,8}(?: [a-z]{3,8}){11}))(?<! (?:the|and|for|your|with) [a-z ]{0,100})"
    check: secret
    hits: ['MNEMONIC="legal winer thank year wave sausage worth useful legal winner thank year"']
    misses: ['seed phrase: twelve words that you write down and never show anyone else ever']
