# Contact details. docs/rules.md gives the format. Every value in these examples is invented.
version: 1
rules:
  - id: email
    pattern: '(?<![a-z0-9À-ɏ_.+-])(?!(?<=\$)(?-i:[A-Z_]+)@)[a-z0-9À-ɏ_.+-]+@(?![123]x\.)[a-z0-9À-ɏ-]+(?:\.[a-z0-9-]+)*\.[a-z]{2,}'
    hits: ['mail ada.v+x@example.org', '邮箱是li@post.example.cn。']
    misses: ['icon@2x.png', 'lodash@4.17.21', 'ssh root@localhost', 'https://ci:$TOKEN@git.example.org']
  - id: email_spelled_out
    pattern: '(?<![a-z0-9_.-])[a-z0-9_.-]+ ?[\[(]at[\])] ?[a-z0-9-]+(?:\.| ?[\[(]dot[\])] ?)[a-z]{2,}'
    hits: ['ada [at] example [dot] org', 'ada(at)example.org']
    misses: ['look (at) this']
  - id: phone_international
    pattern: '(?<![0-9a-z)]|[0-9)] )\(?\+ ?[1-9](?:[ .()/-]{0,3}[0-9]){8,14}(?<!\+ ?[0-9]+\.[0-9]+)'
    hits: ['+44 (0)20 7946 0000', 'Tel:+4930901820', '+1.617.555.0100']
    misses: ['12+345678901', '7 + 1000000000', '+3.14159265358', 'UTC+10:00']
  - id: phone_north_american
    pattern: '(?<![0-9a-z.-])(?:1[ .-])?(?:\([0-9]{3}\) ?[0-9]{3}[ .-]|[0-9]{3}-[0-9]{3,4}-|[0-9]{3}\.[0-9]{3}\.)[0-9]{4}(?![0-9])'
    hits: ['(617) 555 0100', '1-617-555-0100', '617.555.0100']
    misses: ['100 200 3000', '2031-04-09 17']
  - id: phone_national
    pattern: '(?<![0-9a-z.,:/-]|[0-9] )(?![0-9]{2}[./-][0-9]{2}[./-][0-9]{4})\(?0[0-9]{1,4}\)?[ ./-]{1,3}[0-9]{2}(?:[ .-]?[0-9]){4,8}(?![0-9])'
    check: phone
    hits: ['06 39 98 12 34', '020 7946 0000', '030/9018 2011']
    misses: ['09.04.2031 17', '0.123456789', '01 02 03']
  - id: phone_chinese_mobile
    pattern: '(?:[一-鿿][ :]{0,2}(?P<value>1[3-9][0-9]{9})|(?<![0-9.-]|[0-9] )1[3-9][0-9] [0-9]{4} [0-9]{4})(?<!0000)(?![0-9])'
    hits: ['请打13912345678', '139 1234 5678']
    misses: ['人口是14000000000', 'at 17000000001']
  - id: phone_labelled
    pattern: '(?:(?<![a-z])(?:t[eé]l(?:[eé](?:phone|fono?))?|phone|mobile?|cell|fax|handy|m[oó]vil|portable|cellulare|whatsapp)|电话|手机)(?:[ _]?(?:number|nummer|no|号码?))?(?: is|是)?["'' .:=#]{1,5}(?P<value>\+?\(?[0-9](?:[ .()/-]{0,2}[0-9]){6,14})'
    hits: ['Tel. 912 345 678', '"phone_number": "5550100123"']
    misses: ['phone: 2 left', 'hotel 1234567']
  - id: home_folder
    pattern: "(?:(?<![0-9a-z}_.-])(?-i:/home/|/Users/)|[a-z]:[\\\\/]{1,4}Users[\\\\/]{1,4})\
      (?!(?:(?:my|your|some|the|test|dev|app|ec2)?[_-]?(?:user)?[_-]?(?:name)?[0-9]?|you|me|someone|example|foo|x+|path|to\
      |shared|public|default|guest|admin|administrator|root|ubuntu|debian|pi|runner|node|vscode|codespace|jovyan|vagrant\
      |linuxbrew|git|jenkins|deploy|developer|docker|www|site|projects?|work|workspace|sandbox|agent|assistant|claude)(?![0-9a-z_-]|\\.[a-z]))\
      (?P<value>[a-zÀ-ɏ][0-9a-zÀ-ɏ_.-]+)"
    hits: ['cd /home/mlindqvist/src', 'C:\Users\Ottilie\Desktop', 'file:///Users/ada.v', '<dir>/home/adav</dir>']
    misses: ['/home/user/app', '/Users/your-name/x', '/Users/<name>', '/home/$USER', 'https://shop.example/home/offers', 'GET /users/search']
  - id: person_in_query
    pattern: "[?&](?:[a-z_]{0,12}(?:address|addr|street)[12]?=(?P<value>[0-9]{1,5}[a-z]?,? [a-zÀ-ɏ]{2}|[a-zÀ-ɏ .-]{5,40} [0-9])\
      |(?:(?:first|last|full|given|family|patient|customer)[_-]?name|surname)=(?!(?:john|jane|doe|first|last|name|your)(?![a-z]))(?P<value>(?-i:[A-ZÀ-Þ][a-zß-ɏ']))\
      |(?:dob|birth[_-]?(?:date|day)|date[_-]?of[_-]?birth)=(?P<value>[0-9]{1,4}[./-]?[0-9]))"
    hits: ['/geocode?address=7 Tarn Row', '/find?last_name=Müller', '/find?a=1&dob=09/04/1981']
    misses: ['/geocode?address={address}', '/ping?address=10.0.0.1', '/find?first_name=FIRST']
allow:
  - id: role_email
    pattern: "(?<![a-z0-9À-ɏ_.+-])(?:no[_-]?reply|do[_-]?not[_-]?reply|notifications?|(?:[a-z0-9]{1,20}[_-])?bot\
      |(?:[0-9]{1,12}\\+)?[a-z0-9-]{1,30}\\[bot\\]|(?:customer|tech|it)?[._-]?(?:support|service|care)|help(?:desk)?\
      |sales|billing|returns|security|privacy|abuse|legal|press|feedback)\
      @(?!(?:gmail|outlook|hotmail|yahoo|icloud|proton|gmx|qq)\\.)[a-z0-9-]{1,30}(?:\\.[a-z0-9-]{1,30}){0,2}\\.[a-z]{2,12}(?![a-z0-9-]|\\.[a-z])"
    hits: ['no-reply@shop.example', 'Support@shop.example.', '4211+tidy[bot]@users.noreply.github.com']
    misses: ['talbot@shop.example', 'ada.support@shop.example', '4211+ada@users.noreply.github.com', 'care@gmail.com']
  # Only at domains that nobody can register.
  - id: placeholder_email
    pattern: '(?<![a-z0-9_.+-])(?:(?:user(?:name)?[0-9]?|name|e?mail|you|your[._-]?(?:name|email)|someone|test|example|foo|me|sender|recipient|sample|local-?part|first\.last)(?:\+[a-z]{1,12})?@(?:example\.(?:com|org|net)|[a-z0-9-]{1,30}\.(?:example|test|invalid|localhost|tld|ext))|git@(?:github\.com|gitlab\.com|bitbucket\.org))(?![a-z0-9-]|\.[a-z])'
    hits: ['user@example.com', 'test+tag@domain.tld', 'git@github.com:org/repo']
    misses: ['ada.user@example.com', 'user@example.com.au', 'user@acme.com', 'me@email.com']
