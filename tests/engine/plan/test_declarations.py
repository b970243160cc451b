"""What operations declare of themselves, against the file's own names and the order of the plan."""

import re

import pytest

from rigtune.engine.architectures import build_plan
from rigtune.engine.model.file import open_model
from support.variants import ALL_MODELS, model_file


@pytest.fixture(params=ALL_MODELS)
def model(request):
    return open_model(model_file(request.param))


def test_an_operation_belongs_to_the_layer_of_its_tensors(model):
    operations = build_plan(model).operations
    for operation in operations:
        tensors = [*operation.vectors, *(linear.weight for linear in operation.linears)]
        named = {int(found[1]) for tensor in tensors if (found := re.match(r"blk\.(\d+)\.", tensor.name))}
        assert named <= {operation.layer}
    layers = [operation.layer for operation in operations if operation.layer is not None]
    assert layers == sorted(layers) and set(layers) == set(range(layers[-1] + 1))
    assert operations[0].layer is operations[-1].layer is None


def test_all_that_is_read_was_written_and_all_that_is_written_is_read(model):
    plan = build_plan(model)
    written, unread = set(), set()
    for operation in plan.operations:
        assert set(operation.reads) <= written
        unread -= set(operation.reads)
        assert not unread & set(operation.writes)
        unread |= set(operation.writes)
        written |= unread
    assert unread == {plan.logits}
