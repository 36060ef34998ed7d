import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskberth.units import parse_bytes, parse_mib, parse_seconds, show_bytes, show_seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("24 GiB", 24 << 30),
        ("192GB", 192 * 10**9),
        ("1.5  gi", 3 << 29),
        ("8G", 8 * 10**9),
        ("7", 7),
    ],
)
def test_sizes(text, size):
    assert parse_bytes(text) == size


def test_memory_with_no_unit_is_refused():
    with pytest.raises(ValueError, match="give a unit"):
        parse_mib("8")


@pytest.mark.parametrize(
    ("text", "seconds"), [("0s", 0), ("90", 90), ("2h15m", 8100), ("1D 1.5S", 86401.5)]
)
def test_durations(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "1e9", "inf", "5 minutes", "1 5m", "GiB", "9" * 400])
@pytest.mark.parametrize("parse", [parse_bytes, parse_seconds])
def test_what_is_neither(parse, text):
    with pytest.raises(ValueError, match="write it like"):
        parse(text)


@given(st.integers(0, 3599))
def test_durations_under_an_hour_are_shown_exactly(seconds):
    assert parse_seconds(show_seconds(seconds)) == seconds


@given(st.integers(0, 2**50))
def test_sizes_are_shown_within_a_twentieth(size):
    assert parse_bytes(show_bytes(size)) == pytest.approx(size, rel=0.05)
