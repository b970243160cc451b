"""Everything that was asked of a tuning run, which is enough to resume or repeat it."""

import msgspec

from rigtune.engine.base.settings import Settings
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.llama.command import LlamaCommand, required
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.results import Goal
from rigtune.engine.tuning.search.overrides import Overrides


class FurtherBuild(msgspec.Struct):
    """The baseline's command, as another build of llama-server takes it."""

    settings: LlamaSettings
    command: LlamaCommand


class TuningRequest(msgspec.Struct, kw_only=True):
    """With settings for both back ends, llama.cpp's are the baseline."""

    embedded: Settings | None = None
    llama: LlamaSettings | None = None
    command: LlamaCommand | None = None
    further_builds: list[FurtherBuild] = []
    workload: Workload = Workload()
    goal: Goal = "request"
    budget_seconds: float | None = None  # None: as the first load suggests
    soak_seconds: float | None = None  # None: only on a machine known to throttle
    overrides: Overrides = msgspec.field(default=Overrides(), name="steering")  # as histories store it
    out: str | None = None

    @property
    def backend(self) -> str:
        if self.embedded and self.llama:
            return "both"
        return "embedded" if self.embedded else "llama.cpp"

    def command_of(self, settings: LlamaSettings) -> LlamaCommand:
        further = (build.command for build in self.further_builds if build.settings.build == settings.build)
        return required(next(further, self.command))

    @property
    def sequence_count(self) -> int:
        """How many sequences the embedded engine's trials decode together."""
        return self.overrides.pinned(self.embedded, self.embedded).sequence_count if self.embedded else 1
