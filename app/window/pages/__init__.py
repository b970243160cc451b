"""The pages, in their order. Each is imported when it is first wanted, so that none delays the start."""

from dataclasses import dataclass
from importlib import import_module

from rigtune.app.window.page import Page, PageName


@dataclass(frozen=True)
class Listing:
    title: str
    icon: str
    purpose: str
    suffixes: tuple[str, ...] = ()  # of the files that it opens

    @property
    def module(self) -> str:
        return f"{__name__}.{self.title.lower()}.page"

    def load(self) -> type[Page]:
        return getattr(import_module(self.module), f"{self.title}Page")


PAGES: dict[PageName, Listing] = {
    "rig": Listing("Rig", "cpu", "The machine, live, and what limits it", (".jsonl.gz", ".jsonl")),
    "models": Listing("Models", "stack", "Your models, how each fits, and how fast it would run"),
    "tune": Listing("Tune", "sliders-horizontal", "Find the fastest settings", (".toml",)),
    "serve": Listing("Serve", "broadcast", "Start the tuned server, and chat with it"),
    "history": Listing("History", "clock-counter-clockwise", "Earlier tuning runs"),
}
