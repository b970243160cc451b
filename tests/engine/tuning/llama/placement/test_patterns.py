"""Patterns are read as C++'s std::regex reads them. The expected values are libstdc++'s."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune import InputError
from rigtune.engine.tuning.llama.placement import patterns
from rigtune.engine.tuning.llama.placement.patterns import any_of, matching

NAMES = ["blk.1.ffn_up_exps.weight", "blk.11.attn_k.bias", "output.weight"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("", "111"),
        ("blk.1.", "110"),  # a dot is any character, which is how a pattern for one layer takes eleven
        (r"blk\.1\.", "100"),
        (r"\.[[:digit:]]{2}\.", "010"),
        (r"\Ablk", "000"),  # a letter A
        (r"attn_\k", "010"),
        (r"\d*+1\.ffn", "100"),  # not possessive
        (r"(\d)\1", "010"),
        ("^(?!blk)", "001"),
        ("t[^]w", "001"),
        ("[]a]", "000"),
        ("weight$|}", "101"),
    ],
)
def test_a_pattern_finds_what_llama_cpp_finds(pattern, found):
    assert matching(pattern, NAMES) == {name for name, digit in zip(NAMES, found, strict=True) if digit == "1"}


@pytest.mark.parametrize(
    "pattern", ["*exps", "(?i)exps", "(?<=a)b", "a{", "a{2", "(a", "a)", "[a", "a\\", "[9-0]", r"\up", "(a{999}){999}"]
)
def test_a_pattern_that_llama_cpp_would_die_of_is_named(pattern):
    with pytest.raises(InputError, match=re.escape(f"cannot read the -ot pattern {pattern!r}")):
        matching(pattern, NAMES)


def test_a_pattern_that_takes_forever_is_refused(monkeypatch):
    monkeypatch.setattr(patterns, "_MATCH_SECONDS", 0.05)
    with pytest.raises(InputError, match="takes too long"):
        matching(r"(.*)(.*)(.*)(.*)(.*)(.*)\1\2\3\4\5\6[!?]", [name * 3 for name in NAMES])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 130), min_size=1))
def test_a_pattern_for_numbers_takes_those_and_no_others(numbers):
    pattern = re.compile(any_of(numbers))
    assert {number for number in range(1400) if pattern.fullmatch(str(number))} == numbers


def test_a_run_of_layers_is_short():
    assert any_of(range(3, 58)) == "([3-9]|[1-4][0-9]|5[0-7])"
