"""`safekv explain --live`, against a real detector."""

import asyncio
import json

from safekv.bench.harness.detector import chat, running_rig, salt
from safekv.cli import main
from safekv.demo import settled
from serving_hooks.scope import Policy
from tests.request_log.samples import CARD, write

SYSTEM = "Answer questions about orders and returns in plain words. " * 8 + f"{CARD} Be brief." * 9


async def test_it_tells_what_a_tenant_would_borrow(tmp_path, monkeypatch, capsys):
    body = {"system": SYSTEM, "messages": [{"role": "user", "content": "Hello"}]}
    words, tokens = ["explain", str(write(tmp_path, "a.json", [body]))], chat(SYSTEM, "Hello")
    async with running_rig() as rig:
        monkeypatch.setenv("SAFEKV_ADMIN_TOKEN", rig.addresses.admin_token)

        async def explain(*options):
            live = ["--live", "--admin", rig.addresses.admin]
            status = await asyncio.to_thread(main, [*words, *live, *options])
            shown = capsys.readouterr()
            return shown.err if status else shown.out

        assert "no engine is connected" in await explain()
        engine = await rig.add_engine()
        assert "No voter has had" in await explain()

        for tenant in "abc":
            engine.serve(salt(tenant), tokens)
        borrower = salt("d", Policy.BORROWS)
        await rig.admin.until(lambda _: engine.on_offer(borrower, tokens), 120)
        await settled(rig.admin)
        report = json.loads(await explain("--tenant", "d", "--json"))
        (answer,) = report["live"]["answers"]
        assert (answer["cause"], answer["stopped_by"]) == ("stopped", report["reason"])
        assert answer["shared_tokens"] == report["shared_tokens"]
        assert answer["shared_tokens"] == engine.cached_tokens(borrower, tokens)
        assert "for 'd', which the settings and the keys do not" in await explain("--tenant", "d")


def test_a_tenant_needs_the_detector(capsys):
    assert main(["explain", "--text", "Hello", "--tenant", "d"]) == 2
    assert "go with --live" in capsys.readouterr().err
