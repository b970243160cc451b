"""The models on the machine, how each fits and how fast it runs, and more from Hugging Face."""

import msgspec
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMenu

from rigtune.app.cli.results.library import ModelsResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.job import Job
from rigtune.app.state.library import summary_of
from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.models.downloads import Downloads
from rigtune.app.window.pages.models.hub_card import HubCard
from rigtune.app.window.pages.models.library_card import LibraryCard
from rigtune.app.window.pages.models.side_panel import SidePanel
from rigtune.engine.base.events import Event, Notice
from rigtune.engine.library.entries import Entry, Place
from rigtune.widgets.library.model_card import ModelCard
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import row
from rigtune.widgets.parts.text import ElidedLabel, label
from rigtune.widgets.theme import theme

_SIDE_SHARE = 0.24
_SIDE_WIDTHS = (312, 440)
_MEASURING_TIP = "Times this machine's memory and kernels once, in about half a minute, so that speeds can be predicted"


class ModelsPage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._library: ModelsResult | None = None
        self._scan: Job | None = None
        self._selected: Entry | None = None
        self._wanted_path = ""  # to select once a scan lists it
        self._arriving: list[str] = []

        self.summary = ElidedLabel(tone="soft")
        self.problem = Banner()
        self.measure_button = button("Measure this machine", self.measure, icon="gauge", tip=_MEASURING_TIP)
        self.measure_button.hide()
        self.downloads = Downloads(context.host, self)
        remedies = (
            button("Add a folder…", self.ask_for_folder, "primary"),
            button("Choose a file…", context.ask_for_model),
            button("Search the hub", self.search_hub),
            button("Tune a synthetic model", self._tune_built_in, tip="Its weights are random: only its speed counts"),
        )
        self.library = LibraryCard(context.preferences, *remedies)
        self.card = ModelCard()
        self.hub = HubCard(context.host, self.downloads, self.library.context_flags)
        self.side = SidePanel(self.card, self.hub)
        self.folders_menu = QMenu(self)
        self._lay_out()
        self._add_actions()
        self._connect()

    def rescan(self, *flags: str) -> None:
        if self._scan:
            self._scan.cancel()
        self.problem.hide()
        job = self._list_models("Looking for models", Lane.READING, *flags)
        if not flags:  # one that changes the folders must not be cancelled
            self._scan = job
            job.ended.connect(lambda: self._forget(job))

    def measure(self) -> None:
        self.measure_button.setEnabled(False)
        job = self._list_models("Measuring this machine's rates", Lane.MEASURING, "--measure")
        job.reported.connect(self._warn)
        job.ended.connect(lambda: self.measure_button.setEnabled(True))
        job.succeeded.connect(self.hub.refresh)

    def search_hub(self) -> None:
        self.side.tabs.choose("hub")
        self.hub.query.setFocus()
        self.hub.query.selectAll()

    def ask_for_folder(self) -> None:
        host = self.context.host.name
        if host:  # a file dialog would show this machine's folders
            folder, agreed = QInputDialog.getText(self, "Add a folder", f"A folder of models on {host}")
            folder = folder.strip() if agreed else ""
        else:
            folder = QFileDialog.getExistingDirectory(self, "Add a folder of models")
        if folder:
            self.rescan(f"--add={folder}")

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._scan and not event.spontaneous():
            self.rescan()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        narrowest, widest = _SIDE_WIDTHS
        self.side.setFixedWidth(min(widest, max(narrowest, round(_SIDE_SHARE * self.width()))))

    def _lay_out(self) -> None:
        folders = button("The folders that are searched", kind="icon", icon="folders")
        folders.setMenu(self.folders_menu)
        self.summary.setContentsMargins(4, 6, 0, 0)
        heading = row(
            label("Models", "headline"),
            (self.summary, 1),
            self.measure_button,
            button("Rescan", self.rescan, icon="arrows-clockwise", tip="Look for models again (F5)"),
            button("Add folder…", self.ask_for_folder, icon="folder-plus"),
            folders,
        )
        self.body.addLayout(heading)
        self.body.addWidget(self.problem)
        self.body.addLayout(row((self.library, 1), self.side, spacing=theme.space.gap), 1)

    def _add_actions(self) -> None:
        self.add_action("Rescan", self.rescan, "F5")
        self.add_action("Add a folder…", self.ask_for_folder)
        self.add_action("Search Hugging Face", self.search_hub, "Ctrl+F")
        self.library.models.addAction(self.add_action("Use the selected model", self._use))
        self.library.models.addAction(self.add_action("Copy its path", self._copy_path))
        self.library.models.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)

    def _connect(self) -> None:
        for models in (self.library.models, self.hub.quants):
            models.selected.connect(self._select)
        self.library.models.selected.connect(self.hub.quants.clearSelection)
        self.library.models.clicked.connect(lambda: self.side.tabs.choose("model"))
        self.hub.quants.selected.connect(self.library.models.clearSelection)
        self.library.models.opened.connect(self._use)
        self.library.models.acted_on.connect(self._tune)
        self.library.context_changed.connect(self.rescan)
        self.library.context_changed.connect(self.hub.refresh)
        for tuning in (self.card.tune_button, self.card.retune_button, self.card.anyway_button):
            tuning.clicked.connect(self._tune)
        for serving in (self.card.serve_button, self.card.untuned_button):
            serving.clicked.connect(self._serve)
        self.card.download_button.clicked.connect(self._download)
        self.card.forget_button.clicked.connect(self._forget_folder)
        self.downloads.changed.connect(self._show_downloads)
        self.downloads.finished.connect(self._take_download)
        self.context.state.last_tuned.subscribe(self._notice_tuning)

    def _notice_tuning(self, profile: object) -> None:
        if self.isVisible():  # otherwise it rescans when it is next shown
            self.rescan()

    def _list_models(self, title: str, lane: Lane, *flags: str) -> Job:
        command = Command(title, ["models", *self.library.context_flags(), *flags], ModelsResult, lane)
        return self.context.host.run(command, self._take, self._fail)

    def _forget(self, job: Job) -> None:
        if job is self._scan:
            self._scan = None

    def _fail(self, message: str, details: str) -> None:
        self.problem.show_error(message, details)
        self.library.show_failure()

    def _warn(self, event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            self.problem.show_warning(event.message)

    def _take(self, library: ModelsResult) -> None:
        self._library = library
        readable = [entry for entry in library.models if entry.prediction]
        recent_first = sorted(readable, key=lambda entry: -entry.modified_at)
        self.context.state.found_models.set([entry.path for entry in recent_first])
        self.summary.setText(summary_of(library.models, library.bytes_per_second, library.disturbed))
        lacks_rates = not library.bytes_per_second or bool(library.unmeasured)
        self.measure_button.setVisible(lacks_rates or library.disturbed)
        self._fill_folders_menu(library.places)
        self.downloads.adopt(library.unfinished)
        self._show_entries()

    def _show_entries(self) -> None:
        if not self._library:
            return
        arriving = [download.entry for download in self.downloads.all.values() if download.entry]
        entries = [*self._library.models, *(entry for entry in arriving if entry.prediction)]
        self.library.show_entries(entries, self._library.places)
        models = self.library.models
        if models.select(self._wanted_path):
            self._wanted_path = ""
        if not models.current and not self.hub.quants.current:
            first = next((row.path for row in models.rows if isinstance(row, Entry)), "")
            if not models.select(self.context.state.model.value.name):
                models.select(first)
        self._select(models.current or self.hub.quants.current)

    def _fill_folders_menu(self, places: list[Place]) -> None:
        self.folders_menu.clear()
        for place in places:
            name = place.folder.replace("&", "&&")
            action = self.folders_menu.addAction(f"Forget {name}" if place.remembered else name)
            action.setEnabled(place.remembered)
            action.triggered.connect(lambda _=False, folder=place.folder: self.rescan(f"--forget={folder}"))

    def _select(self, entry: Entry | None) -> None:
        self._selected = entry
        self.side.set_has_model(entry is not None)
        if entry:
            places = self._library.places if self._library else []
            is_remembered = any(place.remembered and place.folder == entry.path for place in places)
            self.card.show_entry(entry, entry.path in self.downloads.all, is_remembered)

    def _show_downloads(self) -> None:
        self.library.models.show_downloads(self.downloads.shares)
        if self._arriving != list(self.downloads.all):
            self._arriving = list(self.downloads.all)
            self._show_entries()

    def _take_download(self, name: str, path: str) -> None:
        if self._selected and self._selected.path == name:
            self._wanted_path = path
        self.rescan()

    def _use(self) -> bool:
        """Make the selected model the one that the other pages work on, if it is here."""
        entry = self._selected
        if not entry or entry.error or (entry.source == "hub" and not entry.local_path):
            return False
        self.context.choose_model(entry.local_path or entry.path)
        return True

    def _tune(self) -> None:
        if self._use():
            self.context.tune()

    def _tune_built_in(self) -> None:
        self.context.choose_model("")
        self.context.tune()

    def _serve(self) -> None:
        measured = self._selected.measured if self._selected else None
        if not self._use():
            return
        if not measured or measured.run is None:
            self.context.serve()
            return
        from rigtune.app.cli.results.tuning import HistoryResult

        path = self.context.state.model.value.name

        def serve_its_profile(history: HistoryResult) -> None:
            profile = next((run.profile for run in history.runs if run.id == measured.run), None)
            if profile and profile.model:  # it may have been tuned on another file of the same shape
                profile.model = msgspec.structs.replace(profile.model, path=path)
            self.context.serve(profile)

        command = Command("Reading the history", ["history", "--no-trials"], HistoryResult)
        self.context.host.run(command, serve_its_profile, self.problem.show_error)

    def _download(self) -> None:
        if self._selected:
            self.downloads.begin(self._selected)
            self.side.tabs.choose("hub")

    def _forget_folder(self) -> None:
        if self._selected:
            self.rescan(f"--forget={self._selected.path}")

    def _copy_path(self) -> None:
        if self._selected:
            QGuiApplication.clipboard().setText(self._selected.path)
