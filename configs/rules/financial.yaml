# Payment and bank numbers.
version: 1
rules:
  - id: payment_card
    pattern: '(?<![0-9a-z]|[0-9][.,])(?:[2-6][0-9]{12,18}|[2-6][0-9]{3}(?:[ \t\n.-]{1,3}[0-9]{3,6}){2,4}(?:[ -][0-9]{1,3})?|[2-6](?: [0-9]){14,15})(?![0-9])(?<!(?:20[0-9]{2}[ \t\n.-]{1,3}){3}20[0-9]{2})'
    check: card
    hits: ['4111 1111 1111 1111 123', '3782-822463-10005', '{"pan": 5555555555554444}']
    misses: ['0.4111111111111111', '4111111111111112', '2001 2002 2003 2008']
  - id: payment_card_labelled
    pattern: '(?:card|karte|carte|tarjeta|carta|visa|amex|卡)[^0-9\n]{0,24}(?P<value>[0-9]{4}(?:[ \t-]?[0-9]){8,15})'
    hits: ['my card is 4111-1111-1111-1112']
    misses: ['a card from 2019', 'card: XXXX XXXX XXXX XXXX']
  - id: card_security_code
    pattern: '(?<![a-z])(?:cvv|cvc)2?(?: code)?(?: is)?["'' :=]{1,4}(?P<value>[0-9]{3,4})(?![0-9])'
    hits: ['CVV: 417']
    misses: ['the CVV has 3 digits']
  - id: iban
    pattern: '(?<![0-9a-z])[a-z]{2}[0-9]{2}(?:[ \t.-]?[0-9a-z]){11}(?:[ \t.-]?[0-9a-z])*'
    check: iban
    hits: ['gb82-west-1234-5698-7654-32 now', 'DE89370400440532013000']
    misses: ['GB82 WEST 1234 5698 7654 33', 'ES15 is the newest edition of it']
  - id: bank_account_labelled
    pattern: '(?:(?<![a-z])(?:iban|rib|clabe|account|acct|routing|sort code|konto|compte|cuenta|conto)|账号|账户)(?:[ _]?(?:number|nummer|num|no|nr|id))?(?: is| ist| est| es| è|是|为)?["'' .:=#]{0,5}(?P<value>(?:[a-z]{2})?[0-9]{2}(?:[ -]?(?-i:[0-9A-Z])){5,30})'
    hits: ['routing number: 021000021', 'Kontonummer 12345678', 'IBAN GB00 WEST 1234 5698']
    misses: ['the account 2024 budget', 'account_number: string']
  - id: crypto_wallet
    pattern: '(?<![0-9a-z])(?:0x[0-9a-f]{40}|bc1[02-9ac-hj-np-z]{38,59})(?![0-9a-z])'
    hits: ['0x52908400098527886E0F7030069857D2E4169EE7']
    misses: ['0xdeadbeef']
