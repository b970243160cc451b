"""The window's frame: model on top, pages beside a sidebar, and the running job below."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import Signal
from PySide6.QtGui import QCloseEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QGridLayout, QListWidget, QScrollArea, QStackedWidget, QWidget

from rigtune.app.footer import Footer
from rigtune.app.hosts import Host, Local
from rigtune.app.jobs import JobQueue
from rigtune.app.model_bar import ModelBar
from rigtune.app.pages.machine import MachinePage

if TYPE_CHECKING:
    from rigtune.app.pages.experts import ExpertsPage
    from rigtune.app.pages.history import HistoryPage
    from rigtune.app.pages.live import LivePage
    from rigtune.app.pages.results import ResultsPage
    from rigtune.app.pages.tune import TunePage
    from rigtune.engine.tuning.store.history import Run

PAGES = ("machine", "live", "experts", "tune", "results", "history")
Page = TypeVar("Page", bound=QWidget)


class Window(QWidget):
    """A page with charts is built when it is first wanted, since importing pyqtgraph would delay the start."""

    _closing = Signal()

    def __init__(self, sysroot: Path, host: Host | None = None) -> None:
        super().__init__()
        self.setWindowTitle(f"Rigtune on {host.name}" if host and host.name else "Rigtune")
        self.resize(1280, 720)
        self._sysroot, self.jobs = sysroot, JobQueue(self, host or Local())
        self.model_bar, self.footer = ModelBar(self.jobs), Footer(self.jobs)
        self._sidebar, self._stack = QListWidget(), QStackedWidget()
        self._sidebar.setObjectName("sidebar")
        self._sidebar.setFixedWidth(140)
        for number, name in enumerate(PAGES, 1):
            self._sidebar.addItem(name.capitalize())
            self._stack.addWidget(QScrollArea(widgetResizable=True))
            QShortcut(QKeySequence(f"Ctrl+{number}"), self).activated.connect(lambda name=name: self.open_page(name))
        QShortcut(QKeySequence("Ctrl+Q"), self).activated.connect(self.close)

        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        grid.addWidget(self._sidebar, 0, 0, 2, 1)
        grid.addWidget(self.model_bar, 0, 1)
        grid.addWidget(self._stack, 1, 1)
        grid.addWidget(self.footer, 2, 0, 1, 2)
        self._sidebar.currentRowChanged.connect(self._show_row)
        self.open_page("machine")

    def open_page(self, name: str) -> None:
        self._sidebar.setCurrentRow(PAGES.index(name))

    @cached_property
    def machine(self) -> MachinePage:
        return self._adopt("machine", MachinePage(self.jobs, self._sysroot))

    @cached_property
    def live(self) -> "LivePage":
        from rigtune.app.pages.live import LivePage

        page = LivePage(self.jobs, self.model_bar.arguments)
        page.examine.connect(self._examine)
        self._closing.connect(page.stop)
        return self._adopt("live", page)

    @cached_property
    def experts(self) -> "ExpertsPage":
        from rigtune.app.pages.experts import ExpertsPage

        return self._adopt("experts", ExpertsPage(self.jobs, self.model_bar.arguments))

    @cached_property
    def tune(self) -> "TunePage":
        from rigtune.app.pages.tune import TunePage

        page = TunePage(self.jobs, self.model_bar.arguments)
        page.tuned.connect(self._show_result)
        return self._adopt("tune", page)

    @cached_property
    def results(self) -> "ResultsPage":
        from rigtune.app.pages.results import ResultsPage

        return self._adopt("results", ResultsPage(self.jobs))

    @cached_property
    def history(self) -> "HistoryPage":
        from rigtune.app.pages.history import HistoryPage

        page = HistoryPage(self.jobs.host)
        page.opened.connect(self._show_run)
        page.tune.connect(self._tune_again)
        return self._adopt("history", page)

    def closeEvent(self, event: QCloseEvent) -> None:
        self._closing.emit()
        self.jobs.stop(wait=True)
        super().closeEvent(event)

    def _adopt(self, name: str, page: Page) -> Page:
        holder = self._stack.widget(PAGES.index(name))
        assert isinstance(holder, QScrollArea)
        holder.setWidget(page)
        return page

    def _show_row(self, row: int) -> None:
        getattr(self, PAGES[row])
        self._stack.setCurrentIndex(row)

    def _examine(self, arguments: list[str]) -> None:
        self.machine.diagnose(arguments)
        self.open_page("machine")

    def _tune_again(self, arguments: list[str]) -> None:
        self.open_page("tune")
        if arguments:
            self.tune.start(arguments)

    def _show_run(self, run: "Run") -> None:
        if run.profile:
            self.results.show_profile(run.profile, f"Replayed from run {run.id} of the history.")
            self.open_page("results")

    def _show_result(self, result: bytes) -> None:
        self.results.show_result(result)
        self.open_page("results")
