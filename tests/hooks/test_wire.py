import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serving_hooks import wire
from serving_hooks.settings import HookSettings

SHARE = {
    "type": "share",
    "boot": "b",
    "epoch": 1,
    "stream": "s",
    "sequence": 2,
    "listing": {"shared": [], "serial": 4, "revision": "r"},
}


def test_frames_read_as_documented_and_may_gain_fields():
    frame = msgspec.msgpack.encode([3, SHARE | {"from_the_future": 1}])
    assert wire.ORDERS.decode(frame) == wire.Share("b", 1, "s", 2, wire.Listing([], 4, "r"))
    assert msgspec.msgpack.decode(wire.encode(wire.ORDERS.decode(frame))) == [3, SHARE]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (msgspec.msgpack.encode([2, SHARE]), "version 2"),
        (msgspec.msgpack.encode([3, SHARE | {"epoch": -1}]), "not a SafeKV message"),
        (b"\x92\x01" + b"\x91" * 100_000, "not a SafeKV message"),
        (bytes(wire.MAX_FRAME_BYTES + 1), "over the limit"),
    ],
    ids=["version", "range", "nesting", "size"],
)
def test_a_bad_frame_is_refused_with_its_cause(frame, cause):
    with pytest.raises(wire.WireError, match=cause):
        wire.ORDERS.decode(frame)


@given(st.integers(0, 60), st.binary(min_size=1, max_size=4))
def test_a_damaged_frame_is_an_order_or_a_wire_error(place, noise):
    frame = msgspec.msgpack.encode([3, SHARE])
    try:
        assert isinstance(
            wire.ORDERS.decode(frame[:place] + noise + frame[place + len(noise) :]), wire.Order
        )
    except wire.WireError as error:
        assert len(str(error)) < 80


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"SAFEKV_DETECTOR": "tcp://detector.example:5570"}, "in the clear"),
        ({"SAFEKV_DETECTOR": "detector:5570"}, "ipc://PATH or tcp://HOST:PORT"),
        ({"SAFEKV_LINK_KEY": "short"}, "safekv link-key"),
        ({"SAFEKV_RESERVE": "20%"}, "SAFEKV_RESERVE"),
        ({"SAFEKV_MODE": "global"}, "SAFEKV_MODE"),
    ],
)
def test_a_hook_refuses_unsafe_or_unreadable_settings(environment, cause):
    with pytest.raises(ValueError, match=cause):
        HookSettings.from_environment(environment)
