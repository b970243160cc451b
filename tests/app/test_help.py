import re

import click
import pytest

from rigtune.app.cli.main import rigtune
from rigtune.app.cli.options import Number


@pytest.mark.parametrize("name", rigtune.commands)
def test_help_prints_no_ranges(name):
    command = rigtune.commands[name]
    assert not re.search(r"[<>]=?x|x[<>]|RANGE|\d{10}", command.get_help(click.Context(command)))


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (Number(1), "0", "the least is 1"),
        (Number(1), "9" * 400, "the most is"),
        (Number(1), "-" + "9" * 400, "the least is 1"),
        (Number(0, 8), "9", "the most is 8"),
        (Number(0, 8), "1.5", "not a valid integer"),
        (Number(0, 8, whole=False), "nan", "out of range"),
    ],
)
def test_a_refused_number_names_the_limit_that_it_broke(kind, text, cause):
    with pytest.raises(click.BadParameter, match=cause):
        kind(text)


def test_the_limits_themselves_are_taken():
    assert [Number(0, 8)(text) for text in ("0", "8")] == [0, 8]
