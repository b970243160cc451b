import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune import InputError, Settings
from rigtune.engine.base.declarations import settings_from
from rigtune.engine.base.idlist import format_ids, parse_ids


def test_values_as_people_type_them():
    typed = {"threads": " 8", "huge-pages": "OFF", "placement": "Row_Split", "nodes": [1, 0], "cores": "4, 0 - 2"}
    assert settings_from(Settings, typed) == Settings(
        threads=8, huge_pages=False, placement="row-split", nodes="0-1", cores="0-2,4"
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"thread": 2}, "no setting 'thread'. Did you mean threads"),
        ({"threads": 0}, "from 1 to 1024"),
        ({"threads": True}, "whole number"),
        ({"batch": 1.5}, "whole number"),
        ({"placement": "mirorr"}, "Did you mean mirror"),
        ({"nodes": "3-1"}, "'3-1' is not an id"),
        ({"cores": "0-999999999"}, "up to 8191"),
        ({"huge-pages": True, "huge_pages": False}, "given twice"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(InputError, match=message):
        settings_from(Settings, values)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(st.integers(0, 40)))
def test_id_lists_survive_a_round_trip(ids):
    assert parse_ids(format_ids(ids)) == tuple(sorted(ids))
