"""What more than one page needs to know."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rigtune.app.state.observable import Observable

if TYPE_CHECKING:
    from rigtune.engine.machine.topology import Topology
    from rigtune.engine.measuring.description import Description
    from rigtune.engine.tuning.store.profile import Profile


@dataclass(frozen=True)
class ChosenModel:
    name: str = ""  # a path on the host, or hf:OWNER/REPO/FILE; empty for the built-in synthetic model
    description: "Description | None" = None  # once its header has been read
    error: str = ""  # why that failed

    def arguments(self) -> list[str]:
        """The end of a command line that names the model."""
        return ["--", self.name] if self.name else []


class SharedState:
    def __init__(self) -> None:
        self.model = Observable(ChosenModel())
        self.found_models = Observable[list[str]]([])  # the library's paths, for the header to offer
        self.topology: Observable[Topology | None] = Observable(None)
        self.last_tuned: Observable[Profile | None] = Observable(None)  # by this window
        self.time_left = Observable("")  # of the running job, in words
        self.activity = Observable("")  # such as "Decoding", which the header shows while no job runs
