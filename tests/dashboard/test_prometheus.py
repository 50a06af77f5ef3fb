"""The metrics, the alerts and the Grafana board, against a real Prometheus."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
import pytest_asyncio
import yaml

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "configs/deploy/monitoring"
ALERTS = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "grafana.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

in_loop = pytest.mark.asyncio(loop_scope="session")


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def ask(prometheus, site, tmp_path_factory):
    """Calls the API of a Prometheus that has scraped the detector, with the shipped settings."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(MONITORING / "alerts.yaml", folder)
    settings = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    (job,) = settings["scrape_configs"]
    job |= {"scrape_interval": "1s", "static_configs": [{"targets": [instance(site)]}]}
    (folder / job["authorization"]["credentials_file"]).write_text(site.read_token)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    process = await asyncio.create_subprocess_exec(
        *(prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data"),
        "--web.listen-address=127.0.0.1:0",
        cwd=folder,
    )
    try:
        port = await eventually(lambda: port_of(process.pid))
        url = f"http://127.0.0.1:{port}"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:

            async def ask(route, **parameters):
                reply = await client.get(f"/api/v1/{route}", params=parameters)
                assert reply.status_code == 200, (parameters, reply.text)
                return reply.json()["data"]

            async def has_rates():
                is_up = (await client.get("/-/ready")).is_success
                return is_up and (await ask("query", query="rate(safekv_ready[1m])"))["result"]

            await eventually(has_rates)
            yield ask
    finally:
        process.kill()
        await process.wait()


def instance(site):
    return site.url.removeprefix("http://")


async def port_of(pid):
    sockets = psutil.Process(pid).net_connections()
    return next((one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN), None)


async def eventually(find):
    async with asyncio.timeout(120):
        while not (found := await find()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return found


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@in_loop
async def test_what_is_scraped_matches_the_traffic(ask, site):
    results, tokens = site.traffic.results, site.traffic.tokens
    engines = (await site.admin.get("status"))["engines"]
    for query, value in {
        'safekv_events_total{event="prompts"}': site.traffic.num_read,
        'safekv_served_requests_total{sender="other"}': results["non_voter"],
        'safekv_tier_prompts_total{tier="1"}': site.traffic.num_read,
        'safekv_tier_stops_total{tier="1"}': results["stopped"] - 4,
        'safekv_served_tokens_total{kind="borrowed"}': tokens["borrowed"],
        "safekv_shadow_prompt_tokens_total": tokens["in shadow"],
        "sum(safekv_rule_matches_total)": results["stopped"] - 4,
        'safekv_shared_tokens{state="pinned"}': sum(e["pinned_tokens"] for e in engines),
        "safekv_tipping_point": pytest.approx(0.316, abs=0.001),
        "safekv_uncalibrated_replicas": 0,
    }.items():
        (series,) = (await ask("query", query=query))["result"]
        assert float(series["value"][1]) == value, query


@in_loop
async def test_every_query_of_the_board_has_an_answer(ask, site):
    async def answer(query):
        query = query.replace("$instance", instance(site)).replace("$__rate_interval", "1m")
        return (await ask("query", query=query))["result"]

    assert [query for query in QUERIES if not await answer(query)] == []


@in_loop
async def test_alerts_and_board_select_only_series_that_exist(ask, site):
    (group,) = (await ask("rules"))["groups"]
    assert [rule["name"] for rule in group["rules"]] == [rule["alert"] for rule in ALERTS]
    for query in [*QUERIES, *(rule["expr"] for rule in ALERTS)]:
        selectors = re.findall(r"\b(?:up|safekv_\w+|process_\w+)\b(?:\{.*?\})?", query)
        assert selectors, query
        for selector in selectors:
            selector = selector.replace("$instance", instance(site))
            assert (await ask("query", query=selector))["result"], selector


@in_loop
async def test_the_metrics_need_a_token(site):
    async with httpx.AsyncClient(base_url=site.url, trust_env=False, timeout=60) as client:
        assert (await client.get("/metrics")).status_code == 401


def test_promtool_accepts_the_alerts(promtool):
    run(promtool, "check", "rules", MONITORING / "alerts.yaml")


def test_alerts_fire_when_they_should(promtool):
    run(promtool, "test", "rules", Path(__file__).with_name("alert_cases.yaml"))
