"""The results of predict, models and download."""

from rigtune.app.cli.results.base import Result
from rigtune.engine.tuning.prediction.prediction import Prediction


class PredictResult(Prediction, Result, kw_only=True):
    name: str
    synthetic: bool
    unsupported_reason: str | None  # why only llama.cpp can run it
