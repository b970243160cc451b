"""What the tuner and a trial process say to each other, a JSON line at a time."""

import msgspec

from rigtune.engine.base.events import Event
from rigtune.engine.base.settings import Settings
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.answers import Predictions
from rigtune.engine.tuning.stages import TrialStage


class TrialRequest(msgspec.Struct):
    model: bytes  # a path, which need not be UTF-8
    stage: TrialStage
    settings: Settings
    workload: Workload
    repeats: int
    first_prompt: int = 1  # for a trial that reads text
    predicts: bool = False  # the text on which answers are compared, before it is timed


class Loaded(Event, tag="loaded", frozen=True):
    """The model is ready for its first trial."""


class Predicted(Event, tag="predicted", frozen=True):
    predictions: Predictions


class Compiling(Event, tag="compiling", frozen=True):
    """Compilation has begun or ended. The tuner's clocks stand still in between."""

    active: bool
