"""Framing survives any bytes and any cuts, and the spool any breaks."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tui.inside.agent import wire
from tui.inside.agent.spool import Spool

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
frames = st.builds(
    wire.Frame, st.sampled_from([wire.MESSAGE, wire.OUTPUT]), st.integers(0, 2**64 - 1), st.binary()
)


@seeded
@given(st.lists(frames, max_size=6), st.integers(1, 40))
def test_frames_arrive_the_same_however_they_are_cut(sent, cut):
    data, decoder = b"".join(frame.encode() for frame in sent), wire.Decoder()
    chunks = (data[start : start + cut] for start in range(0, len(data), cut))
    assert [frame for chunk in chunks for frame in decoder.feed(chunk)] == sent


@seeded
@given(st.lists(st.binary() | frames.map(wire.Frame.encode), max_size=6))
def test_any_bytes_give_messages_or_one_kind_of_error(chunks):
    decoder = wire.Decoder()
    with contextlib.suppress(wire.GarbledError):
        for chunk in chunks:
            assert all("type" in frame.message() for frame in decoder.feed(chunk))


def test_limits_are_refused_before_anything_is_kept():
    header = wire.Frame(wire.OUTPUT, 1, b"").encode()[:-4]
    with pytest.raises(wire.GarbledError):
        list(wire.Decoder().feed(header + (wire.LARGEST_PAYLOAD + 1).to_bytes(4, "big")))
    with pytest.raises(wire.GarbledError):
        wire.Frame(wire.MESSAGE, 0, b"[" * 200_000).message()


@seeded
@given(st.lists(st.sampled_from(["add", "deliver", "lose", "acknowledge"]), max_size=60))
def test_the_spool_delivers_everything_in_order_over_a_link_that_breaks(actions):
    spool, added, received = Spool(), [], []
    for action in [*actions, *["deliver"] * 61, "acknowledge"]:
        if action == "add":
            added.append(b"%d" % len(added))
            spool.add(wire.OUTPUT, added[-1])
        elif action == "deliver":
            fresh = [f for f in wire.Decoder().feed(spool.take(20)) if f.number > len(received)]
            received += [frame.payload for frame in fresh]
        elif action == "lose":
            spool.take(20)
            spool.rewind()
        else:
            spool.acknowledge(len(received))
    assert received == added
    assert spool.size_bytes == 0
