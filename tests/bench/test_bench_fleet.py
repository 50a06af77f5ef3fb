"""The fleet's replay, on the simulation."""

import json
from dataclasses import replace

import pytest

from safekv.bench.fleet import log as fleet_log
from safekv.bench.fleet import plot as fleet_plot
from safekv.bench.fleet import run as bench_fleet
from safekv.bench.fleet.log import Arrival, Log, Release
from safekv.bench.harness.detector import MODEL
from safekv.bench.harness.testbed import SimulatedTestbed
from safekv.cli import main
from safekv.errors import UserError
from safekv.request_log import BadRow, Renderer


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    log = Log(*fleet_log.make_up(tmp_path_factory.mktemp("fleet"), 24))
    (events, _), testbed = log.events(Renderer(MODEL).token_ids), SimulatedTestbed()
    samples, seed_seconds = bench_fleet.replay(testbed, events)
    arrivals = [event for event in events if isinstance(event, Arrival)]
    return arrivals, samples, testbed.engines[0].hook.counters["seed_tokens"], seed_seconds


def test_declared_releases_keep_a_global_caches_gain_and_the_seeds_cost_some(replayed, tmp_path):
    result = bench_fleet.summarise(*replayed)
    assert all(result["gates"].values())
    assert result["share_of_gain"] > 1 >= result["share_of_gain_after_seeds"] > 0.8
    low, high = result["first_turn_ttft_vs_global_interval"]
    assert low < result["first_turn_ttft_vs_global"] < high <= 1
    figure = fleet_plot.draw(result | {"log": "made up", "engine": "a simulation"})
    figure.savefig(tmp_path / "fleet.png")
    assert figure.legends[0].get_title().get_text().startswith("24 made-up requests")


def test_a_run_in_which_the_global_cache_lost_blocks_is_invalid(replayed):
    arrivals, samples, *seeds = replayed
    evicted = [*samples["global"][:-1], replace(samples["global"][-1], cached_tokens=0)]
    gates = bench_fleet.summarise(arrivals, samples | {"global": evicted}, *seeds)["gates"]
    assert [name for name, holds in gates.items() if not holds] == ["global_cache_lost_nothing"]


def write(path, *rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_a_name_is_declared_at_its_time_and_later_turns_are_told_apart(tmp_path):
    chat = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    traffic = write(
        tmp_path / "traffic.jsonl",
        {"tenant": "late", "timestamp": 30, "messages": chat},
        {"tenant": "early", "timestamp": 10, "messages": chat[:1]},
    )
    times = {"between": {"timestamp": 20}, "untimed": {}, "after all": {"timestamp": 40}}
    rows = ({"name": name, "prompt": "a", **time} for name, time in times.items())
    events, _ = Log(traffic, write(tmp_path / "declared.jsonl", *rows)).events(lambda _: [1])
    assert events == [
        Release("untimed", [1], [{"prompt": "a"}]),
        Arrival("early", [1], is_first_turn=True),
        Release("between", [1], [{"prompt": "a"}]),
        Arrival("late", [1], is_first_turn=False),
    ]
    with pytest.raises(UserError, match="no first turn"):
        Log(write(traffic, {"messages": chat}), traffic)


def test_what_the_engine_refuses_is_left_out_and_named(tmp_path):
    def tokenize(request):
        if request.prompt == "bad":
            raise BadRow(request.place, "refused")
        return [1]

    rows = [{"name": text, "tenant": text, "prompt": text} for text in ("bad", "good")]
    log = write(tmp_path / "log.jsonl", *rows)
    events, refusals = Log(log, log).events(tokenize)
    assert [event[0] for event in events] == ["good", "good"]
    assert list(map(str, refusals)) == [f"{log}:1: refused"] * 2
    with pytest.raises(UserError, match=r"takes no first turn.*:1: refused"):
        Log(write(log, rows[0]), log).events(tokenize)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["log.jsonl"], "give both a log and --declared"),
        (["--plot", "fleet.txt"], "--plot takes a name"),
        (["--chat-template", "missing.jinja"], "missing.jinja"),
        (["missing.jsonl", "--declared", "missing.jsonl"], "missing.jsonl"),
    ],
)
def test_bad_options_are_refused_before_an_engine_starts(options, message, capsys, monkeypatch):
    monkeypatch.delattr(bench_fleet, "starting_vllm")
    assert main(["bench", "fleet", *options]) == 2
    assert message in capsys.readouterr().err
