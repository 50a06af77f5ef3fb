# National and other personal identifiers.
version: 1
rules:
  - id: us_ssn
    pattern: '(?<![0-9]-?)[0-9]{3}-[0-9]{2}-[0-9]{4}'
    hits: ['538-27-1234', '538-27-1234604-83-1234']
    misses: ['2031-04-0917', 'XXX-XX-XXXX']
  - id: uk_national_insurance
    pattern: '(?<![0-9a-z])(?-i:[A-CEGHJ-PR-TW-Z]{2} ?[0-9]{2} ?[0-9]{2} ?[0-9]{2} ?[A-D])(?![0-9a-z])'
    hits: ['AB 12 34 56 C']
    misses: ['at 12 34 56 a']
  - id: fr_nir
    pattern: '(?<![0-9.])[12] ?[0-9]{2} ?[0-9]{2} ?[0-9][0-9ab] ?[0-9]{3} ?[0-9]{3} ?[0-9]{2}(?![0-9])'
    check: fr.nir
    hits: ['2 95 10 99 126 111 93']
    misses: ['2 95 10 99 126 111 94']
  - id: de_tax_id
    pattern: '(?<![0-9.,])[1-9][0-9] ?[0-9]{3} ?[0-9]{3} ?[0-9]{3}(?![0-9])'
    check: de.idnr
    hits: ['36 574 261 809']
    misses: ['10 000 000 000']
  - id: it_codice_fiscale
    pattern: '(?<![0-9a-z])[a-z]{3} ?[a-z]{3} ?[0-9]{2}[abcdehlmprst][0-9]{2} ?[a-z][0-9]{3}[a-z](?![0-9a-z])'
    hits: ['RCCMNL83S18D969H']
    misses: ['RCCMNL83']
  - id: es_dni
    pattern: '(?<![0-9a-z.])(?:[0-9]{8}|[xyz]-?[0-9]{7})-?[a-z](?![0-9a-z])'
    check: es.nif
    hits: ['54362315-K', 'X2482300W']
    misses: ['54362315Z']
  - id: cn_resident_id
    pattern: '(?<![0-9.])[1-8][0-9]{5}(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]{4}[0-9x](?![0-9])'
    hits: ['身份证360426199101010071']
    misses: ['360426199113010071']
  - id: br_cpf
    pattern: '(?<![0-9.])[0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}(?![0-9])'
    hits: ['390.533.447-05']
    misses: ['390.533.447']
  - id: in_aadhaar
    pattern: '(?<![0-9.]|[0-9] )[2-9][0-9]{3} [0-9]{4} [0-9]{4}(?! ?[0-9])'
    check: in_.aadhaar
    hits: ['2341 2341 2346']
    misses: ['2341 2341 2347']
  - id: identifier_labelled
    pattern: "(?:(?<![a-z])(?:passport|passeport|pasaporte|passaporto|reisepass|(?:personal)?ausweis\
      |driver'?s?[ _]licen[cs]e|driving licence|führerschein|permis de conduire|patente\
      |ssn|social security|national (?:id|insurance)|tax[ _]?id|steuer-?(?:id)?|aadhaar|nhs|mrn\
      |medical record|dni|nie|nif|curp|cpf|pesel|codice fiscale|sécurité sociale\
      |(?:patient|employee|member|student|voter|insurance|policy)[ _](?:id|number|no))\
      |护照|身份证|驾驶证|社保卡|工号|学号)\
      (?:[ _]?(?:number|nummer|num[eé]ro|no|nr|id|号码?))?(?: is| ist| lautet| est| es| è|是|为)?\
      [\"' .:=#°(]{0,5}(?P<value>(?-i:[A-Z]{0,5})-?[0-9](?:[ ./-]?(?-i:[0-9A-Z])){5,24})"
    hits: ['passport no. K12345678', 'Steuernummer: 12/345/67890', '护照号是E12345678']
    misses: ['a passport for 10 years', 'SSN: 9 digits', 'passport 2024 rules']
  - id: birth_date_labelled
    pattern: '(?:(?<![a-z])(?:dob|d\.o\.b|date[ _]of[ _]birth|birth[ _]?date|geburtsdatum|date de naissance|fecha de nacimiento|data di nascita)|出生日期)(?: is)?["'' .:=]{0,5}(?P<value>[0-9]{1,4}[./年-][0-9]{1,2}[./月-][0-9]{1,4})'
    hits: ['"dob": "1984-02-01"', 'Geburtsdatum: 1.2.1984']
    misses: ['dob: YYYY-MM-DD']
allow:
  - id: placeholder_number
    pattern: '(?<![0-9]-?)(?:000-00-0000|(?:000|123|555)-(?:000-0000|456-7890|555-5555))(?!-?[0-9])'
    hits: ['123-456-7890']
    misses: ['123-456-7891', '123-456-7890-4471']
