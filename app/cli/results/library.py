"""The results of predict, models, hub and download."""

from rigtune.app.cli.results.base import Result
from rigtune.engine.library.entries import Entry, Place, Repository
from rigtune.engine.model.unfinished import Transfer
from rigtune.engine.tuning.prediction.findings import Prediction


class PredictResult(Prediction, Result, kw_only=True):
    name: str
    synthetic: bool
    unsupported_reason: str | None  # why only llama.cpp can run it


class ModelsResult(Result, kw_only=True):
    models: list[Entry]
    places: list[Place]  # that were searched
    unfinished: list[Transfer]
    bytes_per_second: float | None  # that the predictions rest on; None until the machine's rates are measured
    disturbed: bool  # the rates were measured on a busy machine, so predictions may be far too low
    unmeasured: list[str]  # these models' weight types, and the GPUs, whose rates --measure would add


class HubResult(Result, kw_only=True):
    repositories: list[Repository] = []  # of a search
    models: list[Entry] = []  # of one repository


class DownloadResult(Result):
    path: str | None  # of the first shard; None once it is discarded
