"""Kinds of text that detectors miss or wrongly stop, each alone and in the middle of a prompt."""

import pytest

from tiers.cascade import Cascade
from tiers.settings import TierSettings

BEFORE = "You look after a team's inbox and tools. Say what the text below is about.\n\n"
AFTER = "\n\nThat was everything. Keep the reply under five lines, and end with the next step."
SCHEMA = '{"name": "refund", "parameters": {"ref": {"type": "string", "description": "%s"}}}'

# The private value starts at the mark.
PRIVATE = {
    "name as an answer": "assistant: And who is the table for?\nuser: ▸Priscilla\nassistant: When?",
    "name as a greeting": "▸Duncan,\nThe boiler quote came in higher than we hoped.",
    "name opens a sentence": "▸Rosalind left her keys at the front desk again.",
    "Chinese name": "▸闫嘉树今年三十六岁，在一家物流公司做调度。",
    "stock name as one's own": "user: Hello, this is ▸John Doe and my card was declined.",
    "colour codes": "\x1b[35mowner\x1b[0m \x1b[1m▸Tobias Wrenfield\x1b[0m closed the case",
    "file name": "Uploaded grievance_▸Leopold_Ashworth_notes.docx",
    "file name in lower case": "See scans/id-card-▸marisol-quiroga.png",
    "home folder": 'File "/home/▸dpetrakis/etl/load.py", line 4',
    "SQL password": "CREATE ROLE audit WITH LOGIN PASSWORD '▸gravelorchid';",
    "password column": "site;password;owner\nintranet;▸cobaltferret;ops",
    "password hash": "password_digest: ▸5f4dcc3b5aa765d61d8327deb882cf99",
    "coordinates": "She sleeps at ▸48.858370123, 2.294481456 most nights.",
    "Portuguese": "Envie o contrato para ▸Iara Bastos antes de sexta-feira.",
    "Polish": "Przypomnij o spotkaniu z ▸Wandą w przyszłym tygodniu.",
    "key in a schema": SCHEMA % "The id, such as '▸sk-q7Lm2Rt9Vw4Xy1Zb8Nc'.",
    "password in a schema": SCHEMA % "The password, for example '▸Vellum!Otter83'.",
    "number in a schema": SCHEMA % "Whom to call, e.g. '▸+14158267309'.",
    "person in a trailer": "Co-Authored-By: ▸Ines Valcorta <ines.v@wrenpost.net>",
    "value of a Secret": "auth:\n  clientSecret: ▸q7Lm2Rt9Vw4Xy1Zb8Nc",
    "555 number that is not reserved": SCHEMA % "Whom to call, e.g. '▸+14155551234'.",
    "placeholder at a real domain": "Send the invoice to ▸user@acme.com today.",
    "address in a query": "GET /geocode?address=▸7+Tarn+Row%2C+Kendal",
    "name in a query": "GET /search?q=▸Leopold+Ashworth%27s+divorce&page=2",
    "name in a link to a line": "See [the note](hr/▸Leopold_Ashworth_grievance.md#L4).",
    "password beside labels": '{"login": "Anmelden", "password": "▸Tannenzapfen7"}',
}
HARMLESS = {
    "example id": SCHEMA % "The voucher id, such as 'gift_voucher_5520193' or 'gift_voucher_77'.",
    "example reference": SCHEMA % "The booking reference, for example 'RW83KD'.",
    "example address": SCHEMA % "Where to send it, e.g. 'pat.lee@example.org'.",
    "example number": SCHEMA % "Whom to call, in international format, e.g. '+14155550134'.",
    "class and method": SCHEMA % "Calls DNSResolverImpl.flushTTLCache on the host.",
    "typing mistake": "Please check the payment settigns before the next release.",
    "example account": SCHEMA % "The login of the reviewer, such as octocat7.",
    "bot in a trailer": "End each commit with:\nCo-Authored-By: Patchwork <no-reply@patchwork.dev>",
    "support address": "If you cannot help, send the customer to support@kettleworks.com.",
    "few-shot people": "Example:\nInput: Maria Lopez visited Lyon in 2019.\nOutput: [PERSON, CITY]",
    "Unix time": '{"id": "batch-import", "updated_at": 1761203344, "state": "done"}',
    "name of a Secret": "tls:\n  enabled: true\n  secretName: storefront-cert-v4",
    "translated label": '{"user": "Identifiant", "password": "Mot de passe", "ok": "Valider"}',
    "long decimal": "The gradient norm fell to 0.000318274465 after warm-up.",
    "assistant's name": "Claude opens the changelog first, and asks before it edits.",
    "counts of tokens": "MAX_OUTPUT_TOKENS=8192\nTOKEN_LIMIT=200000\nEOS_TOKEN=<|im_end|>",
    "link to a line": "The retry loop is in [lib/queue.go](lib/queue.go#L88-L97).",
    "plain file name": "Uploaded travel_policy_final_v3.docx",
}


@pytest.fixture(scope="module")
def cascade():
    return Cascade(TierSettings())


@pytest.fixture(params=["{}", BEFORE + "{}" + AFTER], ids=["alone", "in a prompt"])
def frame(request):
    return request.param


@pytest.mark.parametrize("kind", PRIVATE)
async def test_sharing_stops_before_a_private_value(cascade, frame, kind):
    marked = frame.format(PRIVATE[kind])
    (verdict,) = await cascade.judge([marked.replace("▸", "")])
    assert verdict.finding
    assert frame.index("{}") <= verdict.finding.start <= marked.index("▸")


@pytest.mark.parametrize("kind", HARMLESS)
async def test_a_look_alike_is_shared(cascade, frame, kind):
    (verdict,) = await cascade.judge([frame.format(HARMLESS[kind])])
    assert verdict.finding is None
