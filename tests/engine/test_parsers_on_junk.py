"""Text from the kernel and from sensor programs, damaged at random. Headers, commands and traces have their own."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from rigtune.engine.idlist import format_ids, parse_ids

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@seeded
@given(st.text("0123456789,- \n²٣x:/", max_size=24))
def test_a_list_is_read_back_the_same_or_refused(text):
    with suppress(ValueError):
        assert parse_ids(format_ids(ids := parse_ids(text))) == ids
