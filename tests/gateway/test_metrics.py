from prometheus_client.parser import text_string_to_metric_families

TOKEN = "the token for the metrics"


async def test_requests_are_counted_with_no_name_or_text_of_a_caller(start_gateway):
    gateway = await start_gateway(["clinic"], metrics_token=TOKEN)
    await gateway.send("key-clinic", {"model": "clinic"})
    await gateway.send("key-clinic", "clinic")
    await gateway.send("wrong")
    await gateway.send("key-clinic", path="/clinic")
    text = (await gateway.send(TOKEN, b"", "/metrics", "GET")).text
    samples = {
        (sample.name.removeprefix("safekv_gateway_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert {key[1:]: value for key, value in samples.items() if key[0] == "requests_total"} == {
        ("chat", "200"): 1,
        ("chat", "400"): 1,
        ("chat", "401"): 1,
        ("other", "404"): 1,
    }
    assert samples["request_seconds_count", "chat"] == 1
    seconds = samples["request_seconds_sum", "chat"]
    buckets = {key: value for key, value in samples.items() if key[0] == "request_seconds_bucket"}
    assert buckets == {key: seconds <= float(key[1]) for key in buckets} != {}
    assert samples["open_requests",] == samples["held_bytes",] == samples["keys_stale",] == 0
    assert "clinic" not in text
    assert gateway.settings.pseudonym_of("clinic") not in text


async def test_metrics_need_their_own_token(start_gateway):
    gateway = await start_gateway(metrics_token=TOKEN)
    for key in (None, "key-a"):
        assert (await gateway.send(key, b"", "/metrics", "GET")).status == 401
    assert (await gateway.send(TOKEN)).status == 401
