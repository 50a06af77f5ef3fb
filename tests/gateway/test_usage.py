"""`safekv usage`, on a stand-in for the detector's admin API."""

import asyncio
import json

import pytest
from aiohttp import web

from safekv.cli import main
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants

ODD = '=SUM(1,"[red]")'
GATEWAY = {
    "salt_secret": "s" * 16,
    "tenants": [
        {"name": "acme"},
        {"name": "idle"},
        {"name": ODD},
        {"name": "bank-web", "group": "bank"},
    ],
}
account_of = GatewaySettings(**GATEWAY).pseudonym_of
RECORDED = [
    (account_of("acme"), "2026-03-02", 5000, 3000, 1000, "small"),
    (account_of("bank-web"), "2026-03-01", 700, 0, 600, "small"),
    (account_of("acme"), "2026-03-01", 90, 8, 7, "small"),
    (account_of("bank-web"), "2026-03-01", 100, 0, 0, "large"),
    (account_of(ODD), "2026-03-03", 3, 2, 1, "@odd"),
    (account_of("unlisted"), "2026-03-04", 6, 5, 0, ""),
]


@pytest.fixture
async def usage(serve, tmp_path, capsys):
    async def answer(request):
        keys = ("account", "day", "prompt_tokens", "own_tokens", "borrowed_tokens", "model")
        names = Tenants.load(GatewaySettings(**GATEWAY)).names_by_pseudonym()
        rows = [dict(zip(keys, row, strict=True), tenant=names.get(row[0])) for row in RECORDED]
        return web.json_response({"usage": rows})

    app = web.Application()
    app.router.add_get("/v1/usage", answer)
    admin = {"port": (await serve(app)).split(":")[2], "token": "t" * 16}

    async def run(*words, **changes):
        config = tmp_path / "safekv.yaml"
        config.write_text(json.dumps({"gateway": GATEWAY | changes, "detector": {"admin": admin}}))
        status = await asyncio.to_thread(main, ["usage", *words, "--config", str(config)])
        return capsys.readouterr()[bool(status)]

    return run


async def test_csv_names_tenants_and_holds_no_formula(usage):
    assert (await usage("--csv")).splitlines() == [
        "day,tenant,prompt_tokens,own_tokens,borrowed_tokens,model",
        "2026-03-01,acme,90,8,7,small",
        "2026-03-01,group:bank,100,0,0,large",
        "2026-03-01,group:bank,700,0,600,small",
        "2026-03-02,acme,5000,3000,1000,small",
        '2026-03-03,"\'=SUM(1,""[red]"")",3,2,1,\'@odd',
        f"2026-03-04,{account_of('unlisted')},6,5,0,",
    ]


async def test_the_table_has_totals(usage):
    table = await usage()
    assert ODD in table
    assert "large" in table
    assert table.split()[-4:] == ["total", "5,899", "3,015", "1,608"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--tenant", "acme "], [("acme", 90), ("acme", 5000)]),
        (["--tenant", "bank-web"], [("group:bank", 100), ("group:bank", 700)]),
        (["--tenant", "unlisted"], [("unlisted", 6)]),
        (["--since", "2026-03-02", "--until", "2026-03-03"], [("acme", 5000), (ODD, 3)]),
    ],
)
async def test_rows_are_chosen_by_tenant_and_day(usage, words, expected):
    rows = json.loads(await usage(*words, "--json", proxy={"secret": "p" * 16}))["usage"]
    assert [(row["tenant"], row["prompt_tokens"]) for row in rows] == expected


async def test_a_misspelled_tenant_is_an_error_and_not_an_empty_bill(usage):
    assert "check its spelling" in await usage("--tenant", "acne")
    assert "No usage" in await usage("--tenant", "idle")


async def test_the_detectors_names_serve_without_the_gateways_settings(usage):
    assert "5,090" in await usage(
        "--tenant", "acme", salt_secret="another secret, which names nobody"
    )
