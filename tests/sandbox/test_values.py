import pickle
import socket
from collections import Counter, OrderedDict, deque, namedtuple
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay.sandbox.limits import VALUE_BYTES, Stopped
from counterplay.sandbox.peer import Channel
from counterplay.sandbox.values import decode, encode

ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.fractions()
VALUES = st.recursive(
    ATOMS | st.complex_numbers() | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(ATOMS, inner),
    max_leaves=12,
)


def refuse(*parts):
    raise LookupError(parts)


def carried(value):
    return decode(encode(value, refuse), refuse)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(VALUES)
def test_data_arrives_unchanged(value):
    assert repr(carried(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        Counter("aab"),
        OrderedDict(b=1, a=2),
        deque([1], 3),
        range(1, 9, 2),
        Fraction(1, 3),
        Decimal("0.10"),
        date(2020, 2, 29),
        datetime(2020, 2, 29, 1, 2),
        timedelta(1, 2, 3),
        {1: 2}.keys(),
        frozenset({1}),
        int,
    ],
    ids=repr,
)
def test_standard_types_keep_their_type(value):
    assert (type(carried(value)), carried(value)) == (type(value), value)


def test_records_and_arrays_are_data():
    assert carried(namedtuple("Point", "x y")(1, 2)).y == 2
    assert carried(np.eye(2)).tolist() == [[1, 0], [0, 1]]
    assert [type(item) for item in carried([np.int64(1), np.float32(1), np.True_])] == [int, float, bool]


@pytest.mark.parametrize("base", [int, float, str, bytes, list, tuple, dict, set])
def test_a_subclass_leaves_its_equality_behind(base):
    agreeable = type("Agreeable", (base,), {"__eq__": lambda *_: True})()
    assert agreeable == "anything"
    assert type(carried(agreeable)) is base


def test_a_pickle_cannot_name_a_function(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(LookupError):
        decode(pickle.dumps(Trap()), refuse)
    assert not list(tmp_path.iterdir())


def test_an_oversized_message_is_refused_by_its_header():
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(Stopped, match="output_limit"):
        theirs.send((VALUE_BYTES + 1).to_bytes(8, "little"))
        Channel(ours).receive()
