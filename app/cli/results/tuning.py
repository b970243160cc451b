"""The results of tune, recheck, history and export."""

import msgspec

from rigtune.app.cli.results.base import Result
from rigtune.engine.tuning.findings import BuildSeries, Recheck
from rigtune.engine.tuning.results import Outcome, TuningPlan
from rigtune.engine.tuning.store.history import Run
from rigtune.engine.tuning.store.profile import Profile


class TuneResult(Outcome, Result, kw_only=True):
    profile: Profile
    profile_path: str | None
    profile_error: str | None  # why it could not be written
    run: int | None  # its number in the history
    synthetic: bool


class PlanResult(TuningPlan, Result, tag="result", frozen=True):  # type: ignore[misc]
    pass


class RecheckResult(Recheck, Result, kw_only=True):
    synthetic: bool


class SlurmJobResult(Result):
    text: str


class HistoryResult(Result, kw_only=True):
    runs: list[Run]
    warning: str | None
    builds: list[BuildSeries] = []

    def as_json(self) -> bytes:
        """It was all read from JSON, so no text needs mending, which on a long history would take most of the time."""
        return msgspec.json.encode(self)


class ExportResult(Result, kw_only=True):
    text: str
    path: str | None
