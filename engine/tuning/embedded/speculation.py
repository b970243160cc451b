"""The ways to speculate that a model allows."""

from collections.abc import Callable

from rigtune.engine.architectures import build_prediction_plan
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.settings import Settings
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.tokenizer import load_tokenizer


def speculations(model: ModelFile, start: Settings) -> tuple[str, ...]:
    """Random weights write no text, so nothing could be learnt from them."""
    if model.synthetic or not _succeeds(load_tokenizer, model):
        return ()
    ways = ["off", "lookup"]
    if _succeeds(build_prediction_plan, model):
        ways.append("mtp")
    if start.draft:
        ways.append("draft")
    return tuple(ways)


def _succeeds(read: Callable[[ModelFile], object], model: ModelFile) -> bool:
    try:
        read(model)
    except InputError:
        return False
    return True
